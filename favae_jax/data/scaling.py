"""Standardisation of each channel, and its inverse."""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from favae_jax.data.dataset import Dataset

HALF_RANGE = 127.5


def widened(x: Any) -> Float[Any, "..."]:
    """Stored examples as a method sees them: pixels go to [-1, 1], and sequences are already standardised."""
    return x.astype(np.float32) / HALF_RANGE - 1 if x.dtype == np.uint8 else x


@dataclasses.dataclass(frozen=True)
class Scaling:
    """x = offset + scale * standardised, per channel. A constant channel has scale 0 and decodes exactly."""

    offset: tuple[float, ...]
    scale: tuple[float, ...]

    @classmethod
    def fit(cls, data: Dataset) -> Self:
        """The mean and standard deviation of each channel over all real steps."""
        values = data.x.reshape(-1, data.x.shape[-1]) if data.mask is None else data.x[data.mask]
        offset, scale = [], []
        for channel in values.T:
            constant = channel.min() == channel.max()
            offset.append(float(channel[0] if constant else channel.mean(dtype=np.float64)))
            scale.append(0.0 if constant else float(channel.std(dtype=np.float64)))
        return cls(tuple(offset), tuple(scale))

    @classmethod
    def identity(cls, channels: int) -> Self:
        """No scaling."""
        return cls((0.0,) * channels, (1.0,) * channels)

    @classmethod
    def of_pixels(cls, channels: int) -> Self:
        """From 0..255 to [-1, 1]."""
        return cls((HALF_RANGE,) * channels, (HALF_RANGE,) * channels)

    @property
    def dtype(self) -> type[np.floating]:
        """float32, unless an offset is so large that float32 would lose the variation around it."""
        wide = any(
            0 < 1e3 * scale < abs(offset) for offset, scale in zip(self.offset, self.scale, strict=True)
        )
        return np.float64 if wide else np.float32

    def apply(self, x: Float[Any, "... C"]) -> Float[Any, "... C"]:
        """Standardised float32 values. The offset is removed first, so float64 input keeps its detail."""
        x = x.astype(np.float32) if x.dtype == np.uint8 else x
        gain = np.array([1 / scale if scale else 0 for scale in self.scale], x.dtype)
        return ((x - np.array(self.offset, x.dtype)) * gain).astype(np.float32, copy=False)

    def stored(self, data: Dataset) -> Any:
        """The examples as a device holds them; see `widened`."""
        return np.asarray(data.x) if data.pixels else self.apply(data.x)

    def invert(self, x: Float[Any, "... C"]) -> Float[Any, "... C"]:
        """Values in the data's units, in the precision of `x`."""
        return x * np.array(self.scale, x.dtype) + np.array(self.offset, x.dtype)
