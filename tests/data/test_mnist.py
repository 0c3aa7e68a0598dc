"""MNIST's idx files, Frey Faces, and binarising."""

import gzip
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from favae_jax import UsageError
from favae_jax.data.lazy import LazyPixels, binarised
from favae_jax.data.options import ReadOptions
from favae_jax.data.sources import read

PIXELS = np.arange(60, dtype=np.uint8).reshape(3, 4, 5)
IMAGES = struct.pack(">4i", 2051, 3, 4, 5) + PIXELS.tobytes()
LABELS = struct.pack(">2i", 2049, 3) + bytes([7, 2, 1])


@pytest.mark.parametrize(
    ("images", "labels", "pack"),
    [
        ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz", gzip.compress),
        ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte", bytes),
        ("T10K-IMAGES.IDX3-UBYTE", "t10k-labels.idx1-ubyte", bytes),
    ],
)
def test_idx_files_as_they_are_saved(tmp_path, images, labels, pack):
    (tmp_path / images).write_bytes(pack(IMAGES))
    assert read(tmp_path / images).factors is None
    (tmp_path / labels).write_bytes(pack(LABELS))
    data = read(tmp_path / images)
    assert_array_equal(data.x[..., 0], PIXELS)
    assert data.factors.ravel().tolist() == [7, 2, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (IMAGES[:-1], "3 x 4 x 5 values"),
        (gzip.compress(IMAGES)[:-12], "truncated"),
        (LABELS, "not an idx file"),
        (struct.pack(">4i", 2051, 2**30, 28, 28), "the limit is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",  # A gzip header holds the time.
)
def test_bad_idx_files_are_refused(tmp_path, content, message):
    (tmp_path / "images-idx3-ubyte").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read(tmp_path / "images-idx3-ubyte")


def test_the_published_files(shared):
    digits = read(shared / "data/mnist/t10k-images-idx3-ubyte.gz", ReadOptions(binarise=True))
    assert digits.x.shape == (10_000, 28, 28, 1) and digits.factors[:4, 0].tolist() == [7, 2, 1, 0]
    assert digits.x.mean() / 255 == pytest.approx(0.1325, abs=0.001)
    faces = np.float32(read(shared / "data/frey_faces/frey_rawface.mat").x)
    assert faces.shape == (1965, 28, 20, 1)
    assert np.abs(np.diff(faces, axis=1)).mean() < 20  # rows that were cut wrongly would not line up


def test_binarising_is_random_but_fixed_for_each_image():
    x = np.uint8([0, 51, 204, 255])[:, None, None, None] * np.ones((100, 100, 1), np.uint8)
    bits = binarised(x)
    assert np.unique(bits).tolist() == [0, 255]
    np.testing.assert_allclose(bits.mean((1, 2, 3)) / 255, [0, 0.2, 0.8, 1], rtol=0.06)
    assert_array_equal(binarised(LazyPixels(x.__getitem__, x.shape, ""))[[2, 1]], bits[[2, 1]])
    with pytest.raises(UsageError, match="for images"):
        read("wavy", ReadOptions(binarise=True))
