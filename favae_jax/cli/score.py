"""The command that scores any model's codes."""

import json
from typing import Annotated

from typer import Argument, Option

from favae_jax.cli.arguments import Json, Metrics, refuse_overwriting, require_suffix, start
from favae_jax.report import text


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
        refuse_overwriting(heatmap, codes, factors, log_variances, option="--heatmap")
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
