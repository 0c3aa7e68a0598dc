import jax
import numpy as np
import pytest

from favae_jax.kernels.cpu.fusion import fence
from favae_jax.kernels.dispatch import Kernel, Target, for_target, recording_kernels

FORMS = {"plain": jax.lax.sin, "cpu": lambda x: fence(jax.lax.cos(x)), "gpu": jax.lax.tanh}
kernel = Kernel("toy", FORMS, {"cpu": "cpu", "gpu": "gpu"})
X = np.float32(0.5)


@pytest.mark.parametrize(("platform", "operation"), [("cpu", "cosine"), ("cuda", "tanh"), ("tpu", "sine")])
def test_without_a_target_the_form_is_chosen_at_lowering(platform, operation):
    text = jax.export.export(jax.jit(kernel.__call__), platforms=[platform])(X).mlir_module()
    assert [name for name in ("sine", "cosine", "tanh") if f"stablehlo.{name}" in text] == [operation]
    assert ("optimization_barrier" in text) == (platform == "cpu")


def test_a_jitted_function_is_traced_again_for_each_target():
    jitted = jax.jit(lambda x: kernel(x))
    targets = [None, Target("gpu"), Target("tpu"), Target("gpu", (("toy", "plain"),))]
    for target, expected in zip(targets, [np.cos, np.tanh, np.sin, np.sin], strict=True):
        with for_target(target):
            assert jitted(X) == pytest.approx(expected(X))


def test_a_kernel_is_recorded_even_inside_a_function_that_was_traced_before():
    kernel = Kernel("negate", {"plain": lambda x: -x}, {})
    inner = jax.jit(lambda x: kernel(x))
    inner(1.0)
    for _ in range(2):
        with recording_kernels() as used:
            jax.eval_shape(inner, 1.0)
        assert used == {"negate": kernel}
