"""The training loop: groups in turn, each in waves, each wave in chunks with saves between them."""

import collections
import contextlib
import math
import time
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from favae_jax import selection
from favae_jax.config import Config
from favae_jax.engine import checkpoints, hosts
from favae_jax.engine.curves import Curves
from favae_jax.engine.groups import Group
from favae_jax.engine.labels import LabelScores
from favae_jax.engine.layout import Layout, layout_for, mapping_for
from favae_jax.engine.progress import deferred_signals, progress_bar
from favae_jax.engine.scoring import in_column_order
from favae_jax.engine.wave import Wave
from favae_jax.files import write_arrays
from favae_jax.folder import Folder
from favae_jax.grid import data_name
from favae_jax.manifest import Manifest

# A chunk ends about this often, which is how long a signal or the progress bar has to wait.
CHUNK_SECONDS = 2.0


def position(manifest: Manifest, group: Group, number: int) -> int:
    """The step that a member stands at."""
    record = manifest.members[number]
    return group.first_step if record.checkpoint is None else record.step


def waiting(manifest: Manifest, group: Group, until: int) -> list[int]:
    """The members that have yet to reach step `until`."""
    return [n for n in group.members if manifest.members[n].running and position(manifest, group, n) < until]


def steps_left(manifest: Manifest, group: Group) -> int:
    """The member-steps that remain if no member is dropped."""
    return sum(
        group.config.steps - position(manifest, group, n)
        for n in waiting(manifest, group, group.config.steps)
    )


def plan_waves(manifest: Manifest, group: Group, until: int) -> tuple[Layout, list[list[int]]]:
    """The layout and waves that take the waiting members to step `until`.

    The wave size is recorded, because on an accelerator it can change the last bits, and a resumed command has
    fewer members left to size its waves from.
    """
    numbers, config = waiting(manifest, group, until), group.config
    key = (
        f"members {min(group.members)}+{len(group.members)} to step {until}, {mapping_for(config)} on "
        f"{jax.device_count()} x {jax.devices()[0].device_kind} / {config.data_parallel}"
    )
    if config.wave_size or key not in manifest.layouts:
        manifest.layouts[key] = int(hosts.exchange(group.wave_size(len(numbers))).min())
    layout = layout_for(config, manifest.layouts[key])
    by_step = collections.defaultdict(list)
    for number in numbers:
        by_step[position(manifest, group, number)].append(number)
    alike = [by_step[step] for step in sorted(by_step, reverse=True)]
    return layout, [same[i : i + layout.size] for same in alike for i in range(0, len(same), layout.size)]


class Trainer:
    """Trains what remains of a run. Every host runs it alike, and only the first writes anything but weights.

    Attributes:
        seconds: Time spent to `compile`, `start` waves, `step`, `score`, `save` and `select`.
    """

    def __init__(
        self, config: Config, groups: Sequence[Group], manifest: Manifest, folder: Folder, quiet: bool
    ) -> None:
        self._config, self._groups, self._manifest, self._folder = config, groups, manifest, folder
        self._bar = progress_bar(quiet or not hosts.is_first())
        done = sum(position(manifest, group, n) - group.first_step for group in groups for n in group.members)
        self._task = self._bar.add_task("compiling", total=done + self._steps_left(), completed=done)
        self.seconds: dict[str, float] = collections.defaultdict(float)

    def run(self) -> None:
        """Train to the end, or to the save that follows a SIGINT or SIGTERM, which is then delivered."""
        halving, tolerance = self._config.halving, self._config.selection.tolerance
        with deferred_signals() as self._signals, self._bar:
            for rung in [*sorted(set(halving.at) - set(self._manifest.halved)), None]:
                for group in self._groups:
                    if not self._train_group(group, min(rung or group.config.steps, group.config.steps)):
                        return
                with self._timed("select"):
                    selection.add_udr(self._manifest, self._folder)
                    if rung:
                        selection.halve(self._manifest, rung, halving.keep, tolerance)
                    else:
                        self._manifest.selected = selection.choose(self._manifest, tolerance)
                    hosts.on_first(lambda: self._folder.commit(self._manifest))
                self._bar.update(self._task, total=self._bar.tasks[0].completed + self._steps_left())

    def _steps_left(self) -> int:
        return sum(steps_left(self._manifest, group) for group in self._groups)

    @contextlib.contextmanager
    def _timed(self, activity: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - began

    def _train_group(self, group: Group, until: int) -> bool:
        """Returns whether to go on."""
        if not waiting(self._manifest, group, until):
            return True
        self._bar.update(self._task, description="compiling")
        with self._timed("compile"):
            layout, waves = plan_waves(self._manifest, group, until)
            prepared = group.prepare(layout)
        record = self._manifest.data[data_name(next(iter(group.members.values())).settings)]
        for i, numbers in enumerate(waves):
            self._bar.update(self._task, description=f"wave {i + 1}/{len(waves)}")
            wave, records = Wave(group, numbers, *prepared), [self._manifest.members[n] for n in numbers]
            with self._timed("compile"):
                prepared[0].stage(group.stage_at(position(self._manifest, group, numbers[0])))
                if not i:  # after the step, so that it compiles while that runs
                    self._label_scores = LabelScores(group.split.sample, record, group.method, prepared[0])
            with self._timed("start"):
                if records[0].checkpoint is None:
                    wave.start()
                else:
                    wave.resume(self._folder, self._manifest)
                jax.block_until_ready(wave.carry)
            if not self._train_wave(wave, until):
                return False
        return True

    def _train_wave(self, wave: Wave, until: int) -> bool:
        config, curves, chunk = wave.group.config, Curves(wave.numbers), 1
        while wave.step < until:
            with self._timed("compile"):
                wave.executables()
            first, began = wave.step, time.perf_counter()
            boundaries = [
                (first // every + 1) * every for every in (config.log_every, config.checkpoint_every)
            ]
            with self._timed("step"):
                curves.add(wave.advance(min(first + chunk, until, *boundaries)), wave.step - first)
            steps = wave.step - first
            self._bar.advance(self._task, steps * len(wave.numbers))
            wanted = min(math.ceil(steps * CHUNK_SECONDS / (time.perf_counter() - began)), config.log_every)
            # Hosts get signals at different moments and have different clocks, but must stop at the same step.
            chunk, signal = hosts.exchange(wanted, max(self._signals, default=0)).max(0).tolist()
            if wave.group.stage_at(wave.step) != wave.group.stage_at(first):
                chunk = 1  # the next stage's steps may be far slower
            saving = signal or wave.step == until or wave.step % config.checkpoint_every == 0
            if saving or wave.step % config.log_every == 0:
                curves.log(wave.step)
            if saving:
                self._save(wave, curves, final=wave.step == until)
            if signal:
                self._signals.append(signal)
                self._note(f"Saved at step {wave.step}. Repeat the command to resume.")
                return False
        return True

    def _note(self, text: str) -> None:
        if not self._bar.disable:
            self._bar.console.print(text, highlight=False, markup=False)

    def _save(self, wave: Wave, curves: Curves, final: bool) -> None:
        manifest, save = self._manifest, self._manifest.saves
        with self._timed("score"):
            results, encoding, codes = wave.score()
            scores = in_column_order(wave.fetch(results | (self._label_scores(encoding) if final else {})))
            codes = hosts.gather(codes)
            state = wave.fetch({"step": wave.carry.step, "diverged": wave.carry.diverged})

        for i, (number, row) in enumerate(zip(wave.numbers, wave.rows.tolist(), strict=True)):
            record = manifest.members[number]
            record.checkpoint, record.row, record.step = save, row, int(state["step"][i])
            record.results = {name: values[i].item() for name, values in scores.items()}
            if state["diverged"][i] or not np.isfinite(list(record.results.values())).all():
                record.status, record.results = "diverged", {}
            else:
                record.status = "ok" if record.results.get("active_latents", True) else "collapsed"
        if final:
            manifest.data[data_name(record.settings)].estimators |= self._label_scores.estimators
        manifest.saves, manifest.selected = save + 1, None

        def finish() -> None:
            write_arrays(self._folder.checkpoint(save) / "codes.npz", codes)
            manifest.checksums.curves[save] = curves.write(self._folder, save, state["step"].tolist(), scores)
            self._folder.sync_checkpoint(save)
            self._folder.commit(manifest)

        with self._timed("save"):
            hosts.on_first(self._folder.check_writer)
            manifest.checksums.weights[save] = checkpoints.save(self._folder.checkpoint(save), wave.carry)
            hosts.on_first(finish)
        if not self._bar.console.is_terminal and not self._bar.finished:
            task = self._bar.tasks[0]
            self._note(f"{task.description}, step {wave.step}: {task.percentage:.0f}% of the run is saved")
