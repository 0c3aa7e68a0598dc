"""A product over the first axis, and its gradients, each in the operand layout that XLA:CPU runs fastest."""

import functools

import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.kernels.autodiff import varying_like, with_gradient
from favae_jax.kernels.cpu.fusion import fence
from favae_jax.kernels.sequences import outer_sum

#: With this many input channels or fewer, a library's product is all overhead, and a plain loop runs at memory's speed.
NARROW = 9


def _apply(matrix: Array, x: Array) -> Array:
    if len(x) > NARROW:
        return fence(jnp.tensordot(matrix, x, 1))
    columns = jnp.expand_dims(matrix.T, tuple(range(2, x.ndim + 1)))
    out = functools.reduce(jnp.add, (column * row for column, row in zip(columns, x, strict=True)))
    return fence(out) if x.ndim > 2 else out  # with no reshape to follow, the next loop may absorb it


def _outer(grad: Array, x: Array) -> Array:
    # The library repacks the second operand, so that should be the smaller, if it pays for transposing the result.
    if x.size > grad.size + 2 * len(x) * len(grad):
        return fence(_outer(x, grad)).T
    return outer_sum(grad, x)


def _forward(matrix: Array, x: Array) -> tuple[Array, tuple[Array, Array]]:
    matrix, x = fence(matrix), fence(x)
    return _apply(matrix, x), (matrix, x)


def _backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    matrix, x = saved
    grad = fence(grad)
    # A real transpose of the small matrix keeps the product off XLA:CPU's slower transposed kernel.
    return _outer(grad, x), _apply(fence(matrix.T), grad)


_matmul = with_gradient(lambda matrix, x: _forward(matrix, x)[0], _forward, _backward)


def matmul(matrix: Float[Array, "out in"], x: Float[Array, "in *rest"]) -> Float[Array, "out *rest"]:
    """`matrix @ x` in the type of `x`. A CPU computes it in at least float32."""
    wide = jnp.promote_types(x.dtype, jnp.float32)
    return _matmul(varying_like(matrix.astype(wide), x), x.astype(wide)).astype(x.dtype)
