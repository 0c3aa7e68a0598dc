"""Dense layers for inputs whose last axis is the channel."""

from collections.abc import Callable

from jaxtyping import Array, Float

from favae_jax.kernels.cpu.fusion import fence


def map_rows(
    layers: Callable[[Float[Array, "N in"]], Float[Array, "N out"]], x: Float[Array, "*batch in"]
) -> Float[Array, "*batch out"]:
    """Apply `layers` to every row of `x` at once, so that each of their products is between two matrices."""
    return fence(layers(x.reshape(-1, x.shape[-1]))).reshape(*x.shape[:-1], -1)
