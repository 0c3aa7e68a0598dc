import jax
import numpy as np
import pytest
from scipy import special

from favae_jax.kernels.bernoulli import log_likelihood
from favae_jax.kernels.dispatch import Target, for_target


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_values_and_gradients_equal_the_closed_forms(rng, platform):
    logits, targets = np.float32(rng.normal(0, 9, (3, 2, 48))), np.float32(rng.uniform(size=(2, 48)))
    logits[0, 0, :3] = 0, 200, -200

    @jax.jit
    def with_gradients(*inputs):
        out, pull = jax.vjp(log_likelihood, *inputs)
        return out, *pull(np.ones((3, 2), np.float32))

    with for_target(Target(platform)):
        values, to_logits, to_targets = with_gradients(logits, targets)
    expected = targets * special.log_expit(logits) + (1 - targets) * special.log_expit(-logits)
    np.testing.assert_allclose(values, expected.sum(2), rtol=1e-5)
    np.testing.assert_allclose(to_logits, targets - special.expit(logits), atol=1e-5)
    np.testing.assert_allclose(to_targets, logits.sum(0), atol=1e-4)
