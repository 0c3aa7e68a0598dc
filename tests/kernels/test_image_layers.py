"""The forms of what lies between two convolutions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from favae_jax.kernels.bias_relu import bias_relu
from favae_jax.kernels.dispatch import Target, for_target
from favae_jax.kernels.instance_norm import adaptive_instance_norm
from favae_jax.kernels.resample import blur
from tests.conftest import QUICK

PLATFORMS = ["cpu", "gpu"]


def run(platform, function, *arrays):
    with for_target(Target(platform)):
        return jax.jit(function, compiler_options=QUICK)(*arrays)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_blur_and_its_gradient(rng, platform):
    x, grad = np.float32(rng.normal(size=(2, 2, 4, 5, 3)))
    weights = np.outer([1, 2, 1], [1, 2, 1])[None, ..., None] / 16
    blurred, pulled = run(platform, lambda x, grad: (blur(x), *jax.vjp(blur, x)[1](grad)), x, grad)
    np.testing.assert_allclose(blurred, ndimage.correlate(x, weights, mode="constant"), atol=1e-6)
    np.testing.assert_allclose(pulled, ndimage.convolve(grad, weights, mode="constant"), atol=1e-6)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_instance_norm_of_a_nearly_constant_image(rng, platform):
    x = np.float32(1 + rng.normal(0, 1e-3, (1, 4, 4, 3)))
    scale, shift = np.float32(rng.uniform(1, 2, (2, 2, 3)))
    out = np.asarray(run(platform, adaptive_instance_norm, x, scale, shift))
    np.testing.assert_allclose(out.mean((1, 2)), shift, atol=1e-3)
    np.testing.assert_allclose(
        out.std((1, 2)), scale / np.sqrt(1 + 1e-8 / np.float64(x).var((1, 2))), rtol=1e-3
    )


@pytest.mark.parametrize(
    ("function", "shapes", "axes"),
    [
        (adaptive_instance_norm, [(2, 4, 5, 3), (2, 3), (2, 3)], (0, 0, 0)),
        (bias_relu, [(2, 4, 5, 3), (3,)], (0, 0)),
        (bias_relu, [(2, 4, 5, 3), (3,)], (0, None)),
        (bias_relu, [(2, 4, 5, 3), (3,)], (None, 0)),
    ],
)
def test_an_accelerators_form_has_the_plain_derivatives(rng, function, shapes, axes):
    def derivatives(*arrays):
        gradient = jax.grad(lambda arrays: jnp.sin(function(*arrays)).sum())
        return function(*arrays), jax.jvp(gradient, (arrays,), (jax.tree.map(jnp.cos, arrays),))

    arrays = [
        np.float32(rng.normal(size=(3,) * (axis == 0) + shape))
        for shape, axis in zip(shapes, axes, strict=True)
    ]
    expected, got = (run(platform, jax.vmap(derivatives, axes), *arrays) for platform in PLATFORMS)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), got, expected)
