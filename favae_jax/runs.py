"""Reading a run folder: its results, and its members as models."""

import functools
import os
from typing import Any

import jax
import jax.numpy as jnp
import pandas as pd

from favae_jax import selection
from favae_jax.config import Flat, data_options
from favae_jax.data.dataset import Dataset
from favae_jax.data.sources import read
from favae_jax.engine import checkpoints
from favae_jax.engine.program import Row, start
from favae_jax.errors import UsageError
from favae_jax.folder import Folder, results_table
from favae_jax.grid import data_name, method_of
from favae_jax.manifest import Choice, Manifest
from favae_jax.model import Model

OWN_KEYS = {"data.labels", "data.pattern", "data.factors"}


class Run:
    """A run folder as of its last save.

    Attributes:
        folder: Its files; `folder.path` is where they are.
        manifest: The contents of `run.json`.
        seconds: If `train` returned this run, where that call's time went.
    """

    def __init__(self, folder: Folder, manifest: Manifest, seconds: dict[str, float] | None = None) -> None:
        self.folder, self.manifest, self.seconds = folder, manifest, seconds or {}
        self._wave: tuple[int, Any] | None = None
        self._sample = functools.cache(folder.sample)

    def __repr__(self) -> str:
        return f"Run({str(self.folder.path)!r}, members={len(self.manifest.members)})"

    @property
    def results(self) -> pd.DataFrame:
        """The table in `results.csv`: one row a member."""
        return results_table(self.manifest)

    @property
    def curves(self) -> pd.DataFrame:
        """Learning curves: one row for each member and logged step."""
        tables = []
        for save in range(self.manifest.saves):
            with self.folder.curves(save).open() as file:
                tables.append(pd.read_csv(file))
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["member", "step"])

    @functools.cached_property
    def selected(self) -> Choice | None:
        """The member chosen without labels, and the rule; None if no member is `ok`."""
        if self.manifest.selected is not None:
            return self.manifest.selected
        selection.add_udr(self.manifest, self.folder)  # the run was stopped before it chose
        return selection.choose(self.manifest, self.manifest.config["selection.tolerance"])

    def read(
        self, source: str | os.PathLike[str] | None = None, member: int = 0, overrides: Flat | None = None
    ) -> Dataset:
        """A file or folder, read as a member's training data was; by default that data itself.

        Labels, file-name patterns and the choice of factors belong to the training data, so they apply to it alone.
        `overrides` sets `data.` keys.
        """
        record = self.manifest.members[member]
        values = self.manifest.config | record.swept | self.manifest.data[data_name(record.settings)].reading
        values = {key: value for key, value in values.items() if key.startswith("data.")}
        if source is not None:
            values = {key: values[key] for key in values.keys() - OWN_KEYS} | {"data.source": source}
        options = data_options(values | (overrides or {}))
        if options.source is None:
            raise UsageError("the run's data came from Python, so it must be given again")
        return read(options.source, options)

    def member(self, number: int | None = None) -> Model:
        """A member's model; by default the selected one."""
        members = self.manifest.members
        if number is None:
            if self.selected is None:
                found = ", ".join(sorted({member.status for member in members}))
                raise UsageError(f"no member is selected, since all are {found}; name one to use it anyway")
            number = self.selected.member
        if not 0 <= number < len(members):
            raise UsageError(f"there is no member {number}; the run has members 0 to {len(members) - 1}")
        record = members[number]
        if record.checkpoint is None:
            raise UsageError(f"member {number} has not been saved yet; repeat the training command")
        if record.status == "diverged":
            raise UsageError(f"member {number} diverged at step {record.step}, so it has no usable weights")

        name = data_name(record.settings)
        data = self.manifest.data[name]
        method = method_of(record.settings)
        if self._wave is None or self._wave[0] != record.checkpoint:
            like = jax.eval_shape(lambda: start(Row(method, jnp.uint32(0), jnp.bool_(True)), data.spec))
            self._wave = (
                record.checkpoint,
                checkpoints.load(self.folder.checkpoint(record.checkpoint), like).state,
            )
        state = jax.device_put(jax.tree.map(lambda rows: rows[record.row, ...].copy(), self._wave[1]))
        return Model(number, method, state, data, functools.partial(self._sample, name))


def load(folder: str | os.PathLike[str]) -> Run:
    """Open a run folder, finished or not."""
    opened = Folder(folder)
    manifest = opened.manifest()
    if manifest is None:
        raise UsageError(f"there is no run in {opened.path}")
    return Run(opened, manifest)
