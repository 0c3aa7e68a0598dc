"""The files of a folder or a .zip archive."""

import contextlib
import hashlib
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, TypeVar

from favae_jax.data.limits import MOST_FILES, MOST_TEXT_BYTES, check_bytes
from favae_jax.errors import UsageError
from favae_jax.machine import cores

T = TypeVar("T")
R = TypeVar("R")
HASHED_FILES, HASHED_BYTES = 4096, 2**16


def natural(text: str) -> str:
    """A key that sorts take2 before take10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text) + "\0" + text


def suffix(name: str) -> str:
    """A file name's ending in lower case, with its dot."""
    return os.path.splitext(name)[1].lower()


def in_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item, in order. Decoders release the interpreter's lock."""
    threads = cores()
    step = max(len(items) // (4 * threads), 1)
    with ThreadPoolExecutor(min(threads, 16)) as pool:
        parts = pool.map(
            lambda first: [*map(function, items[first : first + step])], range(0, len(items), step)
        )
        return [result for part in parts for result in part]


@contextlib.contextmanager
def blaming(name: object) -> Iterator[None]:
    """Put a file's name before any fault in reading it."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"{name}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UsageError(f"{name}: it is truncated or damaged ({error})") from None
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None


class Folder:
    """Files by their relative names, with / between folders, in natural order. Hidden ones are left out."""

    def __init__(self, path: Path, names: Iterable[str] | None = None, archive: bool = False) -> None:
        self.path = path
        self._archive = zipfile.ZipFile(path) if archive else None
        if names is None:
            names = self._archive.namelist() if self._archive else _walk(path)
        self.names = []
        for name in names:
            if not re.search(r"(^|/)(\.|__MACOSX/)|/$", name):
                self.names.append(name)
            if len(self.names) > MOST_FILES:
                raise UsageError(f"it holds more than the limit of {MOST_FILES:,} files")
        self.names.sort(key=natural)

    def size(self, name: str) -> int:
        """A file's bytes, unpacked."""
        return (
            self._archive.getinfo(name).file_size if self._archive else os.path.getsize(f"{self.path}/{name}")
        )

    def open(self, name: str) -> IO[bytes]:
        """One file. Any thread may call this."""
        if not self._archive:
            return open(f"{self.path}/{name}", "rb")
        try:
            return self._archive.open(name)
        except RuntimeError as error:  # a password, or a compression that Python lacks
            raise UsageError(str(error)) from None

    def read(self, name: str) -> bytes:
        """The whole of one file."""
        check_bytes(self.size(name), "the file", MOST_TEXT_BYTES)
        with self.open(name) as file:
            return file.read()

    def identity(self, names: Sequence[str]) -> str:
        """A hash of the files' names and sizes, and of the start of a few thousand. Copying does not change it."""
        digest, step = hashlib.sha256(), -(-len(names) // HASHED_FILES)
        for i, name in enumerate(names):
            try:
                digest.update(f"{name} {self.size(name)}\n".encode(errors="replace"))
                if i % step == 0:
                    with self.open(name) as file:
                        digest.update(file.read(HASHED_BYTES))
            except OSError as error:
                raise UsageError(f"{name}: {error.strerror}") from None
        return digest.hexdigest()


def _walk(path: Path, prefix: str = "", above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Follows links to folders, except those that lead back up."""
    if (real := path.resolve()) in above:
        return
    with os.scandir(path) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield prefix + entry.name
            elif not entry.name.startswith("."):
                yield from _walk(Path(entry), f"{prefix}{entry.name}/", above | {real})
