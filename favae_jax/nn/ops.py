"""The array operations under the sequence layers, all in the layout (channel, time, batch).

Channels are few, so time x batch is the contiguous axis and a convolution is one matrix product. Under `vmap`
that product becomes a batched one, where a `lax` convolution would become a grouped one.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from favae_jax.kernels.autodiff import varying_like
from favae_jax.kernels.cpu.fusion import fence, stored

EPSILON = 1e-5
LEAK = 0.01
NARROW = 9


def batch_last(x: Float[Array, "B T C"]) -> Float[Array, "C T B"]:
    """`x.T`, moved in memory once."""
    return stored(x.T)


def _apply(matrix: Array, x: Array) -> Array:
    if len(x) <= NARROW and jax.default_backend() == "cpu":
        # A library product this narrow is all overhead; a plain loop runs at the speed of memory.
        columns = jnp.expand_dims(matrix.T, tuple(range(2, x.ndim + 1)))
        out = functools.reduce(jnp.add, (column * row for column, row in zip(columns, x, strict=True)))
        return fence(out) if x.ndim > 2 else out  # with no reshape to follow, the next loop may absorb it
    return fence(jnp.tensordot(matrix, x, 1))


def _outer(grad: Array, x: Array) -> Array:
    """The sum of grad[o, ...] * x[i, ...] over all but the first axes."""
    # The library repacks the second operand, so that should be the smaller, if it pays for transposing the result.
    if x.size > grad.size + 2 * len(x) * len(grad):
        return fence(_outer(x, grad)).T
    mesh = jax.sharding.get_abstract_mesh()
    if all(mesh.shape[axis] == 1 for axis in mesh.auto_axes):
        # With two summed axes XLA would transpose an operand first. A sharded batch axis cannot be merged.
        grad, x = grad.reshape(len(grad), -1), x.reshape(len(x), -1)
    rest = tuple(range(1, x.ndim))
    return jnp.tensordot(grad, x, (rest, rest))


@jax.custom_vjp
def _product(matrix: Array, x: Array) -> Array:
    return _apply(matrix, fence(x))


def _product_forward(matrix: Array, x: Array) -> tuple[Array, tuple[Array, Array]]:
    x = fence(x)
    return _apply(matrix, x), (matrix, x)


def _product_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    matrix, x = saved
    grad = fence(grad)
    # A real transpose of the small matrix keeps the product off XLA:CPU's slower transposed kernel.
    return _outer(grad, x), _apply(fence(matrix.T), grad)


_product.defvjp(_product_forward, _product_backward)


def product(matrix: Float[Array, "out in"], x: Float[Array, "in *rest"]) -> Float[Array, "out *rest"]:
    """`matrix @ x` over the first axis of `x`."""
    return _product(varying_like(matrix, x), x)


def halve(x: Float[Array, "C T B"], kernel: Float[Array, "O 3 C"]) -> Float[Array, "O (T+1)//2 B"]:
    """Convolution over time with kernel 3, stride 2 and padding 1."""
    channels, steps, _ = x.shape
    half = (steps + 1) // 2
    padded = jnp.pad(x, ((0, 0), (1, steps % 2), (0, 0)))
    taps = jnp.concatenate([lax.slice_in_dim(padded, k, k + 2 * half - 1, 2, axis=1) for k in range(3)])
    return product(kernel.reshape(-1, 3 * channels), taps)


def double(x: Float[Array, "C T B"], kernel: Float[Array, "3 O C"], steps: int) -> Float[Array, "O steps B"]:
    """The transposed convolution that undoes `halve`'s change of length; `steps` is 2T - 1 or 2T."""
    channels, half, _ = x.shape
    taps = jnp.split(product(kernel.reshape(-1, channels), x), 3)
    spread = [
        lax.pad(tap, jnp.zeros((), tap.dtype), ((0, 0, 0), (k - 1, steps - 2 * half + 2 - k, 1), (0, 0, 0)))
        for k, tap in enumerate(taps)
    ]
    return spread[0] + spread[1] + spread[2]


def leaky(x: Array, slope: float = LEAK) -> Array:
    """LeakyReLU, by default with PyTorch's slope."""
    return jnp.where(x > 0, x, slope * x if slope else 0)


def per_channel(values: Float[Array, " C"]) -> Float[Array, "C 1 1"]:
    """Line a vector up with the channel axis."""
    return values[:, None, None]


def masked(x: Float[Array, "C T B"], mask: Bool[Array, "T B"] | None) -> Float[Array, "C T B"]:
    """Zero the padding, which the next convolution then treats as the sequence's end."""
    return x if mask is None else jnp.where(mask, x, 0)


def count(x: Float[Array, "C T B"], mask: Bool[Array, "T B"] | None) -> Array | int:
    """How many values of each channel are real."""
    return x[0].size if mask is None else mask.sum()


def _normalise_forward(x: Array, scale: Array, bias: Array, mask: Array | None) -> tuple[tuple, tuple]:
    x, size = masked(x, mask), count(x, mask)
    mean = x.sum((1, 2)) / size
    variance = jnp.maximum((x * x).sum((1, 2)) / size - mean * mean, 0)
    precision = lax.rsqrt(variance + EPSILON)
    gain = scale * precision
    shift = bias - mean * gain
    out = masked(leaky(x * per_channel(gain) + per_channel(shift)), mask)
    return (out, mean, variance), (x, mask, mean, precision, gain, shift)


def _normalise_backward(saved: tuple, grads: tuple) -> tuple[Array, Array, Array, None]:
    x, mask, mean, precision, gain, shift = saved
    size = count(x, mask)
    rising = x * per_channel(gain) + per_channel(shift) > 0
    grad = fence(masked(jnp.where(rising, grads[0], LEAK * grads[0]), mask))
    bias_grad = grad.sum((1, 2))
    scale_grad = ((grad * x).sum((1, 2)) - mean * bias_grad) * precision
    slope = gain * precision * scale_grad / size
    offset = mean * slope - gain * bias_grad / size
    x_grad = grad * per_channel(gain) - x * per_channel(slope) + per_channel(offset)
    return masked(x_grad, mask), scale_grad, bias_grad, None


@jax.custom_vjp
def _normalise(x: Array, scale: Array, bias: Array, mask: Array | None) -> tuple[Array, Array, Array]:
    return _normalise_forward(x, scale, bias, mask)[0]


_normalise.defvjp(_normalise_forward, _normalise_backward)


def normalise(
    x: Float[Array, "C T B"],
    scale: Float[Array, " C"],
    bias: Float[Array, " C"],
    mask: Bool[Array, "T B"] | None = None,
) -> tuple[Float[Array, "C T B"], Float[Array, " C"], Float[Array, " C"]]:
    """Batch norm then LeakyReLU, with the batch's mean and variance (which carry no gradient).

    The gradient keeps only `x` and four numbers per channel.
    """
    out, mean, variance = _normalise(x, varying_like(scale, x), varying_like(bias, x), mask)
    return out, lax.stop_gradient(mean), lax.stop_gradient(variance)
