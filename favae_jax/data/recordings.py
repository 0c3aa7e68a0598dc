"""What every reader of sequences ends with: gaps are filled, and long recordings are cut into windows."""

import math
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

from favae_jax.data.dataset import Dataset, as_text, joined, padded
from favae_jax.data.limits import check_bytes
from favae_jax.data.options import ReadOptions
from favae_jax.errors import UsageError

Columns = Mapping[str, np.ndarray]
MOST_BLOCKS = 10


def from_rows(rows: Sequence[np.ndarray], factors: Columns, options: ReadOptions) -> Dataset:
    """A dataset of sequences (T_i, C) or (T_i,), with one value of each factor for each."""
    return from_steps(*joined(rows), factors, {}, options)


def from_steps(
    values: np.ndarray,
    lengths: Int[np.ndarray, " N"],
    factors: Columns,
    stepwise: Columns,
    options: ReadOptions,
    ids: Columns | None = None,
) -> Dataset:
    """A dataset of sequences laid end to end.

    Args:
        values: (steps, C) or (steps,), NaN where missing. Gaps are filled in place.
        lengths: The steps of each sequence.
        factors: One value for each sequence.
        stepwise: Factors with a value at every step. A window takes the one at its middle.
        options: For `window` and `stride`.
    """
    if values.dtype.kind not in "biuf" or values.ndim > 2 or not values.size:
        raise UsageError(
            f"a sequence must be real numbers (steps, channels), not {values.dtype} {values.shape}"
        )
    if not lengths.all():
        raise UsageError(f"sequence {lengths.argmin()} has no values")
    values = values.reshape(len(values), -1).astype(np.result_type(values.dtype, np.float32), copy=False)
    starts = lengths.cumsum() - lengths
    lengths, gaps = _fill_gaps(values, starts, lengths)
    rows, groups = np.arange(len(lengths)), None
    named, spans = dict(ids or {}), None
    if options.window:
        rows, offsets, groups = _windows(lengths, options.window, options.stride or options.window)
        starts, lengths = starts[rows] + offsets, np.minimum(lengths[rows], options.window)
        named = {name: column[rows] for name, column in named.items()} | {"start": as_text(offsets)}
        spans = np.stack([starts, starts + lengths], 1)
        check_bytes(int(lengths.sum()) * values[0].nbytes, "the windows", advice="; raise data.stride")
    columns = {name: column[rows] for name, column in factors.items()}
    columns |= {name: column[starts + lengths // 2] for name, column in stepwise.items()}
    data = Dataset(padded(values, starts, lengths), columns or None, None, lengths, groups, named)
    data.gaps, data.spans = gaps, spans
    if gaps:
        warnings.warn(f"{gaps:,} missing value(s) were filled by linear interpolation", stacklevel=2)
    return data


def _fill_gaps(
    values: Float[np.ndarray, "S C"], starts: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, int]:
    """The lengths without the wholly missing steps at each end, which are padding, and the count of values filled."""
    missing = np.isnan(values)
    if not missing.any():
        return lengths, 0
    if (empty := missing.all(0)).any():
        raise UsageError(f"channel {empty.argmax()} has no values")
    steps, owner = np.arange(len(values)), np.repeat(np.arange(len(starts)), lengths)
    ends = np.maximum.reduceat(np.where(missing.all(1), 0, steps + 1), starts)
    if not ends.all():
        raise UsageError(f"sequence {ends.argmin()} has no values")
    real, gaps = steps < ends[owner], 0
    for channel, absent in zip(values.T, missing.T, strict=True):
        known, wanted = np.flatnonzero(~absent), np.flatnonzero(absent & real)
        if not len(wanted):
            continue
        place = np.searchsorted(known, wanted)
        before, after = known[np.maximum(place - 1, 0)], known[np.minimum(place, len(known) - 1)]
        # A neighbour counts only within the same sequence.
        has_before, has_after = owner[before] == owner[wanted], owner[after] == owner[wanted]
        channel[wanted] = np.select(
            [has_before & has_after, has_before, has_after],
            [np.interp(wanted, known, channel[known]), channel[before], channel[after]],
            channel[known].mean(dtype=np.float64),
        )
        gaps += len(wanted)
    return ends - starts, gaps


def _windows(lengths: np.ndarray, window: int, stride: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each window's recording, its first step there, and its group."""
    if lengths.max() < window:
        raise UsageError(f"data.window is {window}, but the longest recording has {lengths.max()} steps")
    counts = np.maximum(lengths - window, 0) // stride + 1
    rows = np.repeat(np.arange(len(lengths)), counts)
    offsets = (np.arange(len(rows)) - (counts.cumsum() - counts)[rows]) * stride
    if len(lengths) > 1:
        return rows, offsets, rows
    # One recording is held out in blocks. Each is at least four windows long, so that few windows straddle two.
    blocks = min(max(lengths[0] // (4 * window), 2), MOST_BLOCKS)
    block = math.ceil(max(lengths[0] / blocks, window) / stride) * stride
    inside = offsets // block == (offsets + window - 1) // block
    return rows[inside], offsets[inside], offsets[inside] // block
