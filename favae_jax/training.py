"""`train`, and the dry run and benchmark that share its set-up."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Mapping
from typing import Any

import jax
import yaml

from favae_jax.config import dump_config, load_config
from favae_jax.engine import hosts
from favae_jax.engine.groups import Group, form_groups
from favae_jax.engine.loop import Trainer, plan_waves, steps_left
from favae_jax.engine.platforms import Hardware
from favae_jax.engine.program import forget_programs
from favae_jax.engine.recognition import load_known
from favae_jax.engine.resume import reconcile
from favae_jax.engine.timing import Speed, time_wave
from favae_jax.engine.user_code import code_digests
from favae_jax.errors import RunError, UsageError
from favae_jax.files import write, write_arrays
from favae_jax.folder import Folder
from favae_jax.grid import Grid, build_grid, fingerprint, seeds_of
from favae_jax.kernels.dispatch import for_target
from favae_jax.manifest import Manifest
from favae_jax.outputs import inputs_of
from favae_jax.runs import Run

Source = str | os.PathLike[str] | Mapping[str, Any]
_COMPILED_CODE: dict[type, dict[str, str]] = {}


def _grid(
    config: Source, data: Any, overrides: Mapping[str, Any] | None, folder: Folder | None = None
) -> Grid:
    if isinstance(data, str | os.PathLike):
        data, overrides = None, {**(overrides or {}), "data.source": data}
    loaded = load_config(config, overrides)
    hosts.configure()
    old = folder.manifest() if folder else None
    load = functools.partial(load_known, old, folder) if folder and old and old.saves else None
    with for_target(Hardware.present().target):
        grid = build_grid(loaded, data, load)
    _forget_edited_code(grid)
    return grid


def _forget_edited_code(grid: Grid) -> None:
    """Programs are cached by the method's class, which stays the same when a notebook redefines its network."""
    for method in {type(member.method) for member in grid.members}:
        digests = code_digests(method)
        if _COMPILED_CODE.setdefault(method, digests) != digests:
            _COMPILED_CODE[method] = digests
            forget_programs()


def _open(grid: Grid, old: Manifest | None) -> tuple[Manifest, list[Group]]:
    manifest, members = reconcile(old, grid)
    return manifest, form_groups(grid, members)


def train(
    config: Source,
    *,
    out: str | os.PathLike[str],
    data: Any = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Run:
    """Train every member of a grid, or go on with the run that `out` holds.

    On several hosts, call `jax.distributed.initialize` first and then this on each of them.

    Args:
        config: A preset's name, the path of a YAML file, or a mapping.
        out: The run folder.
        data: A `Dataset`, an array or a path, in place of the config's `data.source`.
        overrides: Values by dotted key, such as `{"grid.seed": [0, 1]}`.
        quiet: Show no progress bar.

    Raises:
        UsageError: For a bad config, data file or folder, before anything is compiled or changed.
        RunError: If saving fails or another host is lost. The last checkpoint stays usable.
    """
    folder = Folder(out)
    grid = _grid(config, data, overrides, folder)
    try:
        if len(set(hosts.exchange(int(fingerprint([m.settings for m in grid.members])[:7], 16)).flat)) > 1:
            raise UsageError("the hosts were given different configs or data")
        _open(grid, folder.manifest())  # a command that will be refused must not claim the folder
        with contextlib.ExitStack() as stack:
            hosts.on_first(lambda: stack.enter_context(folder.writing()))
            manifest, groups = _open(grid, old := folder.manifest())
            manifest.inputs = sorted({*manifest.inputs, *inputs_of(manifest, config)})
            hosts.exchange(0)  # all hosts have read the record before the first one replaces it
            hosts.on_first(lambda: _write_inputs(grid, old, manifest, folder))
            trainer = Trainer(grid.config, groups, manifest, folder, quiet)
            trainer.run()
            run = Run(folder, manifest, dict(trainer.seconds))
            if hosts.is_first():
                _write_figure(run)
    except OSError as error:
        raise RunError(f"cannot write to {folder.path}: {error.strerror or error}") from error
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if jax.process_count() == 1 or isinstance(error, UsageError):
            raise
        raise RunError(
            f"training failed across hosts, most often because one of them stopped: {error}"
        ) from error
    return run


def _write_figure(run: Run) -> None:
    began, path = time.perf_counter(), run.folder.path / "traversal.png"
    if run.selected and (model := run.member()).traversable:
        from favae_jax.report.traversals import MOST_LATENTS, save_traversal

        save_traversal(model.traversal(max_latents=MOST_LATENTS), path)
    else:
        path.unlink(missing_ok=True)  # it would show a member that is no longer selected
    run.seconds["figure"] = time.perf_counter() - began


def _write_inputs(grid: Grid, old: Manifest | None, manifest: Manifest, folder: Folder) -> None:
    folder.commit(manifest)
    for unused in old.data.keys() - manifest.data.keys() if old else ():
        folder.sample_path(unused).unlink(missing_ok=True)
    write(
        folder.path / "config.yaml", yaml.safe_dump(manifest.config, default_flow_style=None, sort_keys=False)
    )
    for name, split in grid.splits.items():
        if grid.read_as[name] != name or not folder.sample_path(name).exists():
            write_arrays(folder.sample_path(name), split.sample.arrays(), durable=True)


@dataclasses.dataclass(frozen=True)
class Plan:
    """What is left to do for one group, and the measured speed of its first wave."""

    members: int
    shared: dict[str, Any]
    waves: int
    member_steps: int
    speed: Speed


def benchmark(
    config: Source, overrides: Mapping[str, Any] | None = None, members: int | None = None
) -> list[Plan]:
    """Time each group with a cold compiler; or, given `members`, that many seeds of the config's first setting."""
    jax.config.update("jax_enable_compilation_cache", False)
    if members is not None:
        config, overrides = dump_config(seeds_of(load_config(config, overrides), members)), None
    return plan(config, overrides=overrides, repeats=5)


def plan(
    config: Source,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    repeats: int = 1,
) -> list[Plan]:
    """Compile and time each group that `train` would work on, and write nothing.

    `shared` holds the swept values that a group's members have in common.
    """
    folder = None if out is None else Folder(out)
    grid = _grid(config, None, overrides, folder)
    manifest, groups = _open(grid, folder.manifest() if folder else None)
    plans = []
    for group in groups:
        if member_steps := steps_left(manifest, group):
            layout, waves = plan_waves(manifest, group, group.config.steps)
            first, *others = (member.swept for member in group.members.values())
            shared = {
                key: value for key, value in first.items() if all(other.get(key) == value for other in others)
            }
            speed = time_wave(group, max(waves, key=len), layout, repeats)
            plans.append(Plan(sum(map(len, waves)), shared, len(waves), member_steps, speed))
    return plans
