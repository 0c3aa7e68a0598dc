"""The Bernoulli log-likelihood of many pixels."""

import jax
from jaxtyping import Array, Float

from favae_jax.kernels.cpu import bernoulli as cpu
from favae_jax.kernels.dispatch import Kernel


def _plain(logits: Float[Array, "S B N"], targets: Float[Array, "B N"]) -> Float[Array, "S B"]:
    return (targets * logits - jax.nn.softplus(logits)).sum(2)


#: The log-likelihood of each row of `targets`, which lie from 0 to 1, under each of S rows of `logits`.
log_likelihood = Kernel("bernoulli", {"plain": _plain, "cpu": cpu.log_likelihood}, {"cpu": "cpu"})
