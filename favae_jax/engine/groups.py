"""Members of equal structure, which share one compilation and train in waves."""

import bisect
import collections
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from favae_jax.config import TrainConfig
from favae_jax.data.split import Split
from favae_jax.data.targets import labels_of
from favae_jax.engine import hosts
from favae_jax.engine import layout as layouts
from favae_jax.engine.layout import Layout, peak_bytes, place, size_of
from favae_jax.engine.platforms import Hardware
from favae_jax.engine.program import Program, Row, Shapes, compile_program, enter_rows, start, take
from favae_jax.engine.scoring import Sample, as_sample
from favae_jax.errors import UsageError
from favae_jax.grid import Grid, Member, data_name
from favae_jax.kernels.dispatch import for_target
from favae_jax.methods.base import Batch, Clock, Method, Spec

# Data that needs more of a device's memory than this is streamed.
RESIDENT_SHARE = 0.25


def _column(*values: Any) -> np.ndarray:
    """One field of every member, in 32 bits even if the caller has enabled 64."""
    column = np.array(values)
    return column.astype({"f": np.float32, "i": np.int32}.get(column.dtype.kind, column.dtype))


@dataclasses.dataclass
class Group:
    """Members, by number, that have the same static fields, data, batch size and length of training."""

    members: dict[int, Member]
    split: Split
    spec: Spec
    config: TrainConfig
    hardware: Hardware = dataclasses.field(default_factory=Hardware.present)

    @property
    def method(self) -> Method:
        """Any member's method, for what they all share."""
        return next(iter(self.members.values())).method

    @property
    def first_step(self) -> int:
        """The step that training begins at; negative if there is a pilot."""
        return self.method.stages()[0].start

    def stage_at(self, step: int) -> int:
        """The number of the stage that a step belongs to."""
        return bisect.bisect_right([stage.start for stage in self.method.stages()], step) - 1

    @property
    def _data_bytes(self) -> int:
        return math.prod(self.split.train.x.shape) * (1 if self.split.train.pixels else 4)

    @functools.cached_property
    def streamed(self) -> bool:
        """Whether the examples stay on the host. CPU devices share one copy, so the whole memory counts there."""
        if self.config.stream != "auto":
            return self.config.stream
        return bool(
            hosts.exchange(
                self._data_bytes > RESIDENT_SHARE * layouts.device_memory() * self.hardware.sharing
            ).max()
        )

    def batch(self, rows: int | None = None) -> Batch:
        """The training data as the devices hold it, but on the host; of the examples, only the first `rows`."""
        train = self.split.train
        x = self.split.scaling.stored(train if rows is None else train.rows(slice(rows)))
        parts: tuple[Any, ...] = x, train.mask, None, labels_of(train)[0] if self.method.supervised else None
        return Batch(*parts)

    def rows(self, numbers: Sequence[int], layout: Layout) -> Row:
        """A wave's members, stacked. Spare rows repeat the first member."""
        members = [self.members[numbers[0]]] * layout.size
        for row, number in zip(layout.rows(len(numbers)), numbers, strict=True):
            members[row] = self.members[number]
        method = jax.tree.map(_column, *(member.method for member in members))
        seeds = np.array([member.settings["seed"] for member in members], np.uint32)
        live = np.isin(np.arange(layout.size), layout.rows(len(numbers)))
        return Row(*place((method, seeds, live), layout.by_member))

    def wave_size(self, members: int) -> int:
        """How many of `members` to train at once."""
        shared = (0 if self.streamed else self._data_bytes) + size_of(self.split.sample.x)
        return layouts.wave_size(
            self.config, members, functools.cache(self._member_bytes), shared // self.hardware.sharing
        )

    def _member_bytes(self) -> int:
        def first_state() -> Any:
            return start(Row(self.method, jnp.uint32(0), jnp.bool_(True)), self.spec).state

        # The state exists three times while a wave is repacked: old, restored and merged.
        with for_target(self.hardware.target):
            state = jax.eval_shape(first_state)
        if layouts.mapping_for(self.config) == "loop":
            return 3 * size_of(state)

        def working_bytes(stage: int, batch_size: int) -> int:
            def step(state: Any, data: Batch) -> Any:
                clock = Clock(jnp.int32(0), stage)
                batch = take(data, self.method.draw(jnp.zeros(batch_size, jnp.uint32), self.spec.rows, clock))
                return self.method.step(state, batch, jax.random.key(0), clock)

            with for_target(self.hardware.target):
                return peak_bytes(jax.make_jaxpr(step)(state, self.batch(1)).jaxpr)

        stages = enumerate(self.method.stages())
        working = max(
            working_bytes(i, stage.batch_size or self.config.batch_size)
            for i, stage in stages
            if stage.start < self.config.steps
        )
        return 3 * size_of(state) + working // self.config.data_parallel

    def prepare(self, layout: Layout) -> tuple[Program, Batch, Sample]:
        """The compiled programs, and the data on the devices."""
        split = self.split
        data = self.batch(enter_rows(self.spec) if self.streamed else None)
        arrays = data, as_sample(split.sample, split.scaling, split.held_out)
        data, sample = place(self.hardware.shareable(arrays), layout.replicated)
        shapes = Shapes.of((self.rows(list(self.members)[:1], layout), data, sample))
        return compile_program(layout, self.spec, self.config.batch_size, shapes, self.streamed), data, sample


def form_groups(grid: Grid, members: Sequence[Member]) -> list[Group]:
    """Group `members`, which are the grid's in the order of their numbers."""
    found: dict[Any, dict[int, Member]] = collections.defaultdict(dict)
    for number, member in enumerate(members):
        sizes = member.settings["train.steps"], member.settings["train.batch_size"]
        found[jax.tree.structure(member.method), data_name(member.settings), *sizes][number] = member
    groups = [
        Group(
            own,
            grid.splits[name],
            grid.specs[name],
            grid.config.train.model_copy(update={"steps": steps, "batch_size": batch}),
        )
        for (_, name, steps, batch), own in found.items()
    ]
    for group in groups:
        if group.method.supervised and not group.spec.factor_names:
            raise UsageError("this method is supervised, but the data has no factors that vary")
        layouts.layout_for(group.config, 1)
    return groups
