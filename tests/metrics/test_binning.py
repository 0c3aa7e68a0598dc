import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import metrics_reference as plain
from favae_jax import metrics
from favae_jax.metrics import histogram, sorting


@jax.jit(static_argnums=(1, 2))
def labels(values, bins, binning="uniform"):
    return histogram.binned(values, bins, binning).T


@pytest.mark.parametrize(
    ("values", "bins", "expected"),
    [
        ([0, 1, 2, 3, 4], 4, [0, 1, 2, 3, 3]),
        ([0.1, 0.2, 0.3, 0.4, 0.5, 0.6], 3, [0, 0, 1, 1, 2, 2]),
        ([0.6, 0.5, 0.4, 0.3, 0.2, 0.1], 3, [2, 2, 1, 1, 0, 0]),
        ([0, 1, 2, 3, 1e6], 4, [0, 0, 0, 0, 3]),
        ([2, 2, 2, 2, 2], 4, [0, 0, 0, 0, 0]),
    ],
)
def test_uniform_bins(values, bins, expected):
    assert_array_equal(labels(np.float32(values)[:, None], bins)[:, 0], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bins", [7, 20])
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**32 - 1))
def test_values_on_and_beside_the_edges_get_numpys_bins(dtype, bins, seed):
    random = np.random.default_rng(seed)
    scale = 10.0 ** random.integers(-6, 7, 50)
    low = (scale * random.normal(size=50) * random.choice([0, 1, 100], 50)).astype(dtype)
    high = (low + scale * random.uniform(0.1, 3, 50)).astype(dtype)
    edges = np.stack([np.histogram_bin_edges(pair, bins) for pair in np.stack([low, high], axis=1)], axis=1)
    values = np.vstack([edges, np.nextafter(edges[1:], -np.inf), np.nextafter(edges[1:-1], np.inf)])
    with jax.enable_x64(dtype == np.float64):
        assert_array_equal(labels(values, bins), plain.discretize(values, bins).T - 1)


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 0), (np.float64, 0), (np.float64, 1e9)])
def test_tenths_score_as_in_numpy(dtype, offset):
    random = np.random.default_rng(0)
    codes = (random.integers(21, size=(300, 4)) / 20 + offset).astype(dtype)
    factors = random.integers((3, 2, 5), size=(300, 3))
    assert_allclose(
        metrics.mutual_information(codes, factors), plain.mutual_information(codes, factors), atol=1e-6
    )


def test_quantile_bins_withstand_an_outlier(noisy):
    codes, factors = noisy
    stretched = np.where(codes == codes.max(0), 1e6, codes)
    assert metrics.mig(stretched, factors) < 0.02
    assert metrics.mig(stretched, factors, binning="quantile") == metrics.mig(
        codes, factors, binning="quantile"
    )


def test_quantile_bins_keep_a_rare_value_apart():
    values = np.float32([[0, 1]] * 99 + [[1, 0]])
    binned = np.asarray(labels(values, 20, "quantile"))
    assert np.all(binned[0] != binned[-1])


def test_sort_orders_signs_and_infinities():
    values = np.float32([3, -np.inf, -0.5, 0, np.inf, -2, 1e-30])
    assert_array_equal(jax.jit(sorting.sort)(values), np.sort(values))


@pytest.mark.parametrize("size", [3, 2**30])
def test_sort_by_class_where_one_key_would_overflow(size):
    classes = np.int32([size - 1, 0, size - 1, 0])
    assert_array_equal(sorting.sort_by_class(classes, size, np.int32([3, 2, 1, 0])), [0, 2, 1, 3])
