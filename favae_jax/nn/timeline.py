"""Latents that have a value at each step or segment, and the one code that stands for them."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Timeline(NamedTuple):
    """The context of a code: each latent's values over time, and the length of each sequence.

    Attributes:
        values: The posterior means at each step or segment; 0 under padding.
        code: The code that summarises `values`.
        lengths: Real steps in each sequence.
    """

    values: Float[Array, "B N D"]
    code: Float[Array, "B D"]
    lengths: Int[Array, " B"]

    def moved_to(self, code: Float[Array, "B D"]) -> Float[Array, "B N D"]:
        """The values, all shifted by as much as `code` differs from their own."""
        return self.values + (code - self.code)[:, None]


def trimmed(values: Float[Array, "B N D"], counts: Int[Array, " B"]) -> Float[Array, "B N D"]:
    """Zeros after each row's first `counts` values."""
    return jnp.where(jnp.arange(values.shape[1])[:, None] < counts[:, None, None], values, 0)


def average(values: Float[Array, "B N D"], counts: Int[Array, " B"]) -> Float[Array, "B D"]:
    """The mean of each row's first `counts` values."""
    return trimmed(values, counts).sum(1) / counts[:, None]


def lengths_of(x: Float[Array, "B T C"], mask: Array | None) -> Int[Array, " B"]:
    """Real steps in each sequence."""
    return jnp.full(len(x), x.shape[1], jnp.int32) if mask is None else mask.sum(1, dtype=jnp.int32)
