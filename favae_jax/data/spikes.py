"""Finds a few values, such as -9999 for a missing reading, that carry nearly all of a channel's variance.

Standardising such a channel squeezes its real signal to almost nothing, and the model then learns little from it.
"""

import numpy as np
from jaxtyping import Float

from favae_jax.data.dataset import Dataset
from favae_jax.data.scaling import real_steps

#: Spikes take at most this many distinct values, and carry at least this share of the variance.
MAX_VALUES, MIN_VARIANCE_SHARE = 10, 0.9
#: A spike lies this many times the range of the other values away from them, and fills at most this share of the cells.
MIN_GAP, MAX_CELL_SHARE = 30, 0.1
#: Less is asked of a repeated value that is as large as a code for missing data is.
MIN_CODE, MIN_CODE_GAP, MAX_CODE_CELL_SHARE = 99, 3, 0.5
#: With fewer other cells than this away from their commonest value, the spikes are the channel's signal.
MIN_SIGNAL_CELLS = 20
PROBED_CELLS = 4096


def describe_spikes(data: Dataset) -> str | None:
    """A message about the first channel that has spikes, or None if none has."""
    if data.pixels:
        return None
    for index, channel in enumerate(real_steps(data).T):
        if spikes := _spikes(channel):
            name = repr(data.channel_names[index]) if data.channel_names else index
            values = ", ".join(spikes)
            return (
                f"nearly all the variance of channel {name} is in {sum(spikes.values()):,} of its "
                f"{len(channel):,} values ({values}), so training would ignore the rest. If they mean that a "
                f"reading is missing, set 'data.missing=[{values}]'; if they are real, set data.allow_spikes=true"
            )
    return None


def _spikes(channel: Float[np.ndarray, " S"]) -> dict[str, int]:
    """The count of each spike's value, by its text."""
    # The range of a few cells without their extremes is within that of the real signal. It spares most sorts.
    inner = np.unique(channel[:: max(len(channel) // PROBED_CELLS, 1)])[MAX_VALUES:-MAX_VALUES]
    if len(inner) and float(channel.max()) - float(channel.min()) < MIN_CODE_GAP * float(np.ptp(inner)):
        return {}
    stored, counts = np.unique(channel, return_counts=True)
    values = stored.astype(np.float64)
    # The narrowest signal comes first, so that every spike is named at once.
    for total in range(min(MAX_VALUES, len(values) - 2), 0, -1):
        for low in range(total + 1):
            rest = slice(low, len(values) - total + low)
            spikes = [*range(low), *range(rest.stop, len(values))]
            if _are_spikes(values, counts, spikes, rest):
                return {_text(stored[k]): int(counts[k]) for k in spikes}
    return {}


def _are_spikes(values: np.ndarray, counts: np.ndarray, spikes: list[int], rest: slice) -> bool:
    low, high = values[rest][[0, -1]]
    gaps = np.maximum(low - values[spikes], values[spikes] - high) / (high - low)
    is_code = (np.abs(values[spikes]) >= MIN_CODE) & (counts[spikes] > 1)
    return bool(
        (gaps > np.where(is_code, MIN_CODE_GAP, MIN_GAP)).all()
        and counts[spikes].sum() < counts.sum() * (MAX_CODE_CELL_SHARE if is_code.any() else MAX_CELL_SHARE)
        and counts[rest].sum() - counts[rest].max() >= MIN_SIGNAL_CELLS
        and _scatter(values[rest], counts[rest]) < (1 - MIN_VARIANCE_SHARE) * _scatter(values, counts)
    )


def _scatter(values: np.ndarray, counts: np.ndarray) -> float:
    return float(counts @ (values - np.average(values, weights=counts)) ** 2)


def _text(value: np.floating) -> str:
    """The shortest text that reads back as the value, in a form that YAML takes for a number."""
    if abs(value) < 1e15:
        return np.format_float_positional(value, trim="-")
    return np.format_float_scientific(value, trim="0")
