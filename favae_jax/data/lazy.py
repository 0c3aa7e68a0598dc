"""Images that are read when they are asked for, so that a set may be larger than memory."""

import dataclasses
import hashlib
import math
import zlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from jaxtyping import Int, UInt8

BLOCK_BYTES = 2**26


@dataclasses.dataclass(frozen=True)
class LazyPixels:
    """A uint8 array (N, H, W, C) or (N, T, H, W, C), of which indexing reads only the given rows.

    Attributes:
        read: From row numbers, in any order and with repeats, to those rows. Any thread may call it.
        shape: Of the whole array.
        identity: Text that changes whenever the pixels do; it stands in for them in the data's hash.
    """

    read: Callable[[Int[np.ndarray, " M"]], UInt8[np.ndarray, "M *shape"]]
    shape: tuple[int, ...]
    identity: str
    dtype = np.dtype(np.uint8)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> UInt8[np.ndarray, "..."]:
        index = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        flat = index.ravel()
        out = np.empty((len(flat), *self.shape[1:]), np.uint8)
        block = max(BLOCK_BYTES // math.prod(self.shape[1:]), 1)
        for first in range(0, len(flat), block):
            out[first : first + block] = self.read(flat[first : first + block])
        return out.reshape(*index.shape, *self.shape[1:])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def subset(self, rows: slice | Int[np.ndarray, " M"]) -> Self:
        """The given rows, still unread."""
        kept = np.arange(len(self))[rows]
        identity = f"{self.identity} {hashlib.sha256(kept.tobytes()).hexdigest()}"
        return type(self)(lambda index: self.read(kept[index]), (len(kept), *self.shape[1:]), identity)


def binarised(x: Any) -> Any:
    """Each value white with probability value / 255, or else black. An image's own pixels seed its draws."""
    if isinstance(x, LazyPixels):
        return LazyPixels(lambda rows: binarised(x[rows]), x.shape, f"{x.identity} binarised")
    out = np.empty_like(x)
    for i, image in enumerate(x):
        # NumPy promises that a bit generator's raw stream never changes.
        draws = np.random.PCG64(zlib.crc32(image.tobytes())).random_raw(image.shape)
        out[i] = 255 * (draws % 255 < image)
    return out
