"""The LSTM recurrence and its gradient on a CPU.

A step is one matrix product and a few vectorised loops; within it the batch comes first, which keeps the product
fast at any batch size. All four gates come from one tanh, because sigmoid(a) = (1 + tanh(a / 2)) / 2. Input
projections and the weights' gradients are single products outside the loop.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from favae_jax.kernels.autodiff import varying_like, with_gradient
from favae_jax.kernels.cpu.fusion import fence, stored
from favae_jax.kernels.cpu.matmul import NARROW, matmul


def _sigmoid(half_tanh: Array) -> Array:
    return 0.5 * half_tanh + 0.5


def _rotated(x: Float[Array, "A B C"], first: int) -> Array:
    """`x` with its `first` leading axes moved to the end, moved in memory once."""
    return stored(jnp.moveaxis(x, range(first), range(-first, 0)))


def _forward(every: bool, kernel: Array, x: Array, offset: Array) -> tuple[Array, tuple]:
    size, width = kernel.shape[1] // 4, len(x)
    recurrent, projection = kernel[:size], kernel[size:]
    # Projecting a few channels within the gates' loop costs less than storing the projection and reading it back.
    narrow = width <= NARROW

    def step(carry: tuple, given: tuple) -> tuple[tuple, tuple]:
        (hidden, cell, gates), (t, now) = carry, given
        drive = [now[j, :, None] * projection[j] for j in range(width)] if narrow else [now]
        # The gates go straight to where the gradient will read them, so the wait for memory overlaps the tanh.
        gates = lax.dynamic_update_index_in_dim(
            gates, jnp.tanh(sum(drive, fence(hidden @ recurrent) + offset)), t, 0
        )
        write, keep, new, read = (
            lax.dynamic_slice(gates, (t, np.uint32(0), np.uint32(i * size)), (1, *cell.shape))[0]
            for i in range(4)
        )
        next_cell = fence(_sigmoid(keep) * cell + _sigmoid(write) * new)
        return (fence(_sigmoid(read) * jnp.tanh(next_cell)), next_cell, gates), (cell, hidden)

    _, steps, batch = x.shape
    zeros = jnp.zeros_like(x, shape=(batch, size))
    start = zeros, zeros, jnp.zeros_like(x, shape=(steps + 1, batch, 4 * size))
    given = fence(x.swapaxes(0, 1)) if narrow else _rotated(x, 1) @ projection
    (last, last_cell, gates), (cells, hiddens) = lax.scan(
        step, start, (jnp.arange(steps, dtype=jnp.uint32), given), unroll=2
    )
    # One product with these gives the gradients of all the weights, and through the ones that of a plain bias. They
    # start a step late, as the gates' gradients do.
    inputs = jnp.concatenate([_rotated(hiddens, 2), x, jnp.ones_like(x, shape=(1, *x.shape[1:]))])
    inputs = fence(jnp.concatenate([jnp.zeros_like(inputs[:, :1]), inputs], axis=1))
    outputs = jnp.concatenate([fence(inputs[:size, 2:]), last.T[:, None]], axis=1) if every else last.T
    return outputs, (kernel, offset, inputs, gates, cells, last_cell)


def _backward(every: bool, saved: tuple, grad: Array) -> tuple[Array, Array, Array]:
    kernel, offset, inputs, gates, cells, last_cell = saved
    size = cells.shape[2]
    recurrent = fence(kernel[:size].T)

    def step(carry: tuple, given: tuple) -> tuple[tuple, None]:
        (to_hidden, to_cell, next_cell, total, buffer), (t, cell, to_output) = carry, given
        squashed = fence(jnp.tanh(next_cell))  # cheaper than storing it
        write, keep, new, read = jnp.split(fence(buffer[t]), 4, axis=1)
        to_hidden = to_hidden + to_output if every else to_hidden
        to_cell = fence(to_cell + to_hidden * _sigmoid(read) * (1 - squashed**2))
        parts = [
            to_cell * new * 0.5 * (1 - write**2),
            to_cell * cell * 0.5 * (1 - keep**2),
            to_cell * _sigmoid(write) * (1 - new**2),
            to_hidden * squashed * 0.5 * (1 - read**2),
        ]
        to_gates = fence(jnp.concatenate(parts, axis=1))
        # The gradient overwrites the next step's gates, which are in the cache and no longer needed. If it overwrote
        # its own, XLA:CPU could write some of them before it had read the others, as it does for a batch of one.
        buffer = lax.dynamic_update_index_in_dim(buffer, to_gates, t + 1, 0)
        return (fence(to_gates @ recurrent), to_cell * _sigmoid(keep), cell, total + to_gates, buffer), None

    zeros = jnp.zeros_like(cells[0])
    start = zeros if every else grad.T, zeros, last_cell, jnp.zeros_like(gates[0]), gates
    given = jnp.arange(len(cells), dtype=jnp.uint32), cells, _rotated(grad, 1) if every else None
    (*_, total, to_gates), _ = lax.scan(step, start, given, reverse=True, unroll=2)
    to_kernel = jnp.tensordot(inputs, to_gates, 2)
    to_x = _rotated(fence(to_gates @ fence(kernel[size:].T))[1:], 2)
    return to_kernel[:-1], to_x, to_kernel[-1] if offset.ndim == 1 else total


def lstm(
    kernel: Float[Array, "H+C+S 4*H"],
    bias: Float[Array, " 4*H"],
    x: Float[Array, "C T B"],
    steady: Float[Array, "S B"] | None,
    every: bool,
) -> Float[Array, "H *T B"]:
    """One layer of `kernels.lstm.lstm`."""
    size = len(bias) // 4
    varying = size + len(x)
    offset = bias if steady is None else bias + matmul(stored(steady.T), kernel[varying:])
    halves = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), size)
    forward = functools.partial(_forward, every)
    run = with_gradient(lambda *given: forward(*given)[0], forward, functools.partial(_backward, every))
    x = varying_like(varying_like(x, kernel), offset)
    return run(
        fence(varying_like(kernel[:varying] * halves, x)), fence(x), fence(varying_like(offset * halves, x))
    )
