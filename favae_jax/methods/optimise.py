"""Adam with a traced step size."""

from typing import Any

import jax
import optax


def adam(first: float = 0.9, second: float = 0.999) -> optax.GradientTransformation:
    """Adam's directions for the given decay rates, with all moments in one buffer."""
    return optax.flatten(optax.scale_by_adam(first, second))


def descend(
    optimiser: optax.GradientTransformation, rate: Any, params: Any, grads: Any, moments: optax.OptState
) -> tuple[Any, optax.OptState]:
    """The weights and moments after one step of size `rate`."""
    updates, moments = optimiser.update(grads, moments)
    return jax.tree.map(lambda weight, update: weight - rate * update, params, updates), moments
