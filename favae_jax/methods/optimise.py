"""What the methods' updates share: Adam with a traced step size, and schedules."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from favae_jax.nn.ops import fence

FLOOR = 0.1


def adam(first: float = 0.9, second: float = 0.999) -> optax.GradientTransformation:
    """Adam's directions for the given decay rates, with all moments in one buffer."""
    return optax.flatten(optax.scale_by_adam(first, second))


def wide_adam(
    first: float = 0.9, second: float = 0.999, epsilon: float = 1e-8
) -> optax.GradientTransformation:
    """`optax.scale_by_adam` for a few large matrices: no copy into one buffer, and one division a weight, not three."""

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        count = optax.safe_increment(state.count)
        mu = optax.tree.update_moment(grads, state.mu, first, 1)
        nu = optax.tree.update_moment(grads, state.nu, second, 2)
        gains = [fence(1 / (1 - jnp.float32(decay) ** count)) for decay in (first, second)]
        updates = jax.tree.map(lambda m, v: gains[0] * m / (jnp.sqrt(gains[1] * v) + epsilon), mu, nu)
        return updates, optax.ScaleByAdamState(count, mu, nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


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
