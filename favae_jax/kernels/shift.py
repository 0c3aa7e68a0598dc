"""Shifts along time, in the layout (channel, time, batch)."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.kernels.cpu.fusion import fence


def delayed(x: Float[Array, "C T B"]) -> Float[Array, "C T B"]:
    """Each step's predecessor; zeros at the first."""
    return jnp.concatenate([jnp.zeros_like(x[:, :1]), fence(x[:, :-1])], axis=1)
