"""Hand-written gradients that, unlike `jax.custom_vjp`, leave forward-mode differentiation working."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

#: From the saved arrays and the outputs' cotangents, to the inputs' cotangents.
Pullback = Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]]

# The linear map from the inputs' tangents to the outputs', known by its transpose, the pullback. Its operands are the
# saved arrays, the outputs (for their types) and the tangents; `sizes` counts the first two.
_tangents_p = Primitive("tangents")
_tangents_p.multiple_results = True


def _split(operands: Sequence[Any], sizes: tuple[int, int]) -> tuple[list[Any], list[Any], list[Any]]:
    saved, outputs = sizes
    return list(operands[:saved]), list(operands[saved : saved + outputs]), list(operands[saved + outputs :])


def _push_forward(*operands: Array, pullback: Pullback, sizes: tuple[int, int]) -> list[Array]:
    saved, outputs, tangents = _split(operands, sizes)
    _, transposed = jax.vjp(lambda cotangents: list(pullback(saved, cotangents)), outputs)
    return transposed(tangents)[0]


def _transpose(
    cotangents: Sequence[Any], *operands: Any, pullback: Pullback, sizes: tuple[int, int]
) -> list[Any]:
    saved, outputs, tangents = _split(operands, sizes)
    grads = pullback(saved, [ad.instantiate_zeros(cotangent) for cotangent in cotangents])
    wanted = (
        grad if ad.is_undefined_primal(tangent) else None
        for grad, tangent in zip(grads, tangents, strict=True)
    )
    return [None] * (len(saved) + len(outputs)) + list(wanted)


def _jvp(operands: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
    tangents = [ad.instantiate_zeros(tangent) for tangent in tangents]
    return jax.jvp(functools.partial(_push_forward, **params), list(operands), tangents)


def _batch(
    operands: Sequence[Array], axes: Sequence[int | None], *, pullback: Pullback, sizes: tuple[int, int]
) -> tuple[list[Array], list[int]]:
    size = next(operand.shape[axis] for operand, axis in zip(operands, axes, strict=True) if axis is not None)
    saved = sizes[0]
    mapped = [
        batching.bdim_at_front(*pair, size) for pair in zip(operands[saved:], axes[saved:], strict=True)
    ]
    over_batch = jax.vmap(pullback, (list(axes[:saved]), 0))
    return _tangents_p.bind(*operands[:saved], *mapped, pullback=over_batch, sizes=sizes), [0] * sizes[1]


_tangents_p.def_impl(_push_forward)
_tangents_p.def_abstract_eval(lambda *types, pullback, sizes: _split(types, sizes)[1])
mlir.register_lowering(_tangents_p, mlir.lower_fun(_push_forward))
ad.primitive_transposes[_tangents_p] = _transpose
ad.primitive_jvps[_tangents_p] = _jvp
batching.primitive_batchers[_tangents_p] = _batch


def with_gradient(
    function: Callable[..., Any], forward: Callable[..., tuple[Any, Any]], backward: Callable[[Any, Any], Any]
) -> Callable[..., Any]:
    """`function` of arrays, differentiated by the rules that `jax.custom_vjp(function).defvjp` would take.

    Forward mode transposes `backward`, which must therefore be differentiable. Outputs must be floats. An input that
    is not, such as a mask, has None for its gradient.
    """

    def jvp(inputs: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        result, residuals = forward(*inputs)
        (outputs, result_tree), (saved, saved_tree) = jax.tree.flatten(result), jax.tree.flatten(residuals)

        def pullback(saved: Sequence[Array], cotangents: Sequence[Array]) -> list[Array]:
            return jax.tree.leaves(
                backward(jax.tree.unflatten(saved_tree, saved), jax.tree.unflatten(result_tree, cotangents))
            )

        floats = [tangent for tangent in jax.tree.leaves(tangents) if tangent.dtype != jax.float0]
        pushed = _tangents_p.bind(
            *saved, *outputs, *floats, pullback=pullback, sizes=(len(saved), len(outputs))
        )
        return result, jax.tree.unflatten(result_tree, pushed)

    differentiable = jax.custom_jvp(function)
    differentiable.defjvp(jvp)
    return differentiable


def linear(
    function: Callable[[Array], Array], transpose: Callable[[Array], Array]
) -> Callable[[Array], Array]:
    """A linear `function` whose derivatives of every order are made of itself and its given `transpose`."""
    return with_gradient(
        function,
        lambda x: (linear(function, transpose)(x), None),
        lambda _, grad: (linear(transpose, function)(grad),),
    )


def varying_like(weights: Array, x: Array) -> Array:
    """Under a caller's `shard_map`, a hand-written gradient needs weights that vary over the same axes as `x`."""
    return weights + jnp.zeros_like(x, weights.dtype, shape=())
