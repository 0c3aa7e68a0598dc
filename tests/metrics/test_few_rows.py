"""Noise earns no score because the rows are few."""

import numpy as np
import pytest
from pytest import approx

from benchmarks import metrics_reference as plain
from favae_jax import metrics
from favae_jax.metrics.factors import named_factors


def sizes(column):
    return named_factors(column, np.empty((len(column), 0)))[0].sizes


def test_a_continuous_factor_is_binned_however_few_the_rows(rng):
    values, noise = rng.random((90, 2)), rng.random((90, 5))
    perfect = np.hstack([values, noise[:, :3]])
    bins = np.stack([np.digitize(v, np.histogram(v, 20)[1][:-1]) for v in values.T], 1)
    assert metrics.mig(perfect, values) == approx(plain.mig(perfect, bins), abs=1e-5)
    modularity, explicitness, _ = metrics.score([noise, perfect], values, "infomec")
    assert explicitness.value == approx([0, 1], abs=0.08)
    assert modularity.value is None and "10 rows for each class" in modularity.note


@pytest.mark.parametrize(
    ("rows", "distinct", "classes"),
    [(10, 5, 5), (10, 10, 5), (60, 20, 20), (90, 23, 20), (200, 50, 50), (200, 87, 20), (900, 101, 20)],
)
def test_the_share_of_distinct_floats_decides(rows, distinct, classes):
    column = np.arange(rows) % distinct / 8
    assert sizes(column) == sizes(column.astype(str)) == (classes,)


def test_scores_that_noise_would_earn_are_undefined(rng):
    factors = np.stack([np.arange(24) % 12, np.arange(24) // 2], 1)
    names = ["mig_sup", "modularity", "irs", "factor_vae", "beta_vae", "infomec", "total_correlation"]
    scores = metrics.score(rng.normal(size=(24, 13)), factors, names)
    assert [score.value for score in scores] == [None] * 9
    assert all("rows" in score.note or "samples" in score.note for score in scores)


def test_nearly_a_class_for_each_row_is_no_factor(rng):
    [score] = metrics.score(rng.normal(size=(90, 5)), np.arange(90) % 80, ["mig"])
    assert score.value is None and "fewer than 2 rows a class" in score.note


def test_speakers_are_never_binned_or_left_out(rng):
    speakers = np.arange(200) % 150
    assert metrics.equal_error_rate(rng.normal(size=(150, 8))[speakers], speakers / 2) == approx(0, abs=1e-3)


def test_numbers_given_as_text_order_as_numbers():
    labels = np.tile(np.arange(-2, 13), 5)
    assert metrics.sap(np.stack([labels, 0 * labels], 1), labels.astype(str)) == approx(1)
    assert sizes(np.array(["7", "007", "8"] * 2)) == (3,)
