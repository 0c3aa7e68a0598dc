"""Tables of codes or factors from .npy, .npz and .csv files."""

import os
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from favae_jax.data.delimited import split_text
from favae_jax.data.folders import blaming
from favae_jax.data.limits import read_whole


class Table(NamedTuple):
    #: As stored for .npy and .npz; (rows, columns) for CSV, of objects if the columns differ in type.
    values: np.ndarray
    #: The columns' names, if the file has them.
    names: tuple[str, ...] | None


def read_table(path: str | os.PathLike[str], key: str | None = None, rows: int | None = None) -> Table:
    """Read codes or factors. Nothing is unpickled, and any fault is a `UsageError` that names the file.

    Args:
        path: A .npy, .npz, .csv or .tsv file.
        key: The array to take from an .npz that holds several.
        rows: The number of rows expected. It settles whether a CSV file's first row is a header where
            that could be either, as with "0,1,2" above whole numbers.
    """
    path = Path(path)
    with blaming(path):
        if path.suffix.lower() in (".npy", ".npz"):
            return _read_array(path, key)
        if path.suffix.lower() not in (".csv", ".tsv"):
            raise ValueError("expected a .npy, .npz, .csv or .tsv file")
        sheet = split_text(read_whole(path), rows=rows).without_row_numbers()
        columns = [column.astype(str) if column.dtype == object else column for column in sheet.values()]
        return Table(_side_by_side(columns), sheet.names)


def _read_array(path: Path, key: str | None) -> Table:
    try:
        with path.open("rb") as file:
            array = np.load(file, allow_pickle=False)
            if isinstance(array, np.lib.npyio.NpzFile):
                array = array[_array_name(array.files, key)]
    except LookupError as error:
        raise ValueError(*error.args) from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            "not a complete NumPy file of numbers or strings (pickled objects are never loaded)"
        ) from error
    if not isinstance(array, np.ndarray) or array.ndim == 0 or array.size == 0:
        raise ValueError("holds no table")
    if array.dtype.names:
        return Table(_side_by_side([array[name] for name in array.dtype.names]), array.dtype.names)
    return Table(array, None)


def _array_name(names: Sequence[str], key: str | None) -> str:
    if len(names) == 1:
        return names[0]
    if key is None or key not in names:
        wanted = f"a single array or one named {key!r}" if key else "a single array"
        raise LookupError(f"expected {wanted}, but found: {', '.join(names) or 'none'}")
    return key


def _side_by_side(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Columns of different types become objects, so that integer classes are not taken for continuous."""
    is_mixed = len({column.dtype.kind for column in columns}) > 1
    return np.stack([column.astype(object) if is_mixed else column for column in columns], axis=-1)
