"""Sequences from tables with a row for each step (CSV, Parquet), and from the UCR archive's row for each sequence."""

import os
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from etils import epath

from favae_jax.data.dataset import Dataset
from favae_jax.data.delimited import distinct_texts, split_text
from favae_jax.data.folders import Folder, blaming, natural
from favae_jax.data.labels import Columns, file_factors
from favae_jax.data.limits import MOST_TEXT_BYTES, check_bytes, read_whole
from favae_jax.data.options import ReadOptions
from favae_jax.data.recordings import from_steps
from favae_jax.errors import UsageError, unknown

SUFFIXES = (".csv", ".tsv")
ID_NAMES = ("id", "sequence", "sequence_id", "series", "series_id", "recording", "recording_id", "unique_id")
TIME_NAMES = ("time", "timestamp", "t", "step", "timestep", "time_step", "frame", "datetime", "date")
LABEL_NAMES = ("label", "class", "target")


def read_csv(path: epath.Path, options: ReadOptions) -> Dataset:
    """A long table, one recording, or a UCR file."""
    sheet = split_text(read_whole(path))
    if sheet.names is None and path.suffix.lower() == ".tsv" and not options.window:
        label, *steps = sheet.values(gaps=True)
        lengths = np.full(len(label), len(steps))
        return from_steps(np.stack(steps, 1).ravel(), lengths, {"class": label}, {}, options)
    return _from_table(sheet.without_row_numbers().columns(gaps=True), options)


def read_parquet(path: epath.Path, options: ReadOptions) -> Dataset:
    """A long table or one recording."""
    import pyarrow as pa
    import pyarrow.parquet

    def values(name: str, column: pa.ChunkedArray) -> np.ndarray:
        if pa.types.is_nested(column.type):
            raise UsageError(f"column {name!r} holds lists or records; give each step a row")
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if column.type in (pa.string(), pa.large_string()) and not column.null_count:
            texts, codes = distinct_texts(column)
            return np.array(texts, object)[codes]
        is_number = pa.types.is_decimal(column.type) or (
            pa.types.is_boolean(column.type) and column.null_count
        )
        array = (column.cast(pa.float64()) if is_number else column).to_numpy()
        if column.null_count and array.dtype.kind != "f":
            raise UsageError(f"column {name!r} has {column.null_count} missing value(s)")
        return array

    with pyarrow.parquet.ParquetFile(os.fspath(path)) as file:
        check_bytes(8 * file.metadata.num_rows * file.metadata.num_columns, "the table")
        table = file.read()
    if not len(table):
        raise UsageError("it has no rows")
    names = [
        name for name in table.column_names if not name.startswith("__index_level_")
    ]  # pandas' row numbers
    return _from_table({name: values(name, table[name]) for name in names}, options)


def read_csv_folder(folder: Folder, files: Sequence[str], options: ReadOptions) -> Dataset:
    """One sequence for each file."""
    return from_files(folder, files, options, _csv_columns)


def _csv_columns(content: bytes) -> Columns:
    return split_text(content).without_row_numbers().columns(gaps=True)


def from_files(
    folder: Folder,
    files: Sequence[str],
    options: ReadOptions,
    parse: Callable[[bytes], Columns],
    all_channels: bool = False,
) -> Dataset:
    """One sequence for each file's columns, matched by name. With `all_channels`, none is a factor."""
    check_bytes(sum(map(folder.size, files)), "the files", MOST_TEXT_BYTES)
    factors, tables = file_factors(folder, files, options), list[Columns]()
    for name in files:
        with blaming(name):
            table = parse(folder.read(name))
            first, own = tables[0] if tables else table, {key.casefold(): table[key] for key in table}
            if set(own) != {key.casefold() for key in first}:
                odd = ", ".join(sorted(own.keys() ^ {key.casefold() for key in first})[:12])
                raise UsageError(f"its columns differ from those of {files[0]}: only one of them has {odd}")
            tables.append({key: own[key.casefold()] for key in first})
    for key in tables[0]:
        if (
            len(
                kinds := {table[key].dtype == object: name for table, name in zip(tables, files, strict=True)}
            )
            > 1
        ):
            raise UsageError(f"column {key!r} holds text in {kinds[True]} but numbers in {kinds[False]}")
    columns = {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}
    owner = np.repeat(np.arange(len(files)), [len(next(iter(table.values()))) for table in tables])
    for key in _named(columns, options.id, ID_NAMES):
        del columns[key]
    if all_channels:
        columns = {key: columns[key] for key in _named(columns, options.channels) or columns}
        options = options.model_copy(update={"channels": tuple(columns)})
    return _sequences(columns, owner, files, factors, options, {"file": np.array(files)})


def _named(columns: Columns, given: Sequence[str] | None, usual: Sequence[str] = ()) -> list[str]:
    """The columns that the user named, or else the first with a usual name. Case and spaces do not matter."""

    def plain(name: str) -> str:
        return name.casefold().replace(" ", "_")

    titles = {plain(title): title for title in columns}
    for name in given or ():
        if plain(name) not in titles:
            raise unknown("column", name, columns)
    if given is not None:
        return [titles[plain(name)] for name in given]
    # A unit may follow, as in "Time (s)".
    return [title for name in usual for key, title in titles.items() if key.split("(")[0].strip("_") == name][
        :1
    ]


def _from_table(columns: Columns, options: ReadOptions) -> Dataset:
    import pandas as pd

    keys = _named(columns, options.id, ID_NAMES)
    if not keys and not options.window:
        raise UsageError(
            "it needs a row for each step and a column that is the same throughout a sequence. Name one of "
            f"{', '.join(list(columns)[:12])} with data.id, or cut one long recording with data.window"
        )
    owner = np.zeros(len(next(iter(columns.values()))), np.intp)
    for key in keys:
        codes, ids = pd.factorize(columns[key])
        if codes.min() < 0:
            raise UsageError(f"column {key!r} has missing values")
        ranks = np.argsort([natural(str(text)) for text in ids] if ids.dtype == object else ids).argsort()
        owner = pd.factorize(owner * len(ids) + ranks[codes], sort=True)[0] if owner.any() else ranks[codes]
    examples = np.empty(owner.max() + 1, np.intp)
    examples[owner] = np.arange(len(owner))
    names = [" ".join(str(columns[key][row]) for key in keys) or "0" for row in examples]
    ids = {key: columns[key][examples] for key in keys}
    firsts = np.unique(owner, return_index=True)[1]
    if len(keys) == 1 and keys[0].casefold() not in map(str.casefold, options.factors or ()):
        del columns[keys[0]]
    data = _sequences(columns, owner, names, {}, options, ids)
    ranks = np.arange(len(data)) if data.groups is None else data.groups
    if (np.diff(firsts) > 0).all():
        return data
    return data.replaced(ranks=ranks).rows(np.argsort(firsts[ranks], kind="stable"))


def _sequences(
    columns: Columns,
    owner: np.ndarray,
    names: Sequence[str],
    factors: Columns,
    options: ReadOptions,
    ids: Columns,
) -> Dataset:
    """Sort the rows, of which `owner` gives the sequence, and tell the channels from the factors."""
    channels, stepwise = _named(columns, options.channels), {}
    times = _named({key: columns[key] for key in columns if key not in channels}, options.time, TIME_NAMES)
    order = _in_time(columns.pop(times[0]), times[0], owner, names) if times else _order(owner)
    owner, lengths = owner[order], np.bincount(owner)
    starts = lengths.cumsum() - lengths
    if lengths.max() == 1:
        raise UsageError("every sequence has one row; a table needs a row for each step")
    wanted = {name.casefold() for name in (*(options.factors or ()), *(options.id or ()), *LABEL_NAMES)}
    for key in columns:
        column = columns[key] = columns[key][order]
        if key in channels:
            continue
        is_factor, first = column.dtype.kind not in "biuf" or key.casefold() in wanted, column[: lengths[0]]
        if not is_factor and not options.channels and (first[1:] > first[:-1]).any():
            channels.append(key)  # as it would be below, without a pass over every row
            continue
        # A factor may be written on only some of a sequence's rows.
        value = np.fmax.reduceat(column, starts) if column.dtype.kind == "f" else column[starts]
        differs = (column != np.repeat(value, lengths)) & (column == column)
        if not differs.any() and (is_factor or options.channels or len(np.unique(value)) > 1):
            factors[key] = value
        elif not is_factor and not options.channels:
            channels.append(key)
        elif key.casefold() in wanted or not options.channels:
            if not options.window:
                row = differs.argmax()
                raise UsageError(
                    f"column {key!r} is neither a channel of numbers nor one value for each sequence: sequence "
                    f"{names[owner[row]]} has {value[owner[row]]} and {column[row]}. "
                    "Name the channels with data.channels, or a column of times with data.time"
                )
            stepwise[key] = column
    if not channels:
        raise UsageError("no column holds numbers that change within a sequence")
    for key in channels:
        if columns[key].dtype.kind not in "biuf" or np.isnan(columns[key]).all():
            raise UsageError(f"column {key!r} holds no numbers; name the channels with data.channels")
    values = np.stack([columns.pop(key) for key in channels], 1)
    data = from_steps(values, lengths, factors, stepwise, options, ids)
    data.channel_names = tuple(channels)
    return data


def _order(*keys: np.ndarray) -> np.ndarray | slice:
    """The stable order of the rows by the first key, then by the next. Most tables are in it already."""
    is_sorted = np.True_
    for key in reversed(keys):
        is_sorted = (key[1:] > key[:-1]) | ((key[1:] == key[:-1]) & is_sorted)
    return slice(None) if is_sorted.all() else np.lexsort(keys[::-1])


def _in_time(times: np.ndarray, title: str, owner: np.ndarray, names: Sequence[str]) -> np.ndarray | slice:
    """The order of the rows by sequence, then by time."""
    import pandas as pd

    numbers = times
    if times.dtype.kind not in "iuf":
        dates = pd.to_datetime(
            pd.Index(times).astype(str) if times.dtype == object else times,
            format="ISO8601",
            utc=True,
            errors="coerce",
        )
        if dates.hasnans:
            raise UsageError(
                f"column {title!r} has {times[dates.isna().argmax()]!r}; write times as numbers or as "
                "2024-12-31 23:59:59, or set data.time=[] to keep the order of the rows"
            )
        numbers = dates.asi8
    if np.isnan(numbers).any():
        raise UsageError(f"column {title!r} has missing values")
    order = _order(owner, numbers)
    within = np.diff(owner[order]) == 0
    steps = np.diff(numbers[order])[within]
    if not steps.all():
        row = np.arange(len(owner))[order][:-1][within][steps.argmin()]
        raise UsageError(
            f"sequence {names[owner[row]]} has two rows at {title} {times[row]}; "
            "if more columns tell the sequences apart, name them all with data.id"
        )
    if (
        len(steps)
        and steps.max() > 1.5 * steps.min()
        and (jumps := np.count_nonzero(steps > 1.5 * np.median(steps)))
    ):
        warnings.warn(
            f"column {title!r} jumps {jumps:,} time(s), but rows are read as evenly spaced", stacklevel=2
        )
    return order
