"""A wrapper that lets a network for sequences model only how they differ from their mean."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from favae_jax.kernels.sequences import masked


class Centred(nn.Module):
    """`inner` on (x - mean sequence) / scale. The mean is that of all the training batches so far.

    Where sequences share most of their shape, batch norm would otherwise scale by that shape, and leave their
    differences tiny.

    Attributes:
        inner: A network with `encode(x, mask, train)` and `decode(codes, train)`.
        shape: (steps, channels).
        spread: The mean sequence's summed squared error, which sets the scale.
    """

    inner: Any
    shape: tuple[int, ...]
    spread: float

    def setup(self) -> None:
        self.scale = math.sqrt(self.spread / math.prod(self.shape))
        self.mean = self.variable("batch_stats", "mean", jnp.zeros, self.shape[::-1], jnp.float32)
        self.seen = self.variable("batch_stats", "seen", jnp.zeros, self.shape[:1], jnp.float32)

    def encode(
        self, x: Float[Array, "B T C"], mask: Bool[Array, "B T"] | None = None, train: bool = False
    ) -> tuple[Float[Array, "B D"], Float[Array, "B D"]]:
        """Posterior means and log-variances."""
        if train:
            self.seen.value += len(x) if mask is None else mask.sum(0)
            change = masked(x.T - self.mean.value[..., None], None if mask is None else mask.T).sum(2)
            self.mean.value += change / jnp.maximum(self.seen.value, 1)
        return self.inner.encode(((x.T - self.mean.value[..., None]) / self.scale).T, mask, train)

    def decode(self, codes: Float[Array, "B D"], train: bool = False) -> Float[Array, "B T C"]:
        """The sequences that `codes` stand for."""
        return (self.inner.decode(codes, train).T * self.scale + self.mean.value[..., None]).T
