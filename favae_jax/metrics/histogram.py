"""Bins, and the joint counts of binned latents and factors."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Integer

from favae_jax.kernels.counts import count_pairs
from favae_jax.metrics.factors import Factors
from favae_jax.metrics.program import map_along
from favae_jax.metrics.sorting import sort


def uniform_bins(latent: Float[Array, " N"], bins: int) -> Int[Array, " N"]:
    """Equal widths over the latent's range: the bins of `np.digitize` on `np.histogram`'s edges, from 0.

    The edges are the rounded floats `low + i * width`, so a floor alone can be one bin off. It serves as
    a guess, which is then compared with its own two edges.
    """
    low, high = latent.min(), latent.max()
    width = jnp.where(high > low, _divide(high - low, bins), 1)

    def edge(index: Array) -> Array:
        # The maximum changes no value. It stops a fused multiply-add, which rounds unlike NumPy.
        return jnp.maximum(index * width, 0) + low

    guess = jnp.floor((latent - low) * (1 / width))
    index = jnp.where(latent < edge(guess), guess - 1, jnp.where(latent < edge(guess + 1), guess, guess + 1))
    return jnp.clip(index.astype(jnp.int32), 0, bins - 1)


def quantile_bins(latent: Float[Array, " N"], bins: int) -> Int[Array, " N"]:
    """Equal counts: the bins of `np.digitize` on `np.quantile`'s edges, from 0.

    A value so common that it is several edges goes to the middle one of their bins. `np.digitize` would
    put it in the last, together with the values above it.
    """
    edges = sort(latent)[-(-np.arange(1, bins) * (len(latent) - 1) // bins)]
    passed = sum((latent >= edge).astype(jnp.int32) + (latent > edge) for edge in edges)
    return (jnp.asarray(passed) + 1) // 2


BINNINGS = {"uniform": uniform_bins, "quantile": quantile_bins}


def binned(codes: Float[Array, "N D"], bins: int, binning: str) -> Integer[Array, "D N"]:
    """Every latent's bins, in the smallest type that holds them."""
    return map_along(
        lambda latent: BINNINGS[binning](latent, bins).astype(np.min_scalar_type(bins)), codes, 1
    )


def _divide(value: Float[Array, ""], divisor: int) -> Float[Array, ""]:
    """The correctly rounded quotient. XLA multiplies by the reciprocal, which can be one float off."""
    quotient = value / divisor
    kind = jnp.finfo(value.dtype)
    head = jax.lax.reduce_precision(quotient, kind.nexp, kind.nmant // 2)
    # Each half of the quotient has few enough digits for its product to be exact.
    remainder = (value - head * divisor) - (quotient - head) * divisor
    return head + ((quotient - head) + remainder / divisor)


def joint_counts(labels: Integer[Array, "D N"], bins: int, factors: Factors) -> Int[Array, "C D B"]:
    """Samples in each class and bin, for every latent; the classes of all factors lie end to end.

    Counts are integers, so they are exact on every device.
    """
    return count_pairs(factors.packed, labels, sizes=factors.sizes, bins=bins)
