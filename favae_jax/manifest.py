"""The record of a run, `run.json`: its config, data and the state of every member."""

from typing import Any, Literal

import pydantic

from favae_jax.data.scaling import Scaling
from favae_jax.data.targets import Targets
from favae_jax.methods.base import Spec

FORMAT = 1
Status = Literal["pending", "ok", "collapsed", "diverged", "dropped"]


class DataRecord(pydantic.BaseModel):
    """What a model needs to know of its data, and how scores on it were made.

    Attributes:
        baseline: The `reconstruction` of always predicting the mean example.
        reading: What the reader chose, which new data must be read with too.
        targets: For images, what the codes of a supervised method mean.
        estimators: For each score in the results, its estimator, bins, sample count and factors.
        read_as: By the version of the library that last trained on the data, the name that it gives it.
    """

    spec: Spec
    scaling: Scaling
    held_out: int
    baseline: float
    reading: dict[str, Any] = {}
    targets: Targets = Targets()
    estimators: dict[str, dict[str, Any]] = {}
    read_as: dict[str, str] = {}


class MemberRecord(pydantic.BaseModel):
    """A member's settings, and its weights (`row` of `checkpoint`) and results as of `step`."""

    settings: dict[str, Any]
    swept: dict[str, Any]
    status: Status = "pending"
    step: int = 0
    checkpoint: int | None = None
    row: int = 0
    results: dict[str, int | float] = {}

    @property
    def running(self) -> bool:
        """Whether more steps would be spent on it. A collapsed member may yet recover."""
        return self.status not in ("diverged", "dropped")


class Choice(pydantic.BaseModel):
    """The selected member and the rule that chose it."""

    member: int
    rule: str


class Checksums(pydantic.BaseModel):
    """CRC-32s by the number of the save. An .npz file holds its own, and the saves of version 0.4 have none.

    Attributes:
        weights: For each row of a checkpoint, the sum over its arrays.
    """

    weights: dict[int, list[int]] = {}
    curves: dict[int, int] = {}


class Manifest(pydantic.BaseModel):
    """The whole record. A member's number is its place in `members`, which only ever grows.

    Attributes:
        saves: How many checkpoints have been committed; the next one takes this number.
        layouts: How members were spread over devices, so that a resumed command spreads them alike.
        halved: The steps at which weak settings have been dropped.
        inputs: The absolute paths of the config, data and labels, which no command may overwrite.
        code: For each method of the user's own, the digests of its classes and functions.
    """

    format: int = FORMAT
    versions: dict[str, str] = {}
    config: dict[str, Any] = {}
    data: dict[str, DataRecord] = {}
    members: list[MemberRecord] = []
    saves: int = 0
    layouts: dict[str, int] = {}
    halved: list[int] = []
    selected: Choice | None = None
    checksums: Checksums = Checksums()
    inputs: list[str] = []
    code: dict[str, dict[str, str]] = {}
