"""From the name of a data source to a `Dataset`."""

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from etils import epath

from favae_jax.data import audio, bvh, columns, idx, images
from favae_jax.data.arrays import read_hdf5, read_matlab, read_numpy
from favae_jax.data.dataset import Dataset
from favae_jax.data.dsprites import dsprites
from favae_jax.data.folders import Folder, blaming, suffix
from favae_jax.data.labels import is_table
from favae_jax.data.lazy import binarised
from favae_jax.data.options import ReadOptions
from favae_jax.data.reaching import GENERATORS
from favae_jax.data.sprites import is_sprites, read_sprites
from favae_jax.data.tfds import read_tfds
from favae_jax.data.uea import read_ts
from favae_jax.errors import UsageError

READERS: dict[str, Callable[[epath.Path, ReadOptions], Dataset]] = {
    ".npy": read_numpy,
    ".npz": read_numpy,
    ".ts": read_ts,
    ".csv": columns.read_csv,
    ".tsv": columns.read_csv,
    ".parquet": columns.read_parquet,
    ".mat": read_matlab,
    ".h5": read_hdf5,
    ".hdf5": read_hdf5,
}
#: The files that the imitation presets read.
DEMONSTRATIONS = ("jaco.npz", "walker.npz", "humanoid.npz")
FOLDER_READERS: dict[tuple[str, ...], Callable[[Folder, Sequence[str], ReadOptions], Dataset]] = {
    images.SUFFIXES: images.read_images,
    audio.SUFFIXES: audio.read_audio,
    bvh.SUFFIXES: bvh.read_bvh,
    columns.SUFFIXES: columns.read_csv_folder,
}


def read(source: str | os.PathLike[str], options: ReadOptions | None = None) -> Dataset:
    """A built-in set, a file, a folder, a .zip of a folder, or `tfds:NAME`; docs/data.md lists the formats."""
    source, options = os.fspath(source), options or ReadOptions()
    with blaming(f"cannot read {source}"):
        data = _read(source, options)
        if options.window and (data.pixels or source in GENERATORS):
            _ignore(source, options, "window")
        return _shaped(data, options)


def given(data: Any, options: ReadOptions) -> Dataset:
    """A `Dataset` or an array from Python, with the options that apply to it."""
    if not isinstance(data, Dataset):
        grey = options.resolution and getattr(data, "ndim", None) == 3
        data = Dataset(data[..., None] if grey else data)
    _ignore("data from Python", options, "window", "labels", "pattern")
    return _shaped(data, options)


def _shaped(data: Dataset, options: ReadOptions) -> Dataset:
    if options.frames and data.x.ndim == 5:
        data = data.frames()
    if options.resolution and data.pixels:
        data = data.resized(options.resolution, options.resolution, data.x.shape[-1])
    if options.binarise:
        if not data.pixels:
            raise UsageError(f"data.binarise is for images, not sequences of shape {data.x.shape}")
        data = data.replaced(x=binarised(data.x))
    return data if options.factors is None else data.keeping(options.factors)


def _read(source: str, options: ReadOptions) -> Dataset:
    path, ending = Path(source).expanduser(), suffix(source)
    built_in = source in (*GENERATORS, "dsprites") or source.startswith("tfds:")
    if not built_in and not is_sprites(path):
        if path.is_dir() or ending == ".zip":
            return _read_folder(Folder(path, archive=not path.is_dir()), options)
        if ending in images.SUFFIXES + audio.SUFFIXES + bvh.SUFFIXES:
            return _read_folder(Folder(path.parent, [path.name]), options)
    _ignore(source, options, "labels", "pattern")
    if source in GENERATORS:
        return GENERATORS[source](options.length)
    if built_in:
        return dsprites(options) if source == "dsprites" else read_tfds(source.removeprefix("tfds:"), options)
    if is_sprites(path):
        return read_sprites(path, options)
    if idx.NAME.search(source):
        return idx.read_idx(epath.Path(source).expanduser())
    if source in DEMONSTRATIONS and not path.exists():
        raise UsageError(f"it does not exist; make it with: favae demonstrate {path.stem} --out {source}")
    if ending not in READERS:
        raise UsageError(
            f"{'' if path.exists() else 'it does not exist; '}expected a folder, an image, a sound, "
            "MNIST's images-idx3-ubyte, "
            f"a {', '.join(READERS)}, .bvh or .zip file, tfds:NAME, or one of {', '.join(GENERATORS)}, dsprites"
        )
    return READERS[ending](epath.Path(source).expanduser(), options)


def _read_folder(folder: Folder, options: ReadOptions) -> Dataset:
    """The kind of file that the folder has most of."""
    labels = Path(options.labels).expanduser().resolve() if options.labels else None
    kinds: dict[tuple[str, ...], list[str]] = {suffixes: [] for suffixes in FOLDER_READERS}
    by_suffix = {ending: files for suffixes, files in kinds.items() for ending in suffixes}
    for name in folder.names:
        is_labels = labels and name.endswith(labels.name) and (folder.path / name).resolve() == labels
        if (files := by_suffix.get(suffix(name))) is not None and not is_labels and not is_table(name):
            files.append(name)
    kind = max(kinds, key=lambda suffixes: len(kinds[suffixes]))
    if not kinds[kind]:
        raise UsageError(f"it holds no images, sounds, motion or tables ({', '.join(by_suffix)})")
    return FOLDER_READERS[kind](folder, kinds[kind], options)


def _ignore(source: str, options: ReadOptions, *keys: str) -> None:
    for key in keys:
        if getattr(options, key):
            warnings.warn(f"data.{key} does not apply to {source} and is ignored", stacklevel=2)
