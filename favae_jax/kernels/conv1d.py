"""Convolutions over time, with kernel 3 and stride 2, in the layout (channel, time, batch).

Each is one matrix product with the taps, the three steps that each output sees. Under `vmap` that product becomes a
batched one, where a `lax` convolution would become a grouped one.
"""

import functools
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from favae_jax.kernels.autodiff import linear, varying_like, with_gradient
from favae_jax.kernels.dispatch import Kernel
from favae_jax.kernels.matmul import matmul
from favae_jax.kernels.sequences import concatenate, per_channel

LAYOUT = ("CWN", "OWI", "CWN")
Taps = Float[Array, "3*C (T+1)//2 B"]


def _plain(
    x: Float[Array, "C T B"], kernel: Float[Array, "O 3 C"], *, dtype: Any
) -> Float[Array, "O (T+1)//2 B"]:
    return lax.conv_general_dilated(
        x.astype(dtype), kernel.astype(dtype), (2,), [(1, 1)], dimension_numbers=LAYOUT
    )


def _plain_transpose(
    x: Float[Array, "C T B"], kernel: Float[Array, "3 O C"], bias: Float[Array, " O"] | None, *, steps: int
) -> Float[Array, "O steps B"]:
    flipped = kernel[::-1].swapaxes(0, 1).astype(x.dtype)
    out = lax.conv_general_dilated(x, flipped, (1,), [(1, 2 - steps % 2)], (2,), dimension_numbers=LAYOUT)
    return out if bias is None else out + per_channel(bias)


def _taps(x: Float[Array, "C T B"]) -> Taps:
    """The steps 2t - 1, 2t and 2t + 1 for each t, with zeros outside."""
    steps = x.shape[1]
    padded = jnp.pad(x, ((0, 0), (1, steps % 2), (0, 0)))
    return concatenate([lax.slice_in_dim(padded, k, k + steps + steps % 2 - 1, 2, axis=1) for k in range(3)])


def _scatter(taps: Taps, steps: int) -> Float[Array, "C steps B"]:
    """The transpose of `_taps`: each tap is added to the step that it stands for."""
    last = steps - 2 * taps.shape[1] + 2
    first, second, third = (
        lax.pad(tap, jnp.zeros((), tap.dtype), ((0, 0, 0), (k - 1, last - k, 1), (0, 0, 0)))
        for k, tap in enumerate(jnp.split(taps, 3))
    )
    return first + second + third


def _product(x: Array, kernel: Array, *, dtype: Any) -> Array:
    return matmul(kernel.reshape(len(kernel), -1), _taps(x).astype(dtype))


def _product_transpose(x: Array, kernel: Array, bias: Array | None, *, steps: int) -> Array:
    out = _scatter(matmul(kernel.reshape(-1, len(x)), x), steps)
    return out if bias is None else out + per_channel(bias)


def _fused(x: Array, kernel: Array, *, dtype: Any) -> Array:
    """With each map as the other's gradient, XLA makes one kernel of the taps in both directions."""
    taps = linear(_taps, functools.partial(_scatter, steps=x.shape[1]))
    return matmul(kernel.reshape(len(kernel), -1), taps(x).astype(dtype))


def _fused_transpose(x: Array, kernel: Array, bias: Array | None, *, steps: int) -> Array:
    def scatter(taps: Taps, bias: Array | None) -> Array:
        return _scatter(taps, steps) if bias is None else _scatter(taps, steps) + per_channel(bias)

    def backward(_: None, grad: Array) -> tuple[Taps, Array | None]:
        if bias is None:
            return _taps(grad), None
        # Stored once in the narrow type, the gradient is not computed again, from wider arrays, for each of its uses.
        grad = lax.optimization_barrier(grad.astype(x.dtype))
        return _taps(grad), grad.sum((1, 2), jnp.float32)

    scattered = with_gradient(scatter, lambda *inputs: (scatter(*inputs), None), backward)
    return scattered(matmul(kernel.reshape(-1, len(x)), x), None if bias is None else varying_like(bias, x))


_kernel = functools.partial(Kernel, "conv1d", defaults={"cpu": "product", "gpu": "fused", "tpu": "fused"})
#: The convolution with padding 1, which halves the length and rounds it up. The result has the type `dtype`.
conv1d = _kernel({"plain": _plain, "product": _product, "fused": _fused})
#: Its transpose, to a length of `steps`, which is 2T - 1 or 2T. With a bias, the result has the bias's type.
conv1d_transpose = _kernel(
    {"plain": _plain_transpose, "product": _product_transpose, "fused": _fused_transpose}
)
