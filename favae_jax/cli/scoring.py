"""The commands that score runs and codes."""

import json
import sys
from pathlib import PurePath
from typing import Annotated

from typer import Argument, Option

from favae_jax.cli.arguments import (
    DataKeys,
    Json,
    MemberNumber,
    Metrics,
    RunFolder,
    require_suffix,
    start,
)
from favae_jax.errors import UsageError
from favae_jax.report import text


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
    start()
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


def report(
    run: RunFolder,
    member: MemberNumber = None,
    names: Metrics = None,
    figure_format: Annotated[
        str, Option("--format", help="svg, pdf or png, for the files in RUN/figures.")
    ] = "svg",
) -> None:
    """Write RUN/report.html, and its figures as files."""
    start()
    from favae_jax.report.page import write_report
    from favae_jax.runs import load

    print(f"Wrote {write_report(load(run), member, names, figure_format)}")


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
        require_suffix(heatmap, ".png", ".pdf", ".svg")
    start()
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
        from favae_jax.report import charts, figures

        table = charts.information_table(
            values, known.values, latents.names, known.names, bins=bins, binning=binning
        )
        figures.save_figure(charts.draw_information(table), heatmap)
