"""Matrix products for activations whose first axis is the channel."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.kernels.cpu import matmul as cpu
from favae_jax.kernels.dispatch import Kernel

# Rounding a matrix this large to the activations' type saves more bytes and arithmetic than its own kernel costs.
LARGE = 2**12


def _plain(matrix: Float[Array, "out in"], x: Float[Array, "in *rest"]) -> Float[Array, "out *rest"]:
    return jnp.tensordot(matrix, x.astype(matrix.dtype), 1).astype(x.dtype)


def _accelerator(matrix: Array, x: Array) -> Array:
    return _plain(matrix.astype(x.dtype) if matrix.size >= LARGE else matrix, x)


#: `matrix @ x` over the first axis of `x`, stored in the type of `x`.
matmul = Kernel(
    "matmul",
    {"plain": _plain, "cpu": cpu.matmul, "accelerator": _accelerator},
    {"cpu": "cpu", "gpu": "accelerator", "tpu": "accelerator"},
)
