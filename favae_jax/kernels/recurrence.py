"""Recurrent layers whose gates are `[hidden, x_t] @ weights`: the plain scan, and a form for accelerators.

An accelerator's time goes on launching kernels and on moving the gates. So `unrolled` cuts time into chunks and unrolls
each one. A step is then a product and one or two elementwise kernels, and the history is written once a chunk. Only the
states are kept. The backward pass recomputes a chunk's gates with one product and gets the weights' gradient with
another, so no array holds the gates of a whole sequence.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from favae_jax.kernels.autodiff import varying_like, with_gradient

#: The hidden state, followed by the cell's memories.
State = tuple[Float[Array, "B H"], ...]

#: Longer chunks save few launches, and take longer to compile.
MAX_CHUNK_STEPS = 20
#: Up to this many input channels are projected inside the cell's kernel, which saves writing and reading the result.
MAX_NARROW_CHANNELS = 16


class Cell(NamedTuple):
    """What a layer does with its gates.

    Attributes:
        update: From the gates before their activations, and the memories, to the next state. Zeros must give zeros.
        memories: How many arrays the state has besides the hidden one.
    """

    update: Callable[..., State]
    memories: int

    def start(self, weights: Float[Array, "H+C G"], x: Float[Array, "T B C"]) -> State:
        """A state of zeros."""
        return (jnp.zeros_like(x, shape=(x.shape[1], len(weights) - x.shape[2])),) * (1 + self.memories)


def with_bias(
    kernel: Float[Array, "H+C G"], bias: Float[Array, " G"], x: Float[Array, "C T B"]
) -> tuple[Float[Array, "H+C+1 G"], Float[Array, "T B C+1"]]:
    """The weights and inputs that the functions below take. The bias becomes the weight of a channel of ones."""
    ones = jnp.ones_like(x, shape=(1, *x.shape[1:]))
    return jnp.vstack([kernel, bias]), jnp.concatenate([x, ones]).transpose(1, 2, 0)


def plain(
    cell: Cell, every: bool, weights: Float[Array, "H+C G"], x: Float[Array, "T B C"]
) -> Float[Array, "H *T B"]:
    """The hidden state after every step, or else only after the last."""

    def step(state: State, given: Array) -> tuple[State, Array]:
        state = cell.update(jnp.hstack([state[0], given]) @ weights, *state[1:])
        return state, state[0]

    x = varying_like(x, weights)
    (last, *_), outputs = lax.scan(step, cell.start(weights, x), x)
    return jnp.moveaxis(outputs if every else last, -1, 0)


def _stack(steps: Sequence[Float[Array, "B D"]]) -> Float[Array, "steps B D"]:
    """With `jnp.stack` under `vmap`, XLA lays the history out by step and then transposes all of it."""
    return jnp.concatenate([step[None] for step in steps])


def _chunks(x: Float[Array, "T B C"]) -> Float[Array, "chunks steps B C"]:
    """Equal chunks, with zeros in front. These leave a state of zeros as it is, since the bias is an input too."""
    count = math.ceil(len(x) / MAX_CHUNK_STEPS)
    x = jnp.pad(x, ((-len(x) % count, 0), (0, 0), (0, 0)))
    return x.reshape(count, -1, *x.shape[1:])


def _forward(cell: Cell, every: bool, weights: Array, x: Array) -> tuple[Array, tuple]:
    steps, _, channels = x.shape
    recurrent, projection = weights[:-channels], weights[-channels:]
    narrow = channels <= MAX_NARROW_CHANNELS

    # Without the barriers, each step's kernel would repeat the work that made its input and the states before it.
    @jax.jit  # so that it is traced once
    def step(state: State, given: Array) -> State:
        drive = (given[:, :, None] * projection).sum(1) if narrow else given
        return lax.optimization_barrier(cell.update(state[0] @ recurrent + drive, *state[1:]))

    def chunk(state: State, x: Array) -> tuple[State, tuple[Array, ...]]:
        history = []
        # Listed before the barrier, a narrow input's steps are cut out by one kernel, not by one each.
        for given in lax.optimization_barrier(list(x) if narrow else x @ projection):
            history.append(state)
            state = step(state, given)
        return state, tuple(map(_stack, zip(*history, strict=True)))

    (last, *_), history = lax.scan(chunk, cell.start(weights, x), _chunks(x))
    outputs = jnp.concatenate([lax.collapse(history[0], 0, 2), last[None]])[-steps:] if every else last
    return outputs, (weights, x, history)


def _backward(cell: Cell, every: bool, saved: tuple, grad: Array) -> tuple[Array, Array]:
    weights, x, history = saved
    steps, _, channels = x.shape
    recurrent, projection = weights[:-channels], weights[-channels:]

    @jax.jit
    def step(
        to_state: State, gates: Array, memories: list[Array], to_output: Array | float
    ) -> tuple[State, Array]:
        _, pull = jax.vjp(cell.update, gates, *memories)
        to_gates, *to_memories = lax.optimization_barrier(pull((to_state[0] + to_output, *to_state[1:])))
        return (to_gates @ recurrent.T, *to_memories), to_gates

    def chunk(carry: tuple[State, Array], given: tuple) -> tuple[tuple[State, Array], Array]:
        (to_state, to_weights), (x, (hidden, *memories), to_outputs) = carry, given
        memories, to_outputs = lax.optimization_barrier((memories, to_outputs))
        inputs = jnp.concatenate([hidden, x], axis=2)
        gates, each = inputs @ weights, []
        for t in reversed(range(len(x))):
            to_output = to_outputs[t] if every else 0.0
            to_state, to_gates = step(to_state, gates[t], [memory[t] for memory in memories], to_output)
            each.append(to_gates)
        to_gates = _stack(each[::-1])
        to_weights += jnp.tensordot(inputs, to_gates, ((0, 1), (0, 1)))
        return (to_state, to_weights), to_gates @ projection.T

    zeros = cell.start(weights, x)
    start = zeros if every else (grad, *zeros[1:]), jnp.zeros_like(weights)
    given = _chunks(x), history, _chunks(grad) if every else None
    (_, to_weights), to_x = lax.scan(chunk, start, given, reverse=True)
    return to_weights, lax.collapse(to_x, 0, 2)[-steps:]


def unrolled(
    cell: Cell, every: bool, weights: Float[Array, "H+C G"], x: Float[Array, "T B C"]
) -> Float[Array, "H *T B"]:
    """The same as `plain`, in chunks."""
    forward, backward = (functools.partial(rule, cell, every) for rule in (_forward, _backward))
    run = with_gradient(lambda *given: forward(*given)[0], forward, backward)
    return jnp.moveaxis(run(varying_like(weights, x), varying_like(x, weights)), -1, 0)
