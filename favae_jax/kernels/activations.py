"""Activations."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.kernels.cpu.fusion import fence

LEAK = 0.01


def tanh(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The hyperbolic tangent. A CPU computes it once and keeps it, where XLA would repeat it for every use."""
    return fence(jnp.tanh(x))


def leaky_relu(x: Float[Array, "*shape"], slope: float = LEAK) -> Float[Array, "*shape"]:
    """LeakyReLU, by default with PyTorch's slope. Like PyTorch's, its gradient at 0 is `slope`."""
    return jnp.where(x > 0, x, slope * x if slope else 0)
