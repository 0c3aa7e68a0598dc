"""Reductions of costly terms.

XLA:CPU would hand a sum, together with the logarithms and exponentials that feed it, to a library that is ten times
slower at them. Here the terms are computed first.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from favae_jax.kernels.cpu.fusion import fence


def masked_sum(x: Float[Array, "*shape"], mask: Bool[Array, "..."] | None, axis: int | None = None) -> Array:
    """The sum of `x` where `mask`, which broadcasts against it, is true. With no mask every term counts."""
    return fence(x if mask is None else jnp.where(mask, x, 0)).sum(axis)


def logsumexp(x: Float[Array, "*shape"], axis: int) -> Array:
    """log(sum(exp(x))) along `axis`, without overflow."""
    return jax.nn.logsumexp(fence(x), axis)
