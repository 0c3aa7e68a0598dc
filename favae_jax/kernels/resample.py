"""Blurring and resizing images in the layout (batch, height, width, channel)."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.kernels.autodiff import linear
from favae_jax.kernels.cpu.fusion import fence


def _blur(x: Array) -> Array:
    x = fence(jnp.pad(fence(x), ((0, 0), (1, 1), (1, 1), (0, 0))))
    rows = x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    return fence((rows[:, :, :-2] + 2 * rows[:, :, 1:-1] + rows[:, :, 2:]) / 16)


def blur(x: Float[Array, "B H W C"]) -> Float[Array, "B H W C"]:
    """The filter [1, 2, 1] / 4 along both axes, with zeros outside. It is its own transpose."""
    return linear(_blur, _blur)(x)


def avg_pool(x: Float[Array, "B H W C"], factor: int = 2) -> Float[Array, "B H/factor W/factor C"]:
    """The mean of each block of pixels."""
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // factor, factor, width // factor, factor, channels).mean((2, 4))


def upsample(x: Float[Array, "B H W C"], factor: int = 2) -> Float[Array, "B H*factor W*factor C"]:
    """Each pixel as a block."""
    return x.repeat(factor, 1).repeat(factor, 2)
