"""What the methods' updates share: Adam with a traced step size, schedules, and gradients taken in parts."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

FLOOR = 0.1


def adam(first: float = 0.9, second: float = 0.999) -> optax.GradientTransformation:
    """Adam's directions for the given decay rates, with all moments in one buffer."""
    return optax.flatten(optax.scale_by_adam(first, second))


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


def mean_gradient(
    loss: Callable[[Any, Any], tuple[Any, Any]], params: Any, batch: Any, parts: int
) -> tuple[Any, Any]:
    """The gradient and second result of `loss(params, batch)`, both means over the batch, taken in equal parts."""
    gradient = jax.jit(jax.grad(loss, has_aux=True))  # jitted, it is traced once
    if parts == 1:
        return gradient(params, batch)
    batch = jax.tree.map(lambda rows: rows.reshape(parts, -1, *rows.shape[1:]), batch)

    def add(totals: Any, part: Any) -> tuple[Any, None]:
        return jax.tree.map(lambda total, term: total + term / parts, totals, gradient(params, part)), None

    zeros = jax.tree.map(
        jnp.zeros_like, gradient.eval_shape(params, jax.tree.map(lambda rows: rows[0], batch))
    )
    return jax.lax.scan(add, zeros, batch)[0]
