"""The Bernoulli log-likelihood of many pixels."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.kernels.cpu import bernoulli as cpu
from favae_jax.kernels.dispatch import Kernel


def _plain(logits: Float[Array, "S B N"], targets: Float[Array, "B N"]) -> Float[Array, "S B"]:
    return (targets * logits - jax.nn.softplus(logits)).sum(2)


@jax.custom_jvp
def _fused(logits: Float[Array, "S B N"], targets: Float[Array, "B N"]) -> Float[Array, "S B"]:
    """Without softplus's guards against infinities, the value and the gradient are one GPU kernel."""
    return (targets * logits - jnp.maximum(logits, 0) - jnp.log1p(jnp.exp(-jnp.abs(logits)))).sum(2)


_fused.defjvps(
    lambda change, _, logits, targets: (change * (targets - jax.nn.sigmoid(logits))).sum(2),
    lambda change, _, logits, targets: (change * logits).sum(2),
)

#: The log-likelihood of each row of `targets`, which lie from 0 to 1, under each of S rows of `logits`.
log_likelihood = Kernel(
    "bernoulli", {"plain": _plain, "cpu": cpu.log_likelihood, "fused": _fused}, {"cpu": "cpu", "gpu": "fused"}
)
