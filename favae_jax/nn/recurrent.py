"""Flax layers that run along time, in the layout (channel, time, batch), initialised as PyTorch's are.

Padding trails, so a recurrence needs no mask: its state is read at each sequence's last real step.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from favae_jax.kernels.lstm import Layer, lstm
from favae_jax.kernels.rnn import rnn
from favae_jax.kernels.sequences import batch_last, masked
from favae_jax.nn.layers import uniform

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


def _run(layers: list[Layer], lengths: Lengths, every: bool) -> list[Float[Array, "H *T B"]]:
    """Each layer's state after every step, or else after each sequence's last real step."""
    if every or lengths is None:
        return lstm(layers, every=every)
    return [last(states, lengths) for states in lstm(layers, every=True)]


class LSTM(nn.Module):
    """One layer, fed `[x_t, steady]`. Forget gates start with a further bias of 1."""

    hidden: int

    @nn.compact
    def layer(self, x: Float[Array, "C T B"], steady: Float[Array, "S B"] | None) -> Layer:
        """The weights for this input, together with it."""
        size = self.hidden
        rows = size + len(x) + (0 if steady is None else len(steady))
        kernel = self.param("kernel", uniform(size), (rows, 4 * size))
        bias = self.param("bias", lambda key: uniform(size)(key, (4 * size,)).at[size : 2 * size].add(1))
        return Layer(kernel, bias, x, steady)

    def __call__(
        self,
        x: Float[Array, "C T B"],
        steady: Float[Array, "S B"] | None = None,
        lengths: Lengths = None,
        every: bool = True,
    ) -> Float[Array, "hidden *T B"]:
        """The state after every step, or else after each sequence's last real step."""
        return _run([self.layer(x, steady)], lengths, every)[0]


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
        layers = [
            LSTM(self.hidden, name="ahead").layer(x, steady),
            LSTM(self.hidden, name="back").layer(backwards(x, lengths), steady),
        ]
        ahead, back = _run(layers, lengths, every)
        return jnp.concatenate([ahead, backwards(back, lengths) if every else back])


class _Projection(nn.Module):
    """The weights that `Dense` would have for that many channels."""

    features: int

    @nn.compact
    def __call__(self, channels: int) -> tuple[Float[Array, "features C"], Float[Array, " features"]]:
        kernel = self.param("kernel", uniform(channels), (self.features, channels))
        return kernel, self.param("bias", uniform(channels), (self.features,))


class RNN(nn.Module):
    """h_t = tanh(h_{t-1} @ kernel + Dense(x_t)), at every step."""

    hidden: int

    @nn.compact
    def __call__(self, x: Float[Array, "C T B"]) -> Float[Array, "hidden T B"]:
        kernel = self.param("kernel", uniform(self.hidden), (self.hidden, self.hidden))
        return rnn(kernel, *_Projection(self.hidden, name="input")(len(x)), x)
