"""Pairs the rows of DataFrames by their ids, and leaves out the columns that name rows.

pandas is imported only when the caller has passed one of its tables, and so has imported it already.
"""

import functools
import inspect
import re
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from favae_jax.metrics.arrays import Data
from favae_jax.metrics.errors import InputError, ScoreWarning

if TYPE_CHECKING:
    import pandas as pd

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

#: What pandas calls a saved index. Such a column is joined on only if no other ids are shared.
INDEX_NAMES = ("unnamed: 0", "index")
ID_NAMES = (*INDEX_NAMES, "id", "idx", "file", "filename", "file_name", "path")
#: The metrics' arguments that have a row for each sample.
CODE_ARGUMENTS, FACTOR_ARGUMENTS = ("codes", "means", "log_variances"), ("factors", "speakers", "targets")


class _Table(NamedTuple):
    """A table under its argument's name. `ids` has the label of each column that may name rows, by its plain name."""

    name: str
    frame: "pd.DataFrame"
    ids: dict[str, Any]


def joins_rows(metric: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make a metric `join` its arguments first, if any of them is a DataFrame or Series."""
    signature = inspect.signature(metric)

    @functools.wraps(metric)
    def joining(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if not any(map(_has_labels, (*args, *kwargs.values()))):
            return metric(*args, **kwargs)
        call = signature.bind(*args, **kwargs)
        tables = {name: call.arguments.get(name) for name in (*CODE_ARGUMENTS, *FACTOR_ARGUMENTS)}
        call.arguments.update(join({name: table for name, table in tables.items() if table is not None}))
        return metric(*call.args, **call.kwargs)

    return joining


def join(tables: Mapping[str, Data]) -> dict[str, Data]:
    """The metrics' arguments without their ids, each DataFrame in the order of the first one's rows.

    Codes can be a list of DataFrames, one for each member. An array has no ids, so it stays as it is.
    """
    factors = next((tables[name] for name in FACTOR_ARGUMENTS if name in tables), None)
    first: _Table | None = None

    def joined(name: str, data: Data) -> Data:
        nonlocal first
        if not _has_labels(data):
            return data
        if isinstance(data, list | tuple):
            return [joined(name, member) for member in data]
        table = (
            _factor_table(name, data, first) if name in FACTOR_ARGUMENTS else _code_table(name, data, factors)
        )
        first = first or table
        keys, own_keys = ([], []) if table is first else _keys(first, table)
        frame = table.frame.drop(columns=_naming_columns(table, own_keys))
        if table is not first:
            frame = _in_order(first, table, keys, own_keys, frame)
        if frame.columns.empty:
            raise InputError(f"the {name} have no column besides their ids")
        frame = frame.reset_index(drop=True)  # so that a second join changes nothing
        return frame.squeeze(axis=1) if data.ndim == 1 else frame

    return {name: joined(name, data) for name, data in tables.items()}


def plain_name(label: Any) -> str:
    """A column's name, as it is compared with another table's."""
    return str(label).strip().casefold()


def is_id_name(label: Any) -> bool:
    """Whether a column's name says that it holds ids, as `file` and `trial_id` do."""
    return plain_name(label) in ID_NAMES or plain_name(label).endswith(("_id", " id"))


def before_latents(labels: Any) -> list[Any]:
    """The columns before `z0`, where `favae encode` writes the ids."""
    names = [*map(plain_name, labels)]
    return list(labels)[: names.index("z0")] if "z0" in names else []


def _has_labels(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and getattr(data[0], "ndim", 0) == 2 and hasattr(data[0], "iloc")
    return hasattr(data, "iloc")


def _with_index_columns(data: Data, default: str) -> tuple["pd.DataFrame", list[Any]]:
    """A DataFrame with the named levels of its index also as columns, and those names."""
    frame = data.to_frame(default if data.name is None else data.name) if data.ndim == 1 else data
    levels = [name for name in frame.index.names if isinstance(name, str)]
    return frame.assign(**{name: frame.index.get_level_values(name) for name in levels}), levels


def _is_unique(columns: "pd.DataFrame") -> bool:
    return not columns.head(1000).duplicated().any() and not columns.duplicated().any()


def _code_table(name: str, data: Data, factors: Data) -> _Table:
    """Text is never a latent. Whole numbers can be, so they are ids only beside floats, and where that is confirmed."""
    frame, ids = _with_index_columns(data, "z0")
    kinds = {label: dtype.kind for label, dtype in frame.dtypes.items()}
    texts = [
        label for label, kind in kinds.items() if kind in "mM" or (kind == "O" and _is_text(frame[label]))
    ]
    whole = [label for label, kind in kinds.items() if kind in "iu" and isinstance(label, str)]
    whole = whole if "f" in kinds.values() else []
    leading = before_latents(kinds)
    ids += [label for label in kinds if is_id_name(label)]
    ids += [label for label in leading if label in (*texts, *whole)]
    ids += [label for label in kinds if plain_name(label) == "start" and (ids or label in leading)]
    if _has_labels(factors) and factors.ndim == 2:
        ids += [label for label in leading if plain_name(label) in map(plain_name, factors)]
        shared = [label for label in (*texts, *whole) if label in factors]
        ids += [label for label in shared if label in texts]
        if 0 < len(shared) < factors.shape[1] and _is_unique(factors[shared]):
            ids += shared
    others = [
        label
        for label in (*texts, *whole)
        if label not in ids and (label in texts or _is_unique(frame[[label]]))
    ]
    if others:
        _warn(f"columns that name or label rows are left out of the {name}: {', '.join(map(str, others))}")
    return _Table(name, frame, {plain_name(label): label for label in (*ids, *others)})


def _is_text(column: "pd.Series") -> bool:
    """Text under a latent's name is a fault, which the metric reports."""
    is_latent = re.fullmatch(r"z\d+", plain_name(column.name))
    return not is_latent and any(isinstance(cell, str) for cell in column.head(1))


def _factor_table(name: str, data: Data, codes: _Table | None) -> _Table:
    frame, ids = _with_index_columns(data, "factor_0")
    if data.ndim == 2:
        ids += [label for label in frame if codes and plain_name(label) in codes.ids]
        named = [label for label in frame if plain_name(label) in (*ID_NAMES, "start")]
        if any(map(is_id_name, named)) and _is_unique(frame[named]):
            ids += [
                label
                for label in named
                if is_id_name(label) or not _is_unique(frame[named].drop(columns=label))
            ]
        ids += [label for label in frame if is_id_name(label) and _is_unique(frame[[label]])]
    return _Table(name, frame, {plain_name(label): label for label in ids})


def _naming_columns(table: _Table, keys: list[Any]) -> list[Any]:
    """The columns to leave out. A factor, such as a label that was saved with the codes too, can be among the ids."""
    if table.name not in FACTOR_ARGUMENTS:
        return list(table.ids.values())
    unique = [key for key in keys if plain_name(key) != "start" and _is_unique(table.frame[[key]])]
    named = [label for name, label in table.ids.items() if name in (*ID_NAMES, "start")]
    return list({*(unique[:1] or keys), *named, *table.frame.index.names} & set(table.frame.columns))


def _counts_rows(ids: "pd.Series | pd.Index") -> bool:
    """Whether ids are just the row numbers, from 0 or 1."""
    first = str(ids.to_numpy()[0]) if len(ids) else ""
    numbers = np.arange(len(ids)) + (first == "1")
    return first in ("0", "1") and np.array_equal(
        ids, numbers if ids.dtype.kind in "iu" else numbers.astype(str)
    )


def _keys(first: _Table, other: _Table) -> tuple[list[Any], list[Any]]:
    """Each table's columns to join on; none, to join on the index."""
    shared = [name for name in first.ids if name in other.ids]
    if names := [name for name in shared if name not in INDEX_NAMES] or shared[:1]:
        return [first.ids[name] for name in names], [other.ids[name] for name in names]
    if not first.ids or not other.ids:
        return [], []
    # Ids under different names, such as `file` and `filename`, are joined on if their values bear that out.
    labels = [table.ids[min(table.ids, key=lambda name: name in INDEX_NAMES)] for table in (first, other)]
    wanted, given = first.frame[labels[0]].astype(str), other.frame[labels[1]].astype(str)
    counting = [label for label, ids in zip(labels, (wanted, given), strict=True) if _counts_rows(ids)]
    if np.array_equal(wanted, given) or (counting and not wanted.isin(given).any()):
        return [], []
    if any(plain_name(label) in INDEX_NAMES for label in counting):
        raise InputError(
            f"column {counting[0]!r} may be ids or only row numbers; to join the {first.name} and the {other.name} "
            f"on {labels[0]!r} and {labels[1]!r}, give both one name, or remove it to pair the rows in order"
        )
    return labels[:1], labels[1:]


def _row_ids(table: _Table, keys: list[Any]) -> list["pd.Series | pd.Index"]:
    index = table.frame.index
    columns = [table.frame[key] for key in keys] or [index.get_level_values(k) for k in range(index.nlevels)]
    if any(column.hasnans for column in columns):
        raise InputError(f"some rows of the {table.name} have no id")
    return columns


def _in_order(
    first: _Table, other: _Table, keys: list[Any], other_keys: list[Any], frame: "pd.DataFrame"
) -> "pd.DataFrame":
    """The row of `frame`, which holds the values of `other`, for each row of `first`."""
    import pandas as pd

    if not keys and first.frame.index.equals(other.frame.index):
        return frame
    own, theirs = _row_ids(first, keys), _row_ids(other, other_keys)
    is_index = not keys or plain_name(keys[0]) in INDEX_NAMES
    if len(first.frame) != len(frame) and is_index and _counts_rows(own[0]):
        return frame  # these are row numbers, so the metric reports the two shapes
    on = ", ".join(map(str, keys)) or "the index"
    if len(own) != len(theirs):
        raise InputError(f"the {first.name} and the {other.name} have indices with different levels")
    # A file holds as text what another holds as numbers.
    pairs = [
        (a, b) if a.dtype.kind in "iuf" and b.dtype.kind in "iuf" else (a.astype(str), b.astype(str))
        for a, b in zip(own, theirs, strict=True)
    ]
    wanted, given = (
        pd.MultiIndex.from_arrays(side) if len(side) > 1 else pd.Index(side[0])
        for side in zip(*pairs, strict=True)
    )
    if wanted.equals(given):
        return frame
    if not given.is_unique:
        frame, given = _one_row_each(other.name, frame, given, on), given.unique()
    rows = given.get_indexer(wanted)
    if len(unmatched := wanted[rows < 0]):
        raise InputError(
            f"joined on {on}, {len(unmatched):,} of the {len(wanted):,} rows of the {first.name} are not in the "
            f"{other.name}, such as {_first(unmatched)} (the {other.name} begin with {_first(given)}); "
            "to pair the rows in order instead, give one of them as an array or without ids"
        )
    if len(unused := given.delete(rows)):
        _warn(f"{len(unused):,} id(s) of the {other.name}, such as {_first(unused)}, have no {first.name}")
    if not wanted.is_unique and len(first.ids) <= max(len(keys), 1):
        repeated = _first(wanted[wanted.duplicated()])
        _warn(f"ids such as {repeated} are repeated in the {first.name}; each such row is scored")
    return frame.iloc[rows]


def _one_row_each(name: str, frame: "pd.DataFrame", ids: "pd.Index", on: str) -> "pd.DataFrame":
    """Each id's first row. In a table of steps, the columns that change within most ids are not factors."""
    varies = frame.groupby(ids.factorize()[0]).nunique(dropna=False) > 1
    stepwise = varies.columns[varies.mean() > 0.5] if name in FACTOR_ARGUMENTS else varies.columns[:0]
    conflicts = varies if len(stepwise) == frame.shape[1] else varies.drop(columns=stepwise)
    if len(found := np.argwhere(conflicts)):
        row, column = found[0]
        raise InputError(
            f"joined on {on}, {_first(ids.unique()[row:])} is repeated in the {name} with different "
            f"values of {conflicts.columns[column]!r}; give each id one row, or give both tables "
            "the columns that tell the rows apart"
        )
    if len(stepwise):
        _warn(f"columns that change within an id are left out of the {name}: {', '.join(map(str, stepwise))}")
    return frame.drop(columns=stepwise)[~ids.duplicated()]


def _first(ids: "pd.Index") -> str:
    return repr(ids[:1].tolist()[0])


def _warn(message: str) -> None:
    warnings.warn(message, ScoreWarning, stacklevel=6)
