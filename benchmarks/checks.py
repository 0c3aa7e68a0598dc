"""Whether this device gives the right answers. Each check raises if it does not."""

import tempfile
from collections.abc import Sequence

import jax
import numpy as np

import favae_jax as fv
from benchmarks import metrics_reference as plain
from benchmarks.metrics import make_data
from benchmarks.timing import Rows


def _counts() -> float:
    """A histogram cell that is counted in TF32 or bfloat16 goes wrong long before 300,000."""
    codes, factors = make_data(300_000)
    codes[:, 0] = np.arange(len(codes)) < 5
    error = np.abs(
        fv.metrics.mutual_information(codes, factors) - plain.mutual_information(codes, factors)
    ).max()
    return float(error)


def _sampled() -> float:
    codes, factors = make_data(2000)
    spread = np.full_like(codes, -3)
    ours = fv.metrics.mig_sampled(codes, spread, factors, jax.random.key(0))
    return float(abs(ours - plain.mig_sampled_torch(codes, spread, factors)))


def _training() -> tuple[float, float]:
    """How far a resumed grid is from one that was not stopped, and its share of unexplained variance."""
    config = {"grid.seed": [0, 1, 2, 3], "method.capacity_steps": 400, "method.decay_steps": 0}
    with tempfile.TemporaryDirectory() as whole, tempfile.TemporaryDirectory() as halves:
        one, _, other = (
            fv.train("wavy-100", overrides=config | {"train.steps": steps}, out=out, quiet=True)
            for steps, out in ((600, whole), (300, halves), (600, halves))
        )
        errors, baseline = one.results.reconstruction, one.member(0).data.baseline
        return float((errors - other.results.reconstruction).abs().max()), float(errors.max() / baseline)


def answers(rounds: int, names: Sequence[str]) -> Rows:
    """The PyTorch comparisons check each network's loss as well."""
    resumed, unexplained = _training()
    for name, found, limit in (
        ("Mutual information of 300,000 rows, against scikit-learn", _counts(), 1e-5),
        ("`mig_sampled`, against PyTorch's estimate", _sampled(), 0.02),
        ("Reconstruction of a resumed grid, against an unbroken one", resumed, 0.0),
        ("Unexplained variance of `wavy-100` after 600 steps", unexplained, 0.25),
    ):
        assert found <= limit, f"{name}: {found} is above {limit}"
        yield name, {"Found": found, "Limit": limit}
