"""LSTM layers, for sequences in the layout (channel, time, batch)."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.kernels import recurrence
from favae_jax.kernels.cpu import lstm as cpu
from favae_jax.kernels.dispatch import Kernel


class Layer(NamedTuple):
    """An LSTM's weights and its input. C may be 0, and `steady` is further input that is constant over time.

    The gates are `[hidden, x_t, steady] @ kernel + bias`, in PyTorch's order: input, forget, cell, output.
    """

    kernel: Float[Array, "H+C+S 4*H"]
    bias: Float[Array, " 4*H"]
    x: Float[Array, "C T B"]
    steady: Float[Array, "S B"] | None = None


def _update(gates: Float[Array, "B 4*H"], cell: Float[Array, "B H"]) -> recurrence.State:
    write, keep, new, read = jnp.split(gates, 4, axis=1)
    cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(write) * jnp.tanh(new)
    return jax.nn.sigmoid(read) * jnp.tanh(cell), cell


_CELL = recurrence.Cell(_update, memories=1)


def _operands(layer: Layer) -> tuple[Float[Array, "H+C+S+1 4*H"], Float[Array, "T B C+S+1"]]:
    kernel, bias, x, steady = layer
    if steady is not None:
        x = jnp.concatenate([x, jnp.broadcast_to(steady[:, None], (len(steady), *x.shape[1:]))])
    return recurrence.with_bias(kernel, bias, x)


def _plain(layers: Sequence[Layer], *, every: bool) -> list[Float[Array, "H *T B"]]:
    return [recurrence.plain(_CELL, every, *_operands(layer)) for layer in layers]


def _unrolled(layers: Sequence[Layer], *, every: bool) -> list[Float[Array, "H *T B"]]:
    """All the layers share one loop, and so its launches."""
    weights, inputs = map(jnp.stack, zip(*map(_operands, layers), strict=True))
    return list(jax.vmap(functools.partial(recurrence.unrolled, _CELL, every))(weights, inputs))


def _cpu(layers: Sequence[Layer], *, every: bool) -> list[Float[Array, "H *T B"]]:
    return [cpu.lstm(*layer, every) for layer in layers]


#: `lstm(layers, every=...)` runs independent layers of one shape, such as the two directions of a bidirectional one,
#: from a state of zeros. It gives each one's hidden state after every step, or else only after the last.
lstm = Kernel(
    "lstm",
    {"plain": _plain, "cpu": _cpu, "unrolled": _unrolled},
    {"cpu": "cpu", "gpu": "unrolled", "tpu": "unrolled"},
)
