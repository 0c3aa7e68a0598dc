"""Figures of a model and of a run. They are built without pyplot, so no window opens and no setting changes."""

import io
import math
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from etils import epath
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image

from favae_jax import metrics
from favae_jax.errors import UsageError
from favae_jax.files import write, write_array
from favae_jax.metrics.factors import named_factors
from favae_jax.report import pictures

if TYPE_CHECKING:
    from favae_jax.model import Traversal

FORMATS = (".png", ".pdf", ".svg")
MOST_CHANNELS = 6
MOST_LATENTS = 32
INK, ACCENT = "#333333", "#d55e00"


def render(figure: Figure, suffix: str) -> bytes:
    """A figure as the contents of a .png, .pdf or .svg file."""
    if suffix.lower() not in FORMATS:
        raise UsageError(f"a figure can be saved as {', '.join(FORMATS)}, not {suffix!r}")
    buffer = io.BytesIO()
    figure.savefig(buffer, format=suffix.lower()[1:], dpi=120)
    return buffer.getvalue()


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Save in the format that the file's suffix names."""
    write(path, render(figure, epath.Path(path).suffix))


def gif(frames: Sequence[Image.Image], seconds: float) -> bytes:
    """An animation that shows each frame for so long, and repeats."""
    buffer = io.BytesIO()
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=1000 * seconds, loop=0)
    return buffer.getvalue()


def literal(text: object) -> str:
    """A user's text, kept from being read as mathematics."""
    return str(text).replace("$", r"\$")


def panels(
    rows: int, columns: int, size: tuple[float, float], share: bool | Literal["col"] = False
) -> tuple[Figure, np.ndarray]:
    """A figure with a grid of plain axes, each `size` inches."""
    figure = Figure(figsize=(size[0] * columns + 0.9, size[1] * rows + 0.4), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, sharex=bool(share), sharey=share)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(which="both", labelsize=7)
        ax.locator_params(nbins=4)
    return figure, axes


def wrapped_panels(
    count: int, columns: int, size: tuple[float, float], share: bool = False
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes, in rows of at most `columns`."""
    figure, axes = panels(math.ceil(count / columns), min(count, columns), size, share)
    for ax in axes.flat[count:]:
        ax.set_visible(False)
    return figure, list(axes.flat[:count])


def _sequence_panels(titles: Sequence[str], channels: int) -> tuple[Figure, list[Sequence[Axes]]]:
    """For each title, one panel for a path in the plane, or else a panel for each channel over time."""
    if channels <= 2:
        figure, single = wrapped_panels(len(titles), 5, (2.3, 2.1), share=True)
        groups: list[Sequence[Axes]] = [[ax] for ax in single]
        for title, (ax,) in zip(titles, groups, strict=True):
            ax.set_title(title, fontsize=9)
    else:
        figure, axes = panels(len(titles), min(channels, MOST_CHANNELS), (1.9, 1.25), share="col")
        groups = list(axes)
        for title, row in zip(titles, groups, strict=True):
            row[0].set_ylabel(title.replace(": ", "\n"), fontsize=8)
        for channel, ax in enumerate(axes[0]):
            ax.set_title(
                f"channel {channel}" + (f" of {channels}" if channels > MOST_CHANNELS else ""), fontsize=9
            )
    if channels != 2:
        figure.supxlabel("step", fontsize=9)
    return figure, groups


def _plot_sequence(axes: Sequence[Axes], sequence: Float[np.ndarray, "T C"], **style: object) -> list:
    if sequence.shape[1] == 2:
        return axes[0].plot(*sequence.T, marker="o", markevery=[0], markersize=3, **style)  # type: ignore[arg-type]
    return [ax.plot(channel, **style)[0] for ax, channel in zip(axes, sequence.T, strict=False)]  # type: ignore[arg-type]


def shown_latents(traversal: "Traversal") -> list[int]:
    """The active latents from the highest KL down, or all of them if none is active."""
    return ([j for j in traversal.order if traversal.active[j]] or traversal.order)[:MOST_LATENTS]


def latent_title(traversal: "Traversal", latent: int) -> str:
    """A latent's name, level and KL."""
    return traversal.labels[latent] + ("" if traversal.kl is None else f": KL {traversal.kl[latent]:.2f}")


def _draw_traversal(traversal: "Traversal") -> tuple[Figure, list[list]]:
    """The figure, and the lines that belong to each value."""
    latents = shown_latents(traversal)
    figure, groups = _sequence_panels(
        [latent_title(traversal, j) for j in latents], traversal.frames.shape[-1]
    )
    colours = ScalarMappable(Normalize(traversal.values[0], traversal.values[-1]), colormaps["viridis"])
    lines = [
        [
            line
            for j, axes in zip(latents, groups, strict=True)
            for line in _plot_sequence(axes, traversal.real_frames[j, i], color=colour, linewidth=1.1)
        ]
        for i, colour in enumerate(colours.to_rgba(traversal.values))
    ]
    figure.colorbar(
        colours, ax=figure.axes, label="latent value", shrink=min(1, 2.4 / figure.get_figheight()), aspect=25
    )
    if hidden := len(traversal.labels) - len(latents):
        kind = "inactive" if traversal.active.sum() == len(latents) else "weaker"
        figure.suptitle(f"Latents by KL in nats; {hidden} {kind} not shown", fontsize=9)
    return figure, lines


def _pictured(traversal: "Traversal") -> tuple[pictures.Pictures, list[str], list[str]]:
    """A row of pictures for each latent that is shown, with the names of the rows and columns."""
    latents = shown_latents(traversal)
    names = [literal(latent_title(traversal, j)) for j in latents]
    return (
        pictures.as_pictures(traversal.real_frames[latents]),
        names,
        [f"{value:.2g}" for value in traversal.values],
    )


def draw_traversal(traversal: "Traversal") -> Figure:
    """Each active latent's frames, coloured by its value: paths for two channels, curves over time, or pictures."""
    if pictures.suits(traversal.frames.shape[2:]):
        cells, names, values = _pictured(traversal)
        title = f"Frame {cells.shape[2] // 2} of {cells.shape[2]}" if cells.shape[2] > 1 else ""
        return pictures.draw_grid(pictures.middle(cells), names, values, title)
    return _draw_traversal(traversal)[0]


def _animated(traversal: "Traversal") -> Iterator[Figure]:
    """One figure, changed for each frame."""
    if not pictures.suits(traversal.frames.shape[2:]):
        figure, lines = _draw_traversal(traversal)
        for current in range(len(lines)):
            for i, own in enumerate(lines):
                for line in own:
                    line.set_visible(i == current)
            yield figure
        return
    cells, names, values = _pictured(traversal)
    if cells.shape[2] > 1:
        frames, rows, columns = np.moveaxis(cells, 2, 0), names, values
    else:
        frames, rows, columns = (
            cells[:, :, 0].swapaxes(0, 1)[:, None],
            [""],
            [n.replace(" ", "\n", 1) for n in names],
        )
    figure = pictures.draw_grid(frames[0], rows, [name.replace(": ", "\n") for name in columns])
    for frame in frames:
        figure.axes[0].images[0].set_data(pictures.mosaic(frame))
        yield figure


def traversal_gif(traversal: "Traversal") -> bytes:
    """An animation with a frame for each value; or for clips, the whole grid playing through time."""
    frames = []
    for figure in _animated(traversal):
        frames.append(Image.open(io.BytesIO(render(figure, ".png"))).convert("RGB"))
        figure.set_layout_engine("none")  # the first frame's layout serves all
    return gif(frames, 0.2)


def save_traversal(traversal: "Traversal", path: str | os.PathLike[str]) -> None:
    """Save a figure, an animation (.gif) or the frames themselves (.npy)."""
    suffix = epath.Path(path).suffix.lower()
    if suffix == ".npy":
        write_array(path, traversal.frames)
    else:
        write(
            path, traversal_gif(traversal) if suffix == ".gif" else render(draw_traversal(traversal), suffix)
        )


def draw_reconstructions(originals: Sequence[np.ndarray], decoded: Sequence[np.ndarray], name: str) -> Figure:
    """Examples (T, C) beside what was decoded from them."""
    figure, groups = _sequence_panels([f"example {i}" for i in range(len(originals))], originals[0].shape[1])
    for axes, original, copy in zip(groups, originals, decoded, strict=True):
        lines = _plot_sequence(axes, original, color=INK, linewidth=1.4)[:1]
        lines += _plot_sequence(axes, copy, color=ACCENT, linewidth=1.1)[:1]
    figure.legend(lines, ["data", name], loc="outside upper right", ncols=2, frameon=False, fontsize=9)
    return figure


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


def draw_information(table: pd.DataFrame) -> Figure:
    """A heatmap of an `information_table`."""
    matrix, latents, factors = table.to_numpy(), table.index, table.columns
    figure = Figure(
        figsize=(min(0.55 * len(latents), 30) + 2.5, min(0.45 * len(factors), 20) + 1.5), layout="constrained"
    )
    ax = figure.subplots()
    image = ax.imshow(matrix.T, vmin=0, vmax=1, cmap="Blues", aspect="auto")
    ax.set_xticks(range(len(latents)), map(literal, latents), rotation=45, ha="right", fontsize=8)
    ax.set_yticks(range(len(factors)), map(literal, factors), fontsize=9)
    if len(latents) <= 50:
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
