"""DSAE's networks (Li and Mandt, ICML 2018), in the layout (channel, time, batch)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.kernels.sequences import delayed
from favae_jax.nn.layers import Dense
from favae_jax.nn.recurrent import LSTM, RNN, Bidirectional, Lengths

LEAK = 0.2
#: The mean and log-variance of a diagonal Gaussian.
Gaussian = list[Array]


class SequentialVAE(nn.Module):
    """One static latent f for a sequence, and a dynamic latent z_t with a learned prior for each step.

    Attributes:
        channels: Values per step.
        latents: The sizes of f and z_t.
        hidden: Units in every hidden layer.
        full: Infer z_t from the whole sequence and f, where the factorised encoder sees only x_t.
    """

    channels: int
    latents: tuple[int, int]
    hidden: int
    full: bool = False

    def setup(self) -> None:
        static, dynamic = self.latents
        self.static_lstm, self.static_head = Bidirectional(self.hidden), Dense(2 * static)
        if self.full:
            self.dynamic_lstm, self.dynamic_rnn = Bidirectional(self.hidden), RNN(self.hidden)
        else:
            self.dynamic_layer = Dense(self.hidden)
        self.dynamic_head = Dense(2 * dynamic)
        self.prior_lstm, self.prior_head = LSTM(self.hidden), Dense(2 * dynamic)
        self.decoder_layer, self.output = Dense(self.hidden), Dense(self.channels)

    def encode_static(self, x: Float[Array, "C T B"], lengths: Lengths) -> Gaussian:
        """q(f | x), each part (F, B)."""
        return jnp.split(self.static_head(self.static_lstm(x, None, lengths, False)), 2)

    def encode_dynamic(
        self, x: Float[Array, "C T B"], static: Float[Array, "F B"], lengths: Lengths
    ) -> Gaussian:
        """q(z_t | x, f) or q(z_t | x_t), each part (Z, T, B)."""
        if self.full:
            hidden = self.dynamic_rnn(self.dynamic_lstm(x, static, lengths))
        else:
            hidden = nn.leaky_relu(self.dynamic_layer(x), LEAK)
        return jnp.split(self.dynamic_head(hidden), 2)

    def prior(self, dynamic: Float[Array, "Z T B"]) -> Gaussian:
        """p(z_t | z_1 ... z_{t-1}) for the given z, each part (Z, T, B)."""
        return jnp.split(self.prior_head(self.prior_lstm(delayed(dynamic))), 2)

    def decode(self, static: Float[Array, "F B"], dynamic: Float[Array, "Z T B"]) -> Float[Array, "C T B"]:
        """Each step from `[z_t, f]`."""
        return self.output(nn.leaky_relu(self.decoder_layer(dynamic, static), LEAK))
