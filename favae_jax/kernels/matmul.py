"""Matrix products for activations whose first axis is the channel."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.kernels.cpu import matmul as cpu
from favae_jax.kernels.dispatch import Kernel

# Rounding a matrix this large to bfloat16 saves an accelerator more bytes and arithmetic than the rounding costs.
LARGE = 2**12


def _plain(matrix: Array, x: Array) -> Array:
    return jnp.tensordot(matrix, x.astype(matrix.dtype), 1).astype(x.dtype)


product = Kernel("matmul", {"plain": _plain, "cpu": cpu.matmul}, {"cpu": "cpu"})


def matmul(matrix: Float[Array, "out in"], x: Float[Array, "in *rest"]) -> Float[Array, "out *rest"]:
    """`matrix @ x` over the first axis of `x`, in the type of `x`. A small matrix is not rounded to that type."""
    return product(matrix.astype(x.dtype) if matrix.size >= LARGE else matrix, x)
