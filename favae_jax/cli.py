"""The `favae` command. It only parses and prints; each command imports what it needs, to start quickly."""

import importlib
import json
import logging
import os
import signal
import sys
import tempfile
import warnings
from pathlib import Path, PurePath
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from favae_jax.errors import RunError, UsageError
from favae_jax.report import text

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)

ConfigName = Annotated[str, Argument(help="A preset's name or a YAML file.")]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as 'grid.seed=[0,1,2]'.")
]
DataKeys = Annotated[list[str] | None, Argument(metavar="[data.KEY=VALUE]...", help="How to read the data.")]
RunFolder = Annotated[str, Argument(help="A run folder.")]
MemberNumber = Annotated[int | None, Option(help="Default: the selected member.")]
Metrics = Annotated[
    str | None, Option("--metrics", metavar="NAME,...", help="Metric names, or dci, infomec or all.")
]
TRAVERSAL_SUFFIXES = (".png", ".pdf", ".svg", ".gif", ".npy")
Json = Annotated[bool, Option("--json", help="Print only JSON.")]


@app.callback()
def favae(
    modules: Annotated[
        list[str] | None, Option("--import", help="A module that registers a method of your own.")
    ] = None,
) -> None:
    """Disentangled representation learning in JAX: a whole grid as one compiled program."""
    for module in modules or []:
        sys.path.append(os.getcwd())
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UsageError(f"cannot import {module}: {error}") from None


def _start() -> None:
    from favae_jax.engine import hosts

    hosts.configure()


def _require_suffix(path: str, *suffixes: str) -> str:
    if (suffix := PurePath(path).suffix.lower()) not in suffixes:
        raise UsageError(f"{path} must end in {', '.join(suffixes)}")
    return suffix


def _refuse_overwriting(out: str, data: str) -> None:
    if Path(out).expanduser().resolve() == Path(data).expanduser().resolve():
        raise UsageError(f"--out would overwrite the data in {data}")


@app.command()
def presets(name: Annotated[str | None, Argument(help="Print this preset in full.")] = None) -> None:
    """List the presets."""
    from favae_jax.config import presets
    from favae_jax.errors import unknown

    known = presets()
    if name is not None and name not in known:
        raise unknown("preset", name, known)
    print(
        known[name]
        if name
        else "\n".join(
            f"{key:<{max(map(len, known)) + 2}}{value.splitlines()[0][2:]}" for key, value in known.items()
        )
    )


@app.command()
def inspect(
    data: Annotated[str, Argument(help="A file, a folder or a built-in name.")],
    keys: DataKeys = None,
    out: Annotated[
        str | None, Option(help="A .png, .pdf or .svg file for the examples. Default: a temporary one.")
    ] = None,
) -> None:
    """Show how data is read: its counts, lengths, channels, factors and gaps, and a few examples."""
    if out is not None:
        _require_suffix(out, ".png", ".pdf", ".svg")
        _refuse_overwriting(out, data)
    from favae_jax.config import data_options, parse_overrides
    from favae_jax.data.sources import read
    from favae_jax.report import figures, overview

    dataset = read(data, data_options(parse_overrides(keys or [])))
    print(overview.describe(dataset))
    # A default in the working folder could replace a file, or join the images that it shows.
    out = out or os.path.join(tempfile.mkdtemp(prefix="favae-"), "examples.png")
    figures.save_figure(overview.draw_examples(dataset), out)
    print(f"Wrote {out}")


@app.command()
def train(
    config: ConfigName,
    out: Annotated[str, Option(help="The run folder. Repeat the command to resume.")],
    overrides: Overrides = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print groups, waves, memory and time; write nothing.")
    ] = False,
    cluster: Annotated[
        bool, Option("--cluster", help="Find the other hosts of a TPU pod or Slurm job.")
    ] = False,
    coordinator: Annotated[str | None, Option(metavar="HOST:PORT", help="The address of process 0.")] = None,
    processes: Annotated[int | None, Option(min=1, help="How many processes take part.")] = None,
    process_id: Annotated[int | None, Option(min=0, help="This one's number.")] = None,
) -> None:
    """Train a grid."""
    from favae_jax.engine import hosts

    hosts.configure()
    hosts.join(cluster, coordinator, processes, process_id)
    from favae_jax import training
    from favae_jax.config import parse_overrides

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    values = parse_overrides(overrides or [])
    if dry_run:
        output = text.dry_run(training.plan(config, out=out, overrides=values))
    else:
        output = text.summary(training.train(config, out=out, overrides=values))
    if hosts.is_first():
        print(output)


@app.command()
def bench(
    config: ConfigName,
    overrides: Overrides = None,
    members: Annotated[
        int | None, Option(min=1, max=100_000, help="Time this many seeds instead of the config's grid.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure step throughput and cold compile time."""
    from favae_jax.config import parse_overrides
    from favae_jax.training import benchmark

    record = text.speed_record(benchmark(config, parse_overrides(overrides or []), members))
    lines = (
        f"{key:<25}{round(value, 1) if isinstance(value, float) else value}" for key, value in record.items()
    )
    print(json.dumps(record) if as_json else "\n".join(lines))


@app.command()
def evaluate(
    run: RunFolder,
    keys: DataKeys = None,
    data: Annotated[str | None, Option(metavar="FILE", help="Default: the rows that the run keeps.")] = None,
    likelihood: Annotated[
        int | None, Option(metavar="SAMPLES", help="For a VAE's log_likelihood; 5000 is usual.")
    ] = None,
    verify: Annotated[
        str | None, Option(metavar="FACTOR", help="For each group of latents' equal error rate.")
    ] = None,
    oracle: Annotated[
        str | None, Option(metavar="RUN", help="An oracle's run, for mig_gen and l2_gen.")
    ] = None,
    inception: Annotated[str | None, Option(metavar="FILE", help="Inception's weights, for fid.")] = None,
    names: Metrics = None,
    as_json: Json = False,
) -> None:
    """Score every member, and write evaluation.csv and evaluation.json in the run folder."""
    _start()
    from favae_jax import evaluation, runs
    from favae_jax.config import parse_overrides

    if keys and data is None:
        raise UsageError(f"{keys[0]} says how to read --data, which is not given")
    opened, judge = runs.load(run), None if oracle is None else runs.load(oracle).member()
    rows = None if data is None else opened.read(data, overrides=parse_overrides(keys or []))
    result = evaluation.evaluate(
        opened, rows, names, likelihood=likelihood, verify=verify, oracle=judge, inception=inception
    )
    notes = [f"{how['name']}: {how['note']}" for how in result.estimators if how["note"]]
    print(result.to_json() if as_json else "\n".join([text.short_table(result.table), *notes]))
    path = result.save(
        opened.folder.path, "evaluation" if data is None else f"evaluation-{PurePath(data).stem}"
    )
    print(f"Wrote {path}", file=sys.stderr)


@app.command()
def encode(
    run: RunFolder,
    data: Annotated[str, Argument(help="A file or folder.")],
    out: Annotated[str, Option(help="An .npy file for the (N, D) posterior means, in the data's order.")],
    keys: DataKeys = None,
    member: MemberNumber = None,
) -> None:
    """Encode examples."""
    _require_suffix(out, ".npy")
    _refuse_overwriting(out, data)
    _start()
    from favae_jax.config import parse_overrides
    from favae_jax.files import write_array
    from favae_jax.runs import load

    opened = load(run)
    model = opened.member(member)
    codes = model.encode(opened.read(data, model.number, parse_overrides(keys or [])))
    write_array(out, codes)
    print(f"Wrote {out}: {codes.shape} codes from member {model.number}")


@app.command()
def traverse(
    run: RunFolder,
    out: Annotated[
        str, Option(help="A .png, .pdf, .svg or .gif figure, or .npy for (D, steps, ...) frames.")
    ],
    member: MemberNumber = None,
    steps: Annotated[int, Option(min=2, max=200, help="Values for each latent.")] = 9,
    example: Annotated[
        int | None, Option(help="Start from this row of the run's sample. Default: a typical one.")
    ] = None,
) -> None:
    """Decode each latent moved in turn."""
    _require_suffix(out, *TRAVERSAL_SUFFIXES)
    _start()
    from favae_jax.report.figures import save_traversal
    from favae_jax.runs import load

    model = load(run).member(member)
    save_traversal(model.traversal(steps, example), out)
    print(f"Wrote {out} from member {model.number}")


@app.command()
def edit(
    run: RunFolder,
    image: Annotated[str, Argument(help="An image file.")],
    out: Annotated[str, Option(help="A .png or .jpg file; with no changes, any file that traverse writes.")],
    changes: Annotated[
        list[str] | None,
        Argument(metavar="[NAME=VALUE]...", help="Such as colour=0.8 or z3=-1. Default: traverse all."),
    ] = None,
    member: MemberNumber = None,
) -> None:
    """Redraw an image with some of its factors changed."""
    suffix = _require_suffix(out, *((".png", ".jpg", ".jpeg") if changes else TRAVERSAL_SUFFIXES))
    _refuse_overwriting(out, image)
    _start()
    from favae_jax.config import parse_overrides
    from favae_jax.data.sources import read
    from favae_jax.files import write
    from favae_jax.report import figures, pictures
    from favae_jax.runs import load

    model, given = load(run).member(member), read(image)
    if model.data.spec.kind != "images":
        raise UsageError(f"edit needs a model of images, but this one takes {model.data.spec.kind}")
    if len(given) > 1:
        raise UsageError(f"edit takes one image, but {image} holds {len(given)} examples")
    if changes:
        write(out, pictures.encoded(model.edit(given, parse_overrides(changes))[0], suffix))
    else:
        figures.save_traversal(model.traversal(example=given), out)
    print(f"Wrote {out} from member {model.number}")


@app.command()
def demonstrate(
    body: Annotated[str, Argument(help="jaco, walker or humanoid.")],
    out: Annotated[str, Option(help="An .npz file. The demonstrators' run folder is put beside it.")],
    overrides: Overrides = None,
    episodes: Annotated[int | None, Option(min=2, max=100_000, help="Default: as many as the paper.")] = None,
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="Of the recording.")] = 0,
) -> None:
    """Train policies for a body's task, and record demonstrations from them. Repeat the command to resume."""
    _require_suffix(out, ".npz")
    if (path := Path(out).expanduser()).exists():
        raise UsageError(
            f"{out} exists, and runs may have been trained on it; remove it or choose another name"
        )
    _start()
    from favae_jax import demonstrations
    from favae_jax.config import parse_overrides
    from favae_jax.files import write_arrays

    run = demonstrations.train_demonstrators(
        body, out=path.with_name(f"{path.stem}-demonstrators"), overrides=parse_overrides(overrides or [])
    )
    print(text.short_table(run.results))
    arrays = demonstrations.record(run, episodes, seed)
    write_arrays(out, arrays)
    count, steps, _ = arrays["states"].shape
    falls = (arrays["lengths"] < steps).sum() if "lengths" in arrays else 0
    print(
        f"Wrote {out}: {count} episodes of {steps} steps"
        + f", of which {falls} end early in a fall" * bool(falls)
    )


@app.command()
def imitate(
    run: RunFolder,
    out: Annotated[str, Option(help="A .png, .pdf, .svg or .gif file.")],
    rows: Annotated[
        list[int] | None, Argument(metavar="[ROW]...", help="Demonstrations. Default: the first few.")
    ] = None,
    data: Annotated[str | None, Option(metavar="FILE", help="Default: the rows that the run keeps.")] = None,
    mode: Annotated[
        Literal["copy", "interpolate", "blend"], Option(help="The last two take a pair of rows.")
    ] = "copy",
    member: MemberNumber = None,
) -> None:
    """Run a trained policy in the simulator, and draw it beside the demonstrations."""
    _require_suffix(out, ".png", ".pdf", ".svg", ".gif")
    _start()
    import numpy as np

    from favae_jax import imitation
    from favae_jax.report.episodes import MOST_EPISODES, save_episodes
    from favae_jax.runs import load

    opened = load(run)
    model = opened.member(member)
    shown = model.sample if data is None else opened.read(data, model.number)
    rows = rows or list(range(min(4 if mode == "copy" else 2, len(shown))))
    if len(rows) > MOST_EPISODES or not 0 <= min(rows) <= max(rows) < len(shown):
        raise UsageError(f"give up to {MOST_EPISODES} rows, from 0 to {len(shown) - 1}")
    play = imitation.imitate if mode == "copy" else getattr(imitation, mode)
    episodes = play(model, shown.rows(np.array(rows)))
    save_episodes(episodes, out)
    print(text.outcomes(episodes))
    print(f"Wrote {out} from member {model.number}")


@app.command()
def report(
    run: RunFolder,
    member: MemberNumber = None,
    names: Metrics = None,
    figure_format: Annotated[
        str, Option("--format", help="svg, pdf or png, for the files in RUN/figures.")
    ] = "svg",
) -> None:
    """Write RUN/report.html, and its figures as files."""
    _start()
    from favae_jax.report.page import write_report
    from favae_jax.runs import load

    print(f"Wrote {write_report(load(run), member, names, figure_format)}")


@app.command()
def export(
    run: RunFolder, out: Annotated[str, Option(help="A folder for the files.")], member: MemberNumber = None
) -> None:
    """Export a member's encoder and decoder with jax.export."""
    _start()
    from favae_jax.export import export
    from favae_jax.runs import load

    for path in export(load(run).member(member), out):
        print(f"Wrote {path}")


@app.command()
def score(
    codes: Annotated[str, Argument(help="(N, D) or (members, N, D), as .npy, .npz or .csv.")],
    factors: Annotated[str, Argument(help="(N, K) or (N,), as .npy, .npz or .csv.")],
    names: Metrics = None,
    as_json: Json = False,
    heatmap: Annotated[str | None, Option(metavar="FILE", help="Draw latent x factor information.")] = None,
    log_variances: Annotated[
        str | None, Option(metavar="FILE", help="For mig_sampled; shaped as the codes.")
    ] = None,
    bins: Annotated[int, Option(min=2, max=10_000)] = 20,
    binning: Annotated[str, Option(help="uniform or quantile.")] = "uniform",
    active_only: Annotated[bool, Option("--active-only", help="Leave out inactive latents.")] = False,
    dci_model: Annotated[
        str, Option(help="DCI's importance model: boosting, or the faster forest.")
    ] = "boosting",
) -> None:
    """Score any model's codes against known factors."""
    from favae_jax import metrics
    from favae_jax.data.tables import read_table

    asked = metrics.resolve_names(names)
    if heatmap is not None:
        _require_suffix(heatmap, ".png", ".pdf", ".svg")
    _start()
    latents = read_table(codes, "codes")
    values = latents.values.reshape(len(latents.values), 1) if latents.values.ndim == 1 else latents.values
    known = read_table(factors, "factors", values.shape[-2])
    spread = None if log_variances is None else read_table(log_variances, "log_variances").values
    active = metrics.active_latents(values, spread) if active_only else None
    scores = metrics.score(
        values,
        known.values,
        asked,
        log_variances=spread,
        factor_names=known.names,
        active=active,
        bins=bins,
        binning=binning,
        dci_model=dci_model,
    )
    records = [score.to_dict() for score in scores]
    document = {record["name"]: record.pop("value") for record in records} | {"estimators": records}
    print(json.dumps(document) if as_json else text.score_lines(scores))
    if heatmap is not None:
        from favae_jax.report import figures

        table = figures.information_table(
            values, known.values, latents.names, known.names, bins=bins, binning=binning
        )
        figures.save_figure(figures.draw_information(table), heatmap)


def main() -> None:
    """Run the command, ending a user's mistake with its message and exit code 2."""
    warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
    # When a checkpoint fails, Orbax's other tasks would each log the same cause with a traceback.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    try:
        app(prog_name="favae")
    except RunError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # an orderly exit would wait for hosts that are gone
    except (ValueError, OSError) as error:
        from favae_jax.metrics import InputError

        if not isinstance(error, UsageError | InputError | OSError):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
