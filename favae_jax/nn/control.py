"""The network of a policy, a critic or a discriminator."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.nn.ops import fence


class Conditioned(nn.Module):
    """A tanh perceptron of a state and a code. A code that many steps share is mapped once.

    Attributes:
        hidden: Units in each hidden layer.
        outputs: Units in the last, linear one.
        silent: Start the last layer at zero.
    """

    hidden: tuple[int, ...]
    outputs: int
    silent: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "*T B S"], codes: Float[Array, "B D"]) -> Float[Array, "*T B outputs"]:
        first, *others = self.hidden
        rows = nn.Dense(first, use_bias=False, name="state")(x.reshape(-1, x.shape[-1]))
        drive = fence(rows).reshape(*x.shape[:-1], first) + nn.Dense(first, name="code")(codes)
        rows = fence(jnp.tanh(drive)).reshape(-1, first)
        for width in others:
            rows = fence(jnp.tanh(nn.Dense(width)(rows)))
        last = nn.initializers.zeros if self.silent else nn.initializers.lecun_normal()
        return fence(nn.Dense(self.outputs, kernel_init=last)(rows)).reshape(*x.shape[:-1], self.outputs)
