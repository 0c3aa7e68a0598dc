"""Figures of a run's numbers: information, sweeps and learning curves."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from favae_jax import metrics
from favae_jax.errors import UsageError
from favae_jax.metrics.factors import named_factors
from favae_jax.report.figures import ACCENT, INK, literal, panels, wrapped_panels

#: A heatmap names at most this many latents and factors, and writes its values only if it names all of them.
MAX_TICKS = 50


def information_table(
    codes: Any,
    factors: Any,
    latents: Sequence[str] | None,
    names: Sequence[str] | None,
    bins: int = 20,
    binning: str = "uniform",
) -> pd.DataFrame:
    """Each latent's information (rows) about each factor that varies (columns), as a share of the factor's entropy."""
    if np.ndim(codes) != 2:
        raise UsageError(f"a heatmap shows one model's codes (N, D), not {np.shape(codes)}")
    classes, kept = named_factors(factors, codes, bins=bins, names=names)
    matrix = np.asarray(
        metrics.mutual_information(codes, classes, normalize=True, bins=bins, binning=binning)
    )
    return pd.DataFrame(
        matrix, pd.Index(latents or [f"z{j}" for j in range(len(matrix))], name="latent"), list(kept)
    )


def _ticks(names: pd.Index) -> tuple[range, list[str]]:
    places = range(0, len(names), math.ceil(len(names) / MAX_TICKS))
    return places, [literal(names[place]) for place in places]


def draw_information(table: pd.DataFrame) -> Figure:
    """A heatmap of an `information_table`."""
    matrix, latents, factors = table.to_numpy(), table.index, table.columns
    figure = Figure(
        figsize=(min(0.55 * len(latents), 30) + 2.5, min(0.45 * len(factors), 20) + 1.5), layout="constrained"
    )
    ax = figure.subplots()
    image = ax.imshow(matrix.T, vmin=0, vmax=1, cmap="Blues", aspect="auto")
    ax.set_xticks(*_ticks(latents), rotation=45, ha="right", fontsize=8)
    ax.set_yticks(*_ticks(factors), fontsize=9)
    if max(matrix.shape) <= MAX_TICKS:
        for (j, k), value in np.ndenumerate(matrix):
            ax.text(
                j,
                k,
                f"{value:.2f}",
                ha="center",
                va="center",
                fontsize=7,
                color="white" if value > 0.55 else INK,
            )
    figure.colorbar(image, label="I(z; v) / H(v)")
    return figure


def draw_sweep(results: pd.DataFrame, key: str, scores: Sequence[str]) -> Figure:
    """Each score against one swept key: a dot for every member, and a line through the medians."""
    figure, axes = wrapped_panels(len(scores), 5, (2.6, 2.3))
    numeric = results[key].dtype.kind in "iuf"
    codes, names = pd.factorize(results[key].map(str))
    x = results[key] if numeric else pd.Series(codes, results.index)
    for ax, score in zip(axes, scores, strict=True):
        ax.plot(x, results[score], "o", markersize=4, alpha=0.5, color="#0072b2")
        ax.plot(results[score].groupby(x).median(), "-" if numeric else "_", color=ACCENT, markersize=20)
        ax.set_title(score, fontsize=9)
        ax.set_xlabel(literal(key), fontsize=9)
        if not numeric:
            ax.set_xticks(range(len(names)), [literal(name[-24:]) for name in names], rotation=20, ha="right")
            ax.margins(x=0.25)
        elif x.min() > 0 and x.max() >= 10 * x.min():
            ax.set_xscale("log")
    return figure


def draw_curves(curves: pd.DataFrame, selected: int | None) -> Figure:
    """Each logged term over the steps: a line for every member, the selected one in colour."""
    terms = [name for name in curves.columns[2:] if not name.startswith("score/") and curves[name].any()]
    figure, axes = wrapped_panels(len(terms), 4, (2.7, 2.1))
    for ax, term in zip(axes, terms, strict=True):
        table = curves.pivot(index="step", columns="member", values=term).interpolate(
            "index", limit_area="inside"
        )
        # One broken line for all members; as pixels if they are many, so that the file stays small.
        steps, values = np.append(table.index, np.nan), np.vstack([table, np.full(table.shape[1], np.nan)])
        marker = "." if len(table) == 1 else None
        ax.plot(
            np.tile(steps, table.shape[1]),
            values.T.ravel(),
            marker=marker,
            color="#999999",
            linewidth=0.6,
            rasterized=table.size > 5000,
        )
        if selected in table:
            ax.plot(table[selected], marker=marker, color=ACCENT, linewidth=1.3)
        if np.nanmin(values) > 0 and np.nanmax(values) > 20 * np.nanmin(values):
            ax.set_yscale("log")
        ax.set_title(literal(term), fontsize=9)
    figure.supxlabel("step", fontsize=9)
    return figure


def draw_gradient_variance(curves: pd.DataFrame, swept: pd.DataFrame) -> Figure:
    """The mean over seeds, with a line for each setting. `swept` has each member's values of the swept keys."""
    figure, [[ax]] = panels(1, 1, (5, 3))
    names = curves.member.map({member: ", ".join(map(str, swept.loc[member])) for member in swept.index})
    for name, own in curves.dropna(subset="gradient_variance").groupby(names, sort=False):
        ax.plot(own.groupby("step").gradient_variance.mean(), marker=".", label=literal(name))
    ax.set(xlabel="step", ylabel="variance, summed over the weights", yscale="log")
    if 1 < len(ax.lines) <= 10:
        ax.legend(title=literal(", ".join(swept)), frameon=False, fontsize=8, title_fontsize=8)
    return figure
