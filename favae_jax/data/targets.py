"""Factors as the values from 0 to 1 that a supervised code should take."""

import contextlib
import dataclasses
import warnings
from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from favae_jax.data.dataset import Dataset
from favae_jax.metrics.errors import ScoreWarning, UndefinedScoreError
from favae_jax.metrics.factors import named_factors


def labels_of(data: Dataset) -> tuple[Int[np.ndarray, "N K"], tuple[str, ...]]:
    """The class indices and names of the factors that vary, as the metrics count them."""
    with (
        contextlib.suppress(UndefinedScoreError),
        warnings.catch_warnings(action="ignore", category=ScoreWarning),
    ):
        factors, names = named_factors(data.factors, np.empty((len(data), 0)), names=data.factor_names)
        return np.asarray(factors.classes).T, names
    return np.empty((len(data), 0), np.int32), ()


@dataclasses.dataclass(frozen=True)
class Targets:
    """The factors that vary in the training rows, and the mean value of each of their classes there."""

    names: tuple[str, ...] = ()
    values: tuple[tuple[float, ...], ...] = ()

    @classmethod
    def fit(cls, train: Dataset) -> Self:
        """From the training rows."""
        labels, names = labels_of(train)
        means = (
            np.bincount(classes, _column(train, name)) / np.bincount(classes)
            for classes, name in zip(labels.T, names, strict=True)
        )
        return cls(names, tuple(tuple(mean.tolist()) for mean in means))

    @property
    def sizes(self) -> tuple[int, ...]:
        """Each factor's number of classes."""
        return tuple(map(len, self.values))

    def of(self, data: Dataset, names: Sequence[str]) -> Float[np.ndarray, "N K"] | None:
        """Those factors of any rows, from 0 at the first class to 1 at the last; None if the rows lack one."""
        if not names or not set(names) <= set(data.factor_names) & set(self.names):
            return None
        values = {name: self.values[self.names.index(name)] for name in names}
        columns = [
            np.interp(_column(data, name), own, np.linspace(0, 1, len(own))) for name, own in values.items()
        ]
        return np.stack(columns, 1, dtype=np.float32)


def _column(data: Dataset, name: str) -> Float[np.ndarray, " N"]:
    assert data.factors is not None
    return data.factors[:, data.factor_names.index(name)].astype(np.float64)
