"""Measuring a group without training it: `favae bench` and `favae train --dry-run`."""

import dataclasses
import math
import statistics
import time
from typing import Any

import jax

from favae_jax.engine import hosts
from favae_jax.engine.groups import Group
from favae_jax.engine.layout import Layout
from favae_jax.engine.loop import CHUNK_SECONDS
from favae_jax.engine.wave import Wave


class Stopwatch:
    """A wave of new members on the path that training takes, to be timed a chunk at a time.

    Attributes:
        compile_seconds: Tracing and compiling the programs of the group's last stage.
        device_bytes: What the compiled step needs on each device, with its state and data.
    """

    def __init__(self, group: Group, numbers: list[int], layout: Layout) -> None:
        began = time.perf_counter()
        program, data, sample = group.prepare(layout)
        # Growing makes the last stage the slowest, and the one that most steps are spent in.
        stage = group.stage_at(group.config.steps - 1)
        self._first, advance = program.stages[stage].start, program.stage(stage).advance
        program.scoring[1].result()
        self.compile_seconds = time.perf_counter() - began
        memory: Any = advance.memory_analysis()
        self.device_bytes = (
            memory.argument_size_in_bytes
            + memory.temp_size_in_bytes
            + memory.output_size_in_bytes
            - memory.alias_size_in_bytes
        )
        self._wave, self._chunk = Wave(group, numbers, program, data, sample), 1
        self.rate()

    def rate(self) -> float:
        """Member-steps per second over one chunk, as long as training's own."""
        wave = self._wave
        wave.start()
        jax.block_until_ready(wave.carry)
        wave.step = first = self._first
        wave.advance(first + 1)  # entering a stage, or reading a first window, happens once
        first, began = wave.step, time.perf_counter()
        wave.advance(first + self._chunk)
        rate = (wave.step - first) / (time.perf_counter() - began)
        self._chunk = int(
            hosts.exchange(min(math.ceil(rate * CHUNK_SECONDS), wave.group.config.log_every)).max()
        )
        # A diverged member is skipped, which would flatter the figure.
        return rate * (~wave.fetch({"diverged": wave.carry.diverged})["diverged"]).sum().item()


@dataclasses.dataclass(frozen=True)
class Speed:
    """One group's measured speed. `rates` are the timed chunks, in member-steps per second."""

    members: int
    layout: Layout
    rates: list[float]
    compile_seconds: float
    device_bytes: int

    @property
    def rate(self) -> float:
        """The median rate."""
        return statistics.median(self.rates)


def time_wave(group: Group, numbers: list[int], layout: Layout, repeats: int) -> Speed:
    """Time `repeats` chunks of one wave, after one to warm up."""
    watch = Stopwatch(group, numbers, layout)
    return Speed(
        len(numbers),
        layout,
        [watch.rate() for _ in range(repeats)],
        watch.compile_seconds,
        watch.device_bytes,
    )
