"""Adam's directions, as `optax.scale_by_adam` gives them, with the moments laid out for few kernels and few bytes."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int

from favae_jax.kernels.cpu.fusion import fence
from favae_jax.kernels.dispatch import target_platform

EPSILON = 1e-8
# An accelerator updates a weight of this many values, and its moments, in a kernel of their own. Below this size the
# launch would cost more than reading the moments a second time.
LARGE = 2**12


def wide_adam(first: float = 0.9, second: float = 0.999) -> optax.GradientTransformation:
    """Adam for a few large matrices, each with moments of its own. It divides once a weight, not three times."""

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        count = optax.safe_increment(state.count)
        mu = optax.tree.update_moment(grads, state.mu, first, 1)
        nu = optax.tree.update_moment(grads, state.nu, second, 2)
        gains = [fence(1 / (1 - jnp.float32(decay) ** count)) for decay in (first, second)]
        updates = jax.tree.map(lambda m, v: gains[0] * m / (jnp.sqrt(gains[1] * v) + EPSILON), mu, nu)
        return updates, optax.ScaleByAdamState(count, mu, nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PackedState:
    """Adam's moments of all the weights, end to end in one vector or, after `split_moments`, in a list of its pieces.

    Attributes:
        sizes: How many values each weight has.
    """

    count: Int[Array, ""]
    mu: Any
    nu: Any
    sizes: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    @property
    def pieces(self) -> list[slice]:
        """The weights in each piece: a large one alone, or the small ones between two large ones."""
        if not isinstance(self.mu, list):
            return [slice(0, len(self.sizes))]
        return _pieces(self.sizes)


def _pieces(sizes: tuple[int, ...]) -> list[slice]:
    edges = {0, len(sizes), *(i + side for i, size in enumerate(sizes) if size >= LARGE for side in (0, 1))}
    return list(itertools.starmap(slice, itertools.pairwise(sorted(edges))))


def adam(first: float = 0.9, second: float = 0.999) -> optax.GradientTransformation:
    """Adam for many small weights, whose moments are packed together so that one loop updates them."""
    inner: Any = wide_adam(first, second)

    def init(params: Any) -> PackedState:
        sizes = tuple(leaf.size for leaf in jax.tree.leaves(params))
        zeros = jnp.zeros(sum(sizes), jnp.float32)
        return PackedState(jnp.zeros((), jnp.int32), zeros, zeros, sizes)

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, PackedState]:
        (leaves, tree), layout = jax.tree.flatten(grads), jax.tree.structure(state.mu)
        packed = [jnp.concatenate([leaf.ravel() for leaf in leaves[piece]]) for piece in state.pieces]
        updates, new = inner.update(jax.tree.unflatten(layout, packed), state)
        flat = [
            part
            for piece, vector in zip(state.pieces, jax.tree.leaves(updates), strict=True)
            for part in jnp.split(vector, np.cumsum(state.sizes[piece])[:-1])
        ]
        shaped = [part.reshape(leaf.shape) for part, leaf in zip(flat, leaves, strict=True)]
        return jax.tree.unflatten(tree, shaped), dataclasses.replace(state, **new._asdict())

    return optax.GradientTransformation(init, update)


def _map_moments(function: Callable[[Any, tuple[int, ...]], Any], tree: Any) -> Any:
    def change(node: Any) -> Any:
        if not isinstance(node, PackedState):
            return node
        return dataclasses.replace(node, mu=function(node.mu, node.sizes), nu=function(node.nu, node.sizes))

    return jax.tree.map(change, tree, is_leaf=lambda node: isinstance(node, PackedState))


def split_moments(tree: Any) -> Any:
    """Before a loop of steps on an accelerator, give each large weight's moments buffers of their own."""
    if target_platform() == "cpu":
        return tree
    return _map_moments(
        lambda vector, sizes: jnp.split(vector, [sum(sizes[: piece.stop]) for piece in _pieces(sizes)[:-1]]),
        tree,
    )


def join_moments(tree: Any) -> Any:
    """After that loop, the single vectors again, which are what a checkpoint holds on every platform."""
    return _map_moments(lambda pieces, _: jnp.concatenate(jax.tree.leaves(pieces)), tree)
