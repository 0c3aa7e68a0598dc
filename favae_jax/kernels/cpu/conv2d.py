"""2-D convolutions as matrix products, since XLA:CPU has no fast kernel for their gradients inside a loop."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.kernels.cpu import winograd
from favae_jax.kernels.cpu.fusion import fence, stored

# With fewer channels than this, a loop over channels is too short to vectorise.
MIN_CHANNELS = 8


def _dense(x: Float[Array, "*rest C"], kernel: Float[Array, "C O"]) -> Float[Array, "*rest O"]:
    return fence(fence(x).reshape(-1, x.shape[-1]) @ kernel).reshape(*x.shape[:-1], -1)


def _conv_blocks(x: Array, kernel: Array) -> Array:
    """A 2 x 2 kernel of stride 2 sees each block of pixels once."""
    batch, height, width, channels = x.shape
    blocks = fence(fence(x).reshape(batch, height // 2, 2, width // 2, 2 * channels).swapaxes(2, 3))
    return _dense(blocks.reshape(batch, height // 2, width // 2, -1), kernel.reshape(4 * channels, -1))


def _conv_thin(x: Array, kernel: Array) -> Array:
    """A 4 x 4 kernel of stride 2. Each tap of each channel is a plane, so that loops run along the pixels."""
    batch, height, width, channels = x.shape
    height, width = height // 2, width // 2
    phases = fence(jnp.pad(fence(x), ((0, 0), (1, 1), (1, 1), (0, 0)))).reshape(
        batch, height + 1, 2, width + 1, 2, channels
    )
    phases = stored(phases.transpose(2, 4, 5, 0, 1, 3)).reshape(-1, batch, height + 1, width + 1)
    planes = fence(jnp.stack([phases[:, :, i : i + height, j : j + width] for i in (0, 1) for j in (0, 1)]))
    taps = kernel.reshape(2, 2, 2, 2, -1).swapaxes(1, 2).reshape(16 * channels, -1)
    return fence(planes.reshape(len(taps), -1).T @ taps).reshape(batch, height, width, -1)


def conv(x: Float[Array, "B H W C"], kernel: Array, stride: int, transposed: bool) -> Float[Array, "B h w O"]:
    """The CPU's form of `kernels.conv2d`."""
    if transposed:
        batch, height, width, _ = x.shape
        large = jnp.zeros_like(x, shape=(batch, stride * height, stride * width, kernel.shape[2]))
        return jax.vjp(lambda y: conv(y, kernel, stride, False), large)[1](x)[0]
    if len(kernel) == stride:
        return _dense(x, kernel[0, 0]) if stride == 1 else _conv_blocks(x, kernel)
    if stride == 2 and x.shape[3] < MIN_CHANNELS:
        return _conv_thin(x, kernel)
    return winograd.conv(x, kernel, stride)
