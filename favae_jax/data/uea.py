"""The .ts format of the UEA and UCR time-series archives."""

import numpy as np
from etils import epath

from favae_jax.data.dataset import Dataset
from favae_jax.data.limits import read_whole
from favae_jax.data.options import ReadOptions
from favae_jax.data.recordings import from_rows
from favae_jax.errors import UsageError


def read_ts(path: epath.Path, options: ReadOptions) -> Dataset:
    """The class label or regression target becomes the one factor."""
    text = read_whole(path).decode("utf-8-sig", errors="replace")
    lines = [(number, line) for number, raw in enumerate(text.splitlines(), 1) if (line := raw.strip())]
    lines = [(number, line) for number, line in lines if not line.startswith(("#", "%"))]
    start = next((i for i, (_, line) in enumerate(lines) if line.lower() == "@data"), None)
    if start is None or start == len(lines) - 1:
        raise UsageError("it has no @data line followed by sequences; is it a whole .ts file?")
    header = {line.split()[0].lower(): line.split()[1:] for _, line in lines[:start]}

    def says(tag: str) -> bool:
        return [word.lower() for word in header.get(tag, [])[:1]] == ["true"]

    def stated(tag: str) -> int | None:
        return int(header[tag][0]) if header.get(tag) else None

    if says("@timestamps"):
        raise UsageError("it has time stamps, which are not supported; resample it to even steps")
    classes = {name.casefold() for name in header["@classlabel"][1:]} if says("@classlabel") else set()
    labelled = says("@classlabel") or says("@targetlabel")
    channels = 1 if says("@univariate") else stated("@dimensions") or stated("@dimension")
    length = stated("@serieslength") if says("@equallength") else None

    rows, labels = [], []
    for number, line in lines[start + 1 :]:
        fields = line.split(":")
        label = fields.pop().strip().casefold() if labelled else ""
        channels = channels or len(fields)
        try:
            if len(fields) != channels or not fields or (labelled and not label):
                raise ValueError(
                    f"expected {channels} channel(s){' and a label' * labelled}; is the file cut short?"
                )
            if classes and label not in classes:
                raise ValueError(f"the label {label!r} is not among the header's classes")
            rows.append(_sequence(fields, length))
            labels.append(float(label) if says("@targetlabel") else label)
        except ValueError as error:
            raise UsageError(f"line {number}: {error}") from None
        length = len(rows[-1]) if says("@equallength") else None
    factors = {"class" if says("@classlabel") else "target": np.array(labels)} if labelled else {}
    return from_rows(rows, factors, options)


def _sequence(fields: list[str], length: int | None) -> np.ndarray:
    channels = [np.array(field.replace("?", "nan").split(","), np.float64) for field in fields]
    length = length or len(channels[0])
    for channel in channels:
        if len(channel) != length:
            raise ValueError(f"a channel has {len(channel)} values where {length} were expected")
        if np.isinf(channel).any():
            raise ValueError("a value is infinite")
    return np.stack(channels, 1)
