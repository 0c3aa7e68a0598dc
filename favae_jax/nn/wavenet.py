"""A WaveNet over the components of one state, in the layout (channel, component, row)."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from favae_jax.kernels.activations import tanh
from favae_jax.kernels.matmul import matmul
from favae_jax.nn.layers import uniform

#: Dilations double for this many layers, then start again.
CYCLE = 7


def _later(x: Float[Array, "C S N"], by: int) -> Float[Array, "C S N"]:
    """At each component, the one `by` before it; zeros where there is none."""
    return jnp.pad(x[:, : max(x.shape[1] - by, 0)], ((0, 0), (min(by, x.shape[1]), 0), (0, 0)))


def _gated(gate: Array, mix: Array, now: Array, before: Array, drive: Array) -> Array:
    """One residual layer. A single tanh gives both halves of the gate."""
    content, opening = jnp.split(tanh(matmul(gate, jnp.concatenate([now, before])) + drive), 2)
    return now + matmul(mix, content * (1 + opening) / 2)


class WaveNet(nn.Module):
    """Gated residual layers of kernel 2, whose output at a component depends on the earlier components alone.

    Attributes:
        components: The size of a state.
        conditions: The size of what each row is conditioned on.
        outputs: Numbers given for each component.
        channels: The width of every layer.
        layers: How many there are.
    """

    components: int
    conditions: int
    outputs: int
    channels: int = 32
    layers: int = 6

    def setup(self) -> None:
        width, layers = self.channels, self.layers
        self.value = self.param("value", uniform(1), (width, 2))
        self.place = self.param("place", uniform(1), (width, self.components))
        self.gates = self.param("gates", uniform(2 * width), (layers, 2 * width, 2 * width))
        self.mixes = self.param("mixes", uniform(width), (layers, width, width))
        self.drive = self.param("drive", uniform(self.conditions), (layers * 2 * width, self.conditions + 1))
        self.head = self.param("head", uniform(width), (self.outputs, width))

    def _drives(self, condition: Float[Array, "conditions N"]) -> list[Float[Array, "2*channels N"]]:
        return jnp.split(matmul(self.drive[:, 1:], condition) + self.drive[:, :1], self.layers)

    @property
    def _dilations(self) -> list[int]:
        return [2 ** (layer % CYCLE) for layer in range(self.layers)]

    def __call__(
        self, x: Float[Array, "S N"], beside: Float[Array, "S N"], condition: Float[Array, "conditions N"]
    ) -> Float[Array, "outputs S N"]:
        """Each component's outputs, from the components of `x` before it, its own value in `beside`, and the rest."""
        hidden = (
            matmul(self.value, jnp.concatenate([_later(x[None], 1), beside[None]])) + self.place[..., None]
        )
        for layer, (dilation, drive) in enumerate(zip(self._dilations, self._drives(condition), strict=True)):
            hidden = _gated(
                self.gates[layer], self.mixes[layer], hidden, _later(hidden, dilation), drive[:, None]
            )
        return matmul(self.head, hidden)

    def generate(
        self,
        choose: Callable[[Array], Array],
        beside: Float[Array, "S N"],
        condition: Float[Array, "conditions N"],
    ) -> Float[Array, "S N"]:
        """The `x` whose every component is `choose(its outputs)`. Each layer's past is kept, not computed again."""
        drives, weights = self._drives(condition), (self.value, self.gates, self.mixes, self.head)

        def component(carry: tuple[Array, list[Array]], given: tuple[Array, ...]) -> tuple[tuple, Array]:
            (previous, pasts), (number, place, own), (value, gates, mixes, head) = carry, given, weights
            hidden, kept = matmul(value, jnp.stack([previous, own])) + place[:, None], []
            for layer, past in enumerate(pasts):
                slot = number % len(past)
                before = past[slot]
                kept.append(past.at[slot].set(hidden))
                hidden = _gated(gates[layer], mixes[layer], hidden, before, drives[layer])
            chosen = choose(matmul(head, hidden))
            return (chosen, kept), chosen

        pasts = [
            jnp.zeros((min(d, self.components), self.channels, beside.shape[1])) for d in self._dilations
        ]
        given = jnp.arange(self.components), self.place.T, beside
        return jax.lax.scan(component, (jnp.zeros_like(beside[0]), pasts), given)[1]
