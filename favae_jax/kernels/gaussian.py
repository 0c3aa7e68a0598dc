"""Draws from diagonal Gaussian posteriors."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.kernels.cpu.fusion import fence


def normal(key: Array, *shape: int) -> Float[Array, "*shape"]:
    """Standard normal noise. Its loop is flat, so a CPU vectorises it, and is not run again for the gradient."""
    return fence(jax.random.normal(key, (math.prod(shape),), jnp.float32)).reshape(shape)


def log_ratio(
    codes: Float[Array, "*S B D"], noise: Float[Array, "*S B D"], log_variance: Float[Array, "B D"]
) -> Float[Array, "*S B D"]:
    """log N(z; 0, 1) - log q(z) of each latent, for codes z that were drawn from q with that standard normal noise."""
    return fence((noise**2 - codes**2 + log_variance) / 2)
