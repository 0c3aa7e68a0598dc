import jax
import numpy as np
import pytest

import favae_jax as fv
from favae_jax.kernels import counts
from favae_jax.kernels.dispatch import Target, for_target


def by_hand(classes, labels, sizes, bins):
    table = np.zeros((sum(sizes), len(labels), bins), int)
    for first, row in zip(np.cumsum([0, *sizes]), classes.astype(int), strict=False):
        for latent, binned in enumerate(labels):
            np.add.at(table[:, latent], (first + row, binned), 1)
    return table


@pytest.mark.parametrize("form", counts.count_pairs.forms)
@pytest.mark.parametrize(
    ("samples", "sizes", "bins"),
    [
        (1, (2,), 2),
        (1003, (3, 1, 5), 4),
        (700, (256, 2), 255),
        (140_001, (2,), 250),
    ],  # the last takes 2 blocks
)
def test_every_form_counts_exactly(form, samples, sizes, bins, rng):
    classes = np.uint8([rng.integers(size, size=samples) for size in sizes])
    labels = np.uint8([rng.integers(bins, size=samples), np.full(samples, bins - 1)])
    with for_target(Target("gpu", (("counts", form),))):
        found = jax.jit(lambda *arrays: counts.count_pairs(*arrays, sizes=sizes, bins=bins))(classes, labels)
    assert found.dtype == np.int32
    np.testing.assert_array_equal(found, by_hand(classes, labels, sizes, bins))


def test_the_mig_of_several_members_is_the_same_by_product(rng):
    factors = np.indices((6, 10, 9)).reshape(3, -1).T
    codes = np.float32(factors + rng.normal(size=(3, *factors.shape)))
    with for_target(Target("tpu")):
        by_product = fv.metrics.mig(codes, factors)
    np.testing.assert_allclose(by_product, fv.metrics.mig(codes, factors), rtol=1e-5)
