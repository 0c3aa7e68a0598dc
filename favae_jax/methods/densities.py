"""Log-densities of examples given S decoded codes each. Pixels count as values from 0 to 1."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from favae_jax.errors import NoLikelihoodError, UsageError
from favae_jax.nn.ops import fence

LOG_TAU = math.log(2 * math.pi)
PER_LOGARITHM = 16


@jax.custom_jvp
def _bernoulli(logits: Float[Array, "S B N"], ones: Float[Array, "B N"]) -> Float[Array, "S B"]:
    """The sum of  ones * logit - softplus(logit), with one logarithm for several pixels, as that is what costs."""
    size = ones.shape[1]
    # Pieces that are whole vectors long leave no remainder for a scalar loop.
    parts = min(
        (p for p in range(1, PER_LOGARITHM + 1) if size % p == 0),
        key=lambda p: size // p // 8 + size // p % 8,
    )
    pieces = list(zip(jnp.split(fence(logits), parts, 2), jnp.split(ones, parts, 1), strict=True))
    linear = sum(logit * one - jnp.maximum(logit, 0) for logit, one in pieces)
    return fence(linear - jnp.log(math.prod(1 + jnp.exp(-jnp.abs(logit)) for logit, _ in pieces))).sum(2)


_bernoulli.defjvps(
    lambda change, _, logits, ones: (change * (ones - (1 + jnp.tanh(logits / 2)) / 2)).sum(2),
    lambda change, _, logits, ones: (change * logits).sum(2),
)


def bernoulli(logits: Float[Array, "S*B *shape"], x: Float[Array, "B *shape"]) -> Float[Array, "S B"]:
    """Of pixels `x` in [-1, 1]."""
    ones = fence((x.reshape(len(x), -1) + 1) / 2)
    return _bernoulli(logits.reshape(-1, *ones.shape), ones)


def gaussian(
    decoded: Float[Array, "S*B *shape"],
    variance: Any,
    x: Float[Array, "B *shape"],
    mask: Bool[Array, "B T"] | None = None,
) -> Float[Array, "S B"]:
    """Of the real steps of `x`. The variance, in the units of `x`, broadcasts against `decoded`."""
    unit, flat = math.log(2) if x.ndim > 3 else 0, (-1, len(x), x[0].size)
    variance = jnp.broadcast_to(variance, decoded.shape).reshape(flat)
    each = (
        unit - ((decoded.reshape(flat) - x.reshape(flat)) ** 2 / variance + jnp.log(variance) + LOG_TAU) / 2
    )
    # XLA:CPU would hand the sum, with its logarithms, to a library that is ten times slower at them.
    return fence(each if mask is None else jnp.where(mask.repeat(x.shape[2], 1), each, 0)).sum(2)


def check_likelihood(likelihood: str, kind: str) -> None:
    """Refuse a Bernoulli likelihood of anything but pixels."""
    if likelihood == "bernoulli" and kind == "sequences":
        raise UsageError("method.likelihood=bernoulli needs values from 0 to 1, so it is for images only")


def implied_variance(beta: Any) -> Any:
    """The variance at which  squared error + beta * KL  is beta times a negative ELBO."""
    if isinstance(beta, float) and not beta:
        raise NoLikelihoodError(
            "with squared error and method.beta=0 a model has no noise, and so no likelihood"
        )
    return beta / 2
