"""From the name of a data source to a `Dataset`."""

import io
import os
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from etils import epath

from favae_jax.data.dataset import Dataset
from favae_jax.data.dsprites import dsprites
from favae_jax.data.options import ReadOptions
from favae_jax.data.reaching import GENERATORS
from favae_jax.data.sprites import is_sprites, read_sprites
from favae_jax.data.tfds import read_tfds
from favae_jax.data.uea import parse_ts
from favae_jax.errors import UsageError


def _read_numpy(path: epath.Path) -> Dataset:
    content = path.read_bytes()
    if not content.startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
        raise UsageError("it is not a NumPy file")
    stored = np.load(io.BytesIO(content), allow_pickle=False)
    if isinstance(stored, np.ndarray):
        return Dataset(stored)
    if "x" not in stored:
        raise UsageError(f"it has no array named 'x', only {stored.files}")
    return Dataset(
        **{name: stored[name] for name in ("x", "factors", "factor_names", "lengths") if name in stored}
    )


def _read_ts(path: epath.Path) -> Dataset:
    return parse_ts(path.read_bytes().decode("utf-8-sig", errors="replace"))


READERS: dict[str, Callable[[epath.Path], Dataset]] = {
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".ts": _read_ts,
}


def read(source: str | os.PathLike[str], options: ReadOptions | None = None) -> Dataset:
    """A generator's sequences at `options.length` steps, a .npy, .npz or .ts file, or `tfds:NAME`."""
    source, options = os.fspath(source), options or ReadOptions()
    data = _read(source, options)
    if options.frames and data.x.ndim == 5:
        data = data.frames()
    if options.resolution and data.pixels:
        data = data.resized(options.resolution, options.resolution, data.x.shape[-1])
    return data if options.factors is None else data.keeping(options.factors)


def _read(source: str, options: ReadOptions) -> Dataset:
    if source == "dsprites":
        return dsprites(options)
    if source in GENERATORS:
        return GENERATORS[source](options.length)
    try:
        if source.startswith("tfds:"):
            return read_tfds(source.removeprefix("tfds:"))
        path = epath.Path(source).expanduser()
        if is_sprites(Path(path)):
            return read_sprites(Path(path), options)
        if path.suffix.lower() not in READERS:
            raise UsageError(
                f"expected a {', '.join(READERS)} file, tfds:NAME, or one of {', '.join(GENERATORS)}"
            )
        return READERS[path.suffix.lower()](path)
    except OSError as error:
        raise UsageError(f"cannot read {source}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UsageError(f"cannot read {source}: it is truncated or damaged ({error})") from None
    except ValueError as error:
        cut = "it is truncated; " * str(error).startswith("EOF")  # NumPy's word for a short .npy file
        raise UsageError(f"cannot read {source}: {cut}{error}") from None
