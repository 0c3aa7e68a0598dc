"""A tanh recurrent layer, for sequences in the layout (channel, time, batch)."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.kernels import recurrence
from favae_jax.kernels.cpu import rnn as cpu
from favae_jax.kernels.dispatch import Kernel

_CELL = recurrence.Cell(lambda gates: (jnp.tanh(gates),), memories=0)


def _run(
    scan: Callable[..., Array],
    recurrent: Float[Array, "H H"],
    projection: Float[Array, "H C"],
    bias: Float[Array, " H"],
    x: Float[Array, "C T B"],
) -> Float[Array, "H T B"]:
    return scan(_CELL, True, *recurrence.with_bias(jnp.vstack([recurrent, projection.T]), bias, x))


#: `rnn(recurrent, projection, bias, x)` gives every  h_t = tanh(h_{t-1} @ recurrent + projection @ x_t + bias).
rnn = Kernel(
    "rnn",
    {
        "plain": functools.partial(_run, recurrence.plain),
        "cpu": cpu.rnn,
        "unrolled": functools.partial(_run, recurrence.unrolled),
    },
    {"cpu": "cpu", "gpu": "unrolled", "tpu": "unrolled"},
)
