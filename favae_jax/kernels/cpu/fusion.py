"""Ways to stop XLA:CPU from fusing loops that it would then fail to vectorise. On other platforms they do nothing."""

from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

from favae_jax.kernels.dispatch import current_target

# A primitive of its own costs less to trace than a `lax.platform_dependent` for each of the hundreds of fences.
_fence_p = Primitive("fence")
_fence_p.def_impl(lambda x: x)
_fence_p.def_abstract_eval(lambda x: x)
mlir.register_lowering(_fence_p, lambda _, x: [x])
mlir.register_lowering(_fence_p, mlir.lower_fun(lax.optimization_barrier, multiple_results=False), "cpu")
ad.deflinear(_fence_p, lambda cotangent: [_fence_p.bind(cotangent)])
batching.defvectorized(_fence_p)


def fence(x: Array) -> Array:
    """The identity; on a CPU it also ends a fused loop.

    XLA:CPU otherwise folds the reshape before a matrix product into the loop that feeds it, and the index
    arithmetic stops that loop from vectorising. With JAX 0.10 it takes a compiler option, which the engine sets.
    """
    target = current_target()
    return _fence_p.bind(x) if target is None or target.platform == "cpu" else x


def stored(x: Array) -> Array:
    """`x`, laid out in a CPU's memory in the order of its axes. A fence alone would pass a transposed layout on."""
    return fence(x.reshape(-1, x.shape[-1])).reshape(x.shape)
