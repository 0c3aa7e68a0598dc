"""Activations. Each is computed once and kept on a CPU, where XLA would otherwise repeat it for every use."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.kernels.cpu.fusion import fence


def tanh(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The hyperbolic tangent."""
    return fence(jnp.tanh(x))
