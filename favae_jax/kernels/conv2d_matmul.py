"""A 2-D convolution as one matrix product, which `vmap` turns into a batched one.

Blocks of stride x stride pixels become channels, which leaves a smaller kernel of stride 1. Along each axis its taps
are either gathered before the product or summed after it, whichever moves fewer values.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


def _conv(
    x: Float[Array, "B H W C"], kernel: Float[Array, "K K C O"], stride: int
) -> Float[Array, "B h w O"]:
    size, _, channels, features = kernel.shape
    taps, padding, depth = size // stride, (size - stride) // 2, stride**2 * channels
    x = jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    batch, height, width = x.shape[0], x.shape[1] // stride, x.shape[2] // stride
    x = x.reshape(batch, height, stride, width, -1).swapaxes(2, 3).reshape(batch, height, width, depth)
    kernel = kernel.reshape(taps, stride, taps, -1).swapaxes(1, 2).reshape(taps, taps, depth, features)

    def shifted(x: Array, tap: int, axis: int) -> Array:
        return lax.slice_in_dim(x, tap, x.shape[axis] - taps + 1 + tap, axis=axis)

    gathered = min(range(3), key=lambda axes: depth * taps**axes + features * taps ** (2 - axes))
    for axis in (2, 1)[:gathered]:
        x = jnp.concatenate([shifted(x, tap, axis) for tap in range(taps)], 3)
    matrix = kernel.reshape(-1, x.shape[3], features).swapaxes(0, 1).reshape(x.shape[3], -1)
    # The barriers keep XLA's GPU compiler from fusing a concatenation into a product, at which it can fail.
    rows = lax.optimization_barrier(x.reshape(-1, x.shape[3]))
    y = lax.optimization_barrier(rows @ matrix).reshape(*x.shape[:3], -1)
    for axis in (1, 2)[: 2 - gathered]:
        y = functools.reduce(
            jnp.add, (shifted(part, tap, axis) for tap, part in enumerate(jnp.split(y, taps, 3)))
        )
    return y


def conv(x: Float[Array, "B H W C"], kernel: Array, stride: int, transposed: bool) -> Float[Array, "B h w O"]:
    """The form of `kernels.conv2d` that needs no library of convolutions."""
    if not transposed:
        return _conv(x, kernel, stride)
    batch, height, width, _ = x.shape
    large = jnp.zeros_like(x, shape=(batch, stride * height, stride * width, kernel.shape[2]))
    return jax.vjp(lambda y: _conv(y, kernel, stride), large)[1](x)[0]
