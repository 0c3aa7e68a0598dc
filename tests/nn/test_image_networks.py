"""What every image method's encoder and decoder must allow, with each kernel's form left to be chosen at lowering."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from favae_jax.methods import METHODS, Spec
from tests.conftest import QUICK

IMAGES, CLIPS = Spec((8, 8, 1), 1, rows=8), Spec((4, 8, 8, 1), 1, bounded=True, rows=8)
CASES = {
    "beta-vae": (IMAGES, {"latents": (2,), "widths": (2, 2, 2, 2)}),
    "info-stylegan": (IMAGES, {"latents": 2, "width": 2, "noise": 2, "mapping": (2,)}),
    "infogan-cr": (IMAGES, {"latents": 2, "widths": (2, 2, 2, 2)}),
    "mix": (IMAGES, {"latents": 2, "partitions": 2, "width": 1}),
    "video-favae": (CLIPS, {"latents": (2,), "widths": (2, 2), "frame_width": 2, "frame_features": 2}),
}


def round_trip(name):
    """From codes to an example and back, and weights for it."""
    spec, fields = CASES[name]
    method, rng = METHODS[name](precision="float32", **fields).resolve(spec, 10), np.random.default_rng(0)
    like = jax.eval_shape(lambda: method.init(jax.random.key(0), spec))
    state = jax.tree.map(lambda leaf: rng.uniform(0.02, 0.3, leaf.shape).astype(leaf.dtype), like)
    return (lambda state, codes: method.encode(state, method.decode(state, codes)).mean), state


@pytest.mark.parametrize("name", CASES)
def test_forward_mode_agrees_with_reverse_mode(name):
    function, state = round_trip(name)

    def scalar(state, codes):
        return jnp.sin(function(state, codes[None])).sum()

    def derivatives(state, codes):
        return [each(scalar, 1)(state, codes) for each in (jax.jacfwd, jax.grad)]

    codes = np.float32([0.3, 0.6])
    forward, reverse = jax.jit(derivatives, compiler_options=QUICK)(state, codes)
    assert np.abs(reverse).max() > 0
    np.testing.assert_allclose(forward, reverse, atol=1e-2 * np.abs(reverse).max())
    # tests/kernels checks the values of second derivatives, which take long to compile.
    assert jax.eval_shape(jax.hessian(scalar, 1), state, codes).shape == (2, 2)


@pytest.mark.parametrize("name", ["beta-vae", "info-stylegan"])
def test_an_export_holds_plain_convolutions_for_accelerators(name):
    function, state = round_trip(name)
    codes = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), 2), np.float32)
    jitted = jax.jit(lambda codes: function(state, codes))
    for platform in ("cuda", "tpu"):
        text = jax.export.export(jitted, platforms=[platform])(codes).mlir_module()
        assert text.count("stablehlo.convolution") >= 4 and "optimization_barrier" not in text
