"""The CPU's forms of each convolution against `lax`'s own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from scipy import ndimage

from favae_jax.nn import conv
from tests.conftest import QUICK


def plain(x, kernel, stride):
    padding = [((len(kernel) - stride) // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride,) * 2, padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def orders(function, x, kernel):
    """The value, and the gradients of a penalty on a gradient, as R1 needs."""

    def loss(x, kernel):
        slope = jax.grad(lambda x: jnp.sin(function(x, kernel)).sum())(x)
        return (slope**2).sum()

    both = jax.jit(lambda *given: (function(*given), *jax.grad(loss, (0, 1))(*given)), compiler_options=QUICK)
    return both(x, kernel)


@pytest.mark.parametrize(
    ("shape", "taps", "stride"),
    [
        ((6, 12, 8, 3), 3, 1),  # tiles of 4
        ((1, 3, 5, 9), 3, 1),  # tiles of 1
        ((6, 24, 16, 8), 4, 2),
        ((6, 12, 8, 8), 4, 2),  # tiles of 2
        ((2, 6, 4, 3), 4, 2),  # planes
        ((2, 6, 4, 3), 2, 2),
        ((2, 3, 4, 3), 1, 1),
    ],
)
def test_a_convolution_and_its_second_derivatives(rng, shape, taps, stride):
    x, kernel = np.float32(rng.normal(size=shape)), np.float32(rng.normal(0, 0.1, (taps, taps, shape[3], 5)))
    ours = orders(conv.convolve if stride == 1 else conv.halve, x, kernel)
    for got, expected in zip(ours, orders(lambda *given: plain(*given, stride), x, kernel), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4 * np.abs(expected).max())


def test_resampling_folds_into_the_kernel_under_vmap(rng):
    x, kernels = np.float32(rng.normal(size=(2, 4, 6, 8))), np.float32(rng.normal(size=(2, 3, 3, 8, 8)))

    def both(kernel):
        boxed = conv.boxed(kernel)
        return conv.double(x, boxed[::-1, ::-1].swapaxes(2, 3)), conv.halve(x, boxed / 4)

    for kernel, up, down in zip(
        kernels, *jax.jit(jax.vmap(both), compiler_options=QUICK)(kernels), strict=True
    ):
        np.testing.assert_allclose(up, plain(x.repeat(2, 1).repeat(2, 2), kernel, 1), atol=1e-4)
        blocks = np.asarray(plain(x, kernel, 1)).reshape(2, 2, 2, 3, 2, 8)
        np.testing.assert_allclose(down, blocks.mean((2, 4)), atol=1e-4)


def test_blur_and_its_gradient(rng):
    x, weights = (
        np.float32(rng.normal(size=(2, 2, 4, 5, 3))),
        np.outer([1, 2, 1], [1, 2, 1])[None, ..., None] / 16,
    )
    blurred, pull = jax.vjp(conv.blur, x[0])
    np.testing.assert_allclose(blurred, ndimage.correlate(x[0], weights, mode="constant"), atol=1e-6)
    np.testing.assert_allclose(pull(x[1])[0], ndimage.convolve(x[1], weights, mode="constant"), atol=1e-6)


def test_values_and_gradients_under_a_callers_shard_map(rng):
    x, kernel = np.float32(rng.normal(size=(4, 4, 4, 8))), np.float32(rng.normal(size=(4, 4, 8, 8)))

    def loss(kernel, x):
        return (conv.blur(conv.double(conv.halve(x, kernel), kernel)) ** 2).sum()

    shared = jax.shard_map(
        lambda *given: jax.lax.psum(loss(*given), "i"),
        mesh=Mesh(jax.devices(), "i"),
        in_specs=(P(), P("i")),
        out_specs=P(),
    )
    got, expected = (
        jax.jit(jax.value_and_grad(f), compiler_options=QUICK)(kernel, x) for f in (shared, loss)
    )
    for ours, wanted in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-5 * np.abs(wanted).max())
