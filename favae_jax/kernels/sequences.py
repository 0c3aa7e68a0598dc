"""The sequence layers' layout: (channel, time, batch). Channels are few, so time x batch is the contiguous axis."""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from favae_jax.kernels.cpu.fusion import fence, stored
from favae_jax.kernels.dispatch import Kernel

#: True on real steps; None if there is no padding.
Mask = Bool[Array, "T B"] | None


def batch_last(x: Float[Array, "B T C"]) -> Float[Array, "C T B"]:
    """`x.T`, moved in memory once."""
    return stored(x.T)


def _sum_of_padded(parts: Sequence[Float[Array, "_ *rest"]]) -> Float[Array, "C *rest"]:
    """A GPU fuses this with its neighbours. A concatenation may first store each part, and where JAX 0.10 fuses one
    with a small reduction, it fails to compile."""
    *starts, total = itertools.accumulate(map(len, parts), initial=0)
    padded = (
        jnp.pad(part, [(start, total - start - len(part))] + [(0, 0)] * (part.ndim - 1))
        for start, part in zip(starts, parts, strict=True)
    )
    return functools.reduce(jnp.add, padded)


#: A list of arrays, joined along their channels.
concatenate = Kernel("concatenate", {"plain": jnp.concatenate, "padded": _sum_of_padded}, {"gpu": "padded"})


def per_channel(values: Float[Array, " C"]) -> Float[Array, "C 1 1"]:
    """Line a vector up with the channel axis."""
    return values[:, None, None]


def masked(x: Float[Array, "C T B"], mask: Mask) -> Float[Array, "C T B"]:
    """Zero the padding, which the next convolution then treats as the sequence's end."""
    return x if mask is None else jnp.where(mask, x, 0)


def count(x: Float[Array, "C T B"], mask: Mask) -> Array | int:
    """How many values of each channel are real."""
    return x[0].size if mask is None else mask.sum()


def delayed(x: Float[Array, "C T B"]) -> Float[Array, "C T B"]:
    """Each step's predecessor; zeros at the first."""
    return jnp.concatenate([jnp.zeros_like(x[:, :1]), fence(x[:, :-1])], axis=1)


def outer_sum(grad: Float[Array, "O *rest"], x: Float[Array, "C *rest"]) -> Float[Array, "O C"]:
    """The sum of grad[o, ...] * x[c, ...] over all but the channels, in at least float32."""
    mesh = jax.sharding.get_abstract_mesh()
    if all(mesh.shape[axis] == 1 for axis in mesh.auto_axes):
        # With two summed axes XLA would transpose an operand first. A sharded batch axis cannot be merged.
        grad, x = grad.reshape(len(grad), -1), x.reshape(len(x), -1)
    rest = tuple(range(1, x.ndim))
    return jnp.tensordot(
        grad, x, (rest, rest), preferred_element_type=jnp.promote_types(x.dtype, jnp.float32)
    )
