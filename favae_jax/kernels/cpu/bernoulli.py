"""The Bernoulli log-likelihood with one logarithm for several pixels, because logarithms are what it costs."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.kernels.cpu.fusion import fence

MAX_PIXELS_PER_LOGARITHM = 16


@jax.custom_jvp
def _summed(logits: Float[Array, "S B N"], targets: Float[Array, "B N"]) -> Float[Array, "S B"]:
    size = targets.shape[1]
    # Pieces that are whole vectors long leave no remainder for a scalar loop.
    parts = min(
        (p for p in range(1, MAX_PIXELS_PER_LOGARITHM + 1) if size % p == 0),
        key=lambda p: size // p // 8 + size // p % 8,
    )
    pieces = list(zip(jnp.split(fence(logits), parts, 2), jnp.split(targets, parts, 1), strict=True))
    linear = sum(logit * target - jnp.maximum(logit, 0) for logit, target in pieces)
    return fence(linear - jnp.log(math.prod(1 + jnp.exp(-jnp.abs(logit)) for logit, _ in pieces))).sum(2)


_summed.defjvps(
    lambda change, _, logits, targets: (change * (targets - (1 + jnp.tanh(logits / 2)) / 2)).sum(2),
    lambda change, _, logits, targets: (change * logits).sum(2),
)


def log_likelihood(logits: Float[Array, "S B N"], targets: Float[Array, "B N"]) -> Float[Array, "S B"]:
    """The sum over pixels of  target * logit - softplus(logit)."""
    return _summed(logits, fence(targets))
