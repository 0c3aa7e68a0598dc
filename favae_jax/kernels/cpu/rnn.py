"""A tanh recurrent layer on a CPU, with the input projected in one product before the loop."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from favae_jax.kernels.cpu.fusion import fence
from favae_jax.kernels.cpu.matmul import matmul


def rnn(
    recurrent: Float[Array, "H H"],
    projection: Float[Array, "H C"],
    bias: Float[Array, " H"],
    x: Float[Array, "C T B"],
) -> Float[Array, "H T B"]:
    """`kernels.rnn.rnn`."""
    drive = (matmul(projection, x) + bias[:, None, None]).transpose(1, 2, 0)

    def step(hidden: Array, given: Array) -> tuple[Array, Array]:
        hidden = fence(jnp.tanh(hidden @ recurrent + given))
        return hidden, hidden

    return lax.scan(step, jnp.zeros_like(drive[0]), drive)[1].transpose(2, 0, 1)
