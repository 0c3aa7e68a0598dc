"""Files of named arrays: .npy, .npz, HDF5 and MATLAB. Nothing is unpickled."""

import collections
import io
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from etils import epath

from favae_jax.data.dataset import Dataset, checked_lengths, factor_columns
from favae_jax.data.limits import MOST_ARRAY_BYTES, check_bytes, read_whole
from favae_jax.data.options import ReadOptions
from favae_jax.data.recordings import from_rows, from_steps
from favae_jax.data.stored import stored_pixels
from favae_jax.errors import UsageError, unknown

#: Larger arrays of pixels are left in their files.
EAGER_BYTES = 2**28
DSPRITES = ("shape", "scale", "orientation", "x", "y")
SHAPES3D = ("floor_hue", "wall_hue", "object_hue", "scale", "shape", "orientation")
#: Frey Faces has an image of this shape in each column.
FREY = (28, 20, 1)
TRAJECTORY = ("states", "actions")
LABELS = ("labels", "label", "y")


def read_numpy(path: epath.Path, options: ReadOptions) -> Dataset:
    """One array, or an archive with `x` and optionally `factors`, `factor_names` and `lengths`."""
    with path.open("rb") as file:
        if not file.read(6).startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
            raise UsageError("it is not a NumPy file")
    local = os.path.isfile(path)
    try:
        source = os.fspath(path) if local else io.BytesIO(read_whole(path, MOST_ARRAY_BYTES))
        stored = np.load(source, "r" if local else None, allow_pickle=False)
    except ValueError as error:
        if "object" in str(error).lower():
            raise UsageError("it holds Python objects, and pickles are never loaded") from None
        raise UsageError(f"it is truncated or damaged ({error})") from None
    if isinstance(stored, np.ndarray):
        return _dataset(path, {"x": stored}, "x", options)
    with stored:
        check_bytes(sum(member.file_size for member in stored.zip.infolist()), "its arrays")
        if _is_trajectories(stored, options):
            return _trajectories(path, stored, options)
        name = options.array or ("imgs" if "latents_classes" in stored and "x" not in stored else "x")
        if name not in stored:
            raise UsageError(f"it has no array named {name!r}, only {stored.files}; choose with data.array")
        return _dataset(path, stored, name, options)


def read_hdf5(path: epath.Path, options: ReadOptions) -> Dataset:
    """Arrays in any group, by their paths."""
    import h5py

    with path.open("rb") as raw:
        if raw.read(6) == b"MATLAB":
            raise UsageError("MATLAB's -v7.3 files are not read; save it with -v7")
    # The file stays open for as long as any of its arrays is in use.
    file, paths = h5py.File(os.fspath(path), "r"), list[str]()
    file.visit(paths.append)
    arrays = {name: file[name] for name in paths if isinstance(file[name], h5py.Dataset) and file[name].shape}
    return _guessed(path, arrays, options)


def read_matlab(path: epath.Path, options: ReadOptions) -> Dataset:
    """Numeric arrays, or cells with one sequence each; a structure's fields are named like `consts/labels`."""
    import scipy.io

    content = read_whole(path)
    try:
        variables = scipy.io.loadmat(io.BytesIO(content))
    except NotImplementedError:
        raise UsageError("MATLAB's -v7.3 files are not read; save it with -v7") from None
    except (scipy.io.matlab.MatReadError, OSError, ValueError, TypeError, IndexError) as error:
        raise UsageError(f"it is not a whole MATLAB file ({error})") from None
    arrays = dict(_variables(variables))
    if list(arrays) == ["ff"] and arrays["ff"].dtype == np.uint8 and len(arrays["ff"]) == math.prod(FREY):
        return Dataset(arrays["ff"].T.reshape(-1, *FREY))
    return _guessed(path, arrays, options)


def _variables(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in variables.items():
        if not isinstance(value, np.ndarray) or not value.size or name.startswith("__"):
            continue
        if value.dtype.names:
            if value.size == 1:
                yield from _variables(
                    {key: value[key].item() for key in value.dtype.names}, f"{prefix}{name}/"
                )
        elif value.dtype == object and all(np.size(cell) == 1 for cell in value.flat):
            yield prefix + name, np.array([np.asarray(cell).item() for cell in value.flat])
        else:  # MATLAB has no vectors, only matrices of one row or column
            yield prefix + name, value.ravel() if value.ndim == 2 and 1 in value.shape else value


def _guessed(path: epath.Path, arrays: dict[str, Any], options: ReadOptions) -> Dataset:
    """The data is `x`, or the only array that could be. Without `factors`, arrays with a value a row stand in."""
    if _is_trajectories(arrays, options):
        return _trajectories(path, arrays, options)
    if options.array and options.array not in arrays:
        raise unknown("array", options.array, arrays)
    names = [name for name in (options.array, "x", "X", "imgs", "images") if name in arrays][:1] or [
        name
        for name, array in arrays.items()
        if (array.ndim > 1 or (isinstance(array, np.ndarray) and array.dtype == object) or len(arrays) == 1)
        and name.lower() not in ("factors", *LABELS)
    ]
    if len(names) != 1:
        listed = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:12]) or "none"
        raise UsageError(f"choose the array that holds the data with data.array; it has: {listed}")
    name, count = str(names[0]), len(arrays[str(names[0])])
    if name == "images" and "labels" in arrays and arrays["labels"].shape == (count, len(SHAPES3D)):
        columns = factor_columns(_loaded(arrays["labels"]), SHAPES3D, count)
        return _dataset(path, arrays, name, options, columns)
    if {"factors", "latents/classes"} & set(arrays):
        return _dataset(path, arrays, name, options)
    columns = {}
    for key, array in arrays.items():
        if key in (name, "lengths") or len(array) != count or key.lower() in ("t", "time"):
            continue
        if array.ndim == 1 and (array.dtype != object or not isinstance(array, np.ndarray)):
            columns[key] = _loaded(array)
        elif array.ndim == 2 and key.lower() in LABELS:
            columns |= {f"{key}_{k}": column for k, column in enumerate(_loaded(array).T)}
    return _dataset(path, arrays, name, options, columns or None)


def _is_trajectories(arrays: Mapping[str, Any], options: ReadOptions) -> bool:
    return not options.array and "x" not in arrays and all(name in arrays for name in TRAJECTORY)


def _trajectories(path: epath.Path, arrays: Mapping[str, Any], options: ReadOptions) -> Dataset:
    """Each state and the action taken in it, side by side. A last state that has no action is left out."""
    states, actions = (np.atleast_3d(_loaded(arrays[name])) for name in TRAJECTORY)
    if (
        {len(arrays[TRAJECTORY[0]].shape), states.ndim, actions.ndim} != {3}
        or len(states) != len(actions)
        or states.shape[1] - actions.shape[1] not in (0, 1)
    ):
        found = " and ".join(str(arrays[name].shape) for name in TRAJECTORY)
        raise UsageError(f"states and actions must be (episodes, steps, size) and match, not {found}")
    x = np.concatenate([states[:, : actions.shape[1]], actions], 2)
    data = _dataset(path, collections.ChainMap({"x": x}, arrays), "x", options)  # type: ignore[arg-type]
    parts = {"state": states, "action": actions}
    data.channel_names = tuple(f"{kind}_{i}" for kind, part in parts.items() for i in range(part.shape[2]))
    return data


def _loaded(array: Any) -> np.ndarray:
    check_bytes(array.nbytes, "the array")
    if (
        hasattr(array, "asstr")
        and array.dtype.kind in "OS"
        and (array.dtype.metadata or {}).get("vlen", str) in (str, bytes)
    ):
        return array.asstr()[()].astype(str)
    return np.array(array) if isinstance(array, np.memmap) else np.asarray(array)


def _dataset(
    path: epath.Path, arrays: Mapping[str, Any], name: str, options: ReadOptions, factors: Any = None
) -> Dataset:
    x = arrays[name]
    names, lengths = (_loaded(arrays[key]) if key in arrays else None for key in ("factor_names", "lengths"))
    classes = [key for key in ("latents_classes", "latents/classes") if key in arrays and name == "imgs"]
    if classes:  # dSprites, whose first factor is its one colour
        factors, names = _loaded(arrays[classes[0]])[:, 1:], np.array(DSPRITES)
    elif "factors" in arrays and factors is None:
        factors = _loaded(arrays["factors"])
    titles = None if names is None or isinstance(factors, dict) else names.tolist()
    if x.ndim > 3 or (x.ndim == 3 and (options.resolution or name in ("imgs", "images"))):
        if x.nbytes > EAGER_BYTES and os.path.isfile(path):
            return Dataset(stored_pixels(x, path, name, bool(classes)), factors, titles, lengths)
        return Dataset(_loaded(x).reshape(x.shape + (1,) * (x.ndim == 3)), factors, titles, lengths)
    x = _loaded(x)
    if x.dtype == object:
        return from_rows(_time_first(list(x.flat)), factor_columns(factors, titles, x.size), options)
    if x.dtype.kind not in "biuf" or not x.size or not x.ndim:
        return Dataset(x)  # which says what is wrong
    if options.window and x.ndim < 3 and lengths is None:
        if x[0].size > len(x):
            raise UsageError(f"with data.window, an array {x.shape} must be one recording (steps, channels)")
        return from_steps(x, np.array([len(x)]), {}, factor_columns(factors, titles, len(x)), options)
    lengths = None if lengths is None or x.ndim == 1 else checked_lengths(lengths, x.shape)
    steps = x if lengths is None else x[np.arange(x.shape[1]) < lengths[:, None]]
    if x.ndim == 1 or not (options.window or np.isnan(steps).any()):
        return Dataset(x, factors, titles, lengths)
    if lengths is None:
        steps, lengths = x.reshape(-1, *x.shape[2:]), np.full(len(x), x.shape[1])
    return from_steps(steps, lengths, factor_columns(factors, titles, len(x)), {}, options)


def _time_first(cells: list[np.ndarray]) -> list[np.ndarray]:
    """Time is the axis whose length differs between the cells, or else the longer one."""
    cells = [np.atleast_2d(cell) for cell in cells]
    rows, columns = ({cell.shape[axis] for cell in cells} for axis in (0, 1))
    across = len(rows) == 1 and (len(columns) > 1 or max(columns) > max(rows))
    return [cell.T for cell in cells] if across else cells
