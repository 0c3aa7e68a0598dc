"""What the methods' updates share: Adam with a traced step size, and schedules."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

FLOOR = 0.1


def descend(
    optimiser: optax.GradientTransformation, rate: Any, params: Any, grads: Any, moments: optax.OptState
) -> tuple[Any, optax.OptState]:
    """The weights and moments after one step of size `rate`."""
    updates, moments = optimiser.update(grads, moments)
    return jax.tree.map(lambda weight, update: weight - rate * update, params, updates), moments


def progress(step: Any, steps: Any) -> Float[Array, ""]:
    """How much of a schedule of `steps` steps is covered, from 0 to 1."""
    return jnp.where(step >= steps, 1, step / jnp.maximum(steps, 1))


def cosine(step: Any, steps: Any) -> Float[Array, ""]:
    """A factor that falls from 1 to a tenth over `steps` steps; with 0 steps it stays 1."""
    return jnp.where(steps == 0, 1, FLOOR + (1 - FLOOR) * (1 + jnp.cos(jnp.pi * progress(step, steps))) / 2)
