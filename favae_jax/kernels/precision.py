"""The type that a platform stores activations in."""

import jax.numpy as jnp

from favae_jax.kernels.dispatch import target_platform


def compute_type(precision: str) -> jnp.dtype:
    """The type that `method.precision` names; `auto` is bfloat16 on an accelerator and float32 on a CPU."""
    if precision == "auto":
        precision = "float32" if target_platform() == "cpu" else "bfloat16"
    return jnp.dtype(precision)
