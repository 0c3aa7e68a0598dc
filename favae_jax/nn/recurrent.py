"""Flax layers that run along time, in the layout (channel, time, batch), initialised as PyTorch's are.

Padding trails, so a recurrence needs no mask: its state is read at each sequence's last real step.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from favae_jax.kernels.activations import tanh
from favae_jax.nn.layers import Dense, uniform
from favae_jax.nn.lstm import lstm
from favae_jax.nn.ops import batch_last, masked, product

Lengths = Int[Array, " B"] | None


def unpack(x: Float[Array, "B T C"], mask: Bool[Array, "B T"] | None) -> tuple[Array, Lengths]:
    """`x` as (C, T, B) with zeros for padding, and each sequence's length."""
    x = batch_last(jnp.asarray(x, jnp.float32))
    return (x, None) if mask is None else (masked(x, mask.T), mask.sum(1))


def backwards(x: Float[Array, "C T B"], lengths: Lengths) -> Float[Array, "C T B"]:
    """Each sequence's real steps in reverse order, still followed by its padding."""
    if lengths is None:
        return x[:, ::-1]
    steps = x.shape[1]
    return jnp.take_along_axis(x, (lengths - 1 - jnp.arange(steps)[None, :, None]) % steps, axis=1)


def last(x: Float[Array, "C T B"], lengths: Lengths) -> Float[Array, "C B"]:
    """Each sequence's last real step."""
    return x[:, -1] if lengths is None else (x * (jnp.arange(x.shape[1])[:, None] == lengths - 1)).sum(1)


class LSTM(nn.Module):
    """One layer, fed `[x_t, steady]`. Forget gates start with a further bias of 1."""

    hidden: int

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "C T B"],
        steady: Float[Array, "S B"] | None = None,
        lengths: Lengths = None,
        every: bool = True,
    ) -> Float[Array, "hidden *T B"]:
        """The state after every step, or else after each sequence's last real step."""
        size, varying = self.hidden, self.hidden + len(x)
        rows = varying + (0 if steady is None else len(steady))
        kernel = self.param("kernel", uniform(size), (rows, 4 * size))
        offset = self.param("bias", lambda key: uniform(size)(key, (4 * size,)).at[size : 2 * size].add(1))
        if steady is not None:
            offset = offset + product(batch_last(steady), kernel[varying:])
        if every or lengths is None:
            return lstm(kernel[:varying], x, offset, every)
        return last(lstm(kernel[:varying], x, offset), lengths)


class Bidirectional(nn.Module):
    """An LSTM in each direction, with their states side by side. The arguments are those of `LSTM`."""

    hidden: int

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "C T B"],
        steady: Float[Array, "S B"] | None = None,
        lengths: Lengths = None,
        every: bool = True,
    ) -> Float[Array, "2*hidden *T B"]:
        ahead = LSTM(self.hidden, name="ahead")(x, steady, lengths, every)
        back = LSTM(self.hidden, name="back")(backwards(x, lengths), steady, lengths, every)
        return jnp.concatenate([ahead, backwards(back, lengths) if every else back])


class RNN(nn.Module):
    """h_t = tanh(h_{t-1} @ kernel + Dense(x_t)), at every step."""

    hidden: int

    @nn.compact
    def __call__(self, x: Float[Array, "C T B"]) -> Float[Array, "hidden T B"]:
        kernel = self.param("kernel", uniform(self.hidden), (self.hidden, self.hidden))
        drive = Dense(self.hidden, name="input")(x).transpose(1, 2, 0)

        def step(hidden: Array, given: Array) -> tuple[Array, Array]:
            hidden = tanh(hidden @ kernel + given)
            return hidden, hidden

        return lax.scan(step, jnp.zeros_like(drive[0]), drive)[1].transpose(2, 0, 1)
