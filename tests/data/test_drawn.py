"""The dSprites renderer and the Sprites compositor."""

import hashlib

import numpy as np
import pytest
from matplotlib.path import Path
from numpy.testing import assert_array_equal
from PIL import Image, ImageSequence

from favae_jax import UsageError
from favae_jax.data.options import ReadOptions
from favae_jax.data.sources import read

SIZES = (3, 6, 40, 32, 32)


def overlap(a, b):
    return np.logical_and(a, b).sum() / np.logical_or(a, b).sum()


@pytest.mark.parametrize("side", [64, 96])
def test_sprites_have_the_stated_geometry(rng, side):
    data = read("dsprites", ReadOptions(resolution=side))
    assert (len(data), data.factor_names) == (737_280, ("shape", "scale", "orientation", "x", "y"))
    rows = np.append(rng.integers(len(data), size=40), [0, len(data) - 1])
    centres = (np.arange(side) + 0.5) * 64 / side
    t = np.linspace(0, 2 * np.pi, 400)
    heart = 13 * np.cos(t) - 5 * np.cos(2 * t) - 2 * np.cos(3 * t) - np.cos(4 * t)
    heart = Path(np.stack([0.63 * 16 * np.sin(t) ** 3, 0.63 * heart + 1.5], 1))
    for image, (shape, scale, turn, x, y) in zip(data.x[rows], data.factors[rows], strict=True):
        right, up = np.meshgrid(centres - 16 - 32 * x / 31, 16 + 32 * y / 31 - centres)
        cos, sin = np.array([np.cos(2 * np.pi * turn / 39), np.sin(2 * np.pi * turn / 39)]) / (
            0.5 + scale / 10
        )
        u, v = cos * right + sin * up, cos * up - sin * right
        inside = [
            np.maximum(abs(u), abs(v)) < 9.6,
            (u / 12.8) ** 2 + (v / 7.2) ** 2 < 1,
            heart.contains_points(np.stack([u.ravel(), v.ravel()], 1)).reshape(u.shape),
        ][shape]
        assert set(np.unique(image)) == {0, 255}
        assert np.sum((image[..., 0] > 0) != inside) <= 2


def test_sprites_overlap_the_original_preview(shared):
    with Image.open(shared / "data" / "dsprites_preview" / "dsprites.gif") as gif:
        frames = np.array([frame.convert("L") for frame in ImageSequence.Iterator(gif)])
    data = read("dsprites")
    # The animation turns each shape at full scale in the top left corner.
    for shape, first, least in [(0, 274, 0.99), (1, 210, 0.99), (2, 18, 0.92)]:
        drawn = data.x[np.ravel_multi_index((shape, 5, np.arange(40), 0, 0), SIZES)][..., 0]
        assert overlap(drawn, frames[first : first + 40]) > least


def test_small_sprites_are_averages_of_large_ones(rng):
    rows = rng.integers(737_280, size=300)
    means = read("dsprites").x[rows].reshape(-1, 16, 4, 16, 4, 1).mean((2, 4))
    assert_array_equal(read("dsprites", ReadOptions(resolution=16)).x[rows], np.rint(means))


def test_fixed_factors_are_dropped_and_colour_comes_last():
    data = read("dsprites", ReadOptions(factor_sizes=(1, 1, 1, 2, 1), colours=3))
    assert data.factor_names == ("x", "colour")
    assert data.factors.tolist() == [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]]
    assert_array_equal(data.x[3:][:, 32, 48], 255 * np.eye(3))
    assert data.digest() != read("dsprites", ReadOptions(factor_sizes=(1, 1, 1, 1, 2), colours=3)).digest()
    with pytest.raises(UsageError, match="the limit is"):
        read("dsprites", ReadOptions(colours=1000))


def test_composed_clips_match_the_check_value(shared):
    data = read(shared / "data" / "sprites")
    assert data.x.shape == (11_664, 8, 64, 64, 3)
    assert data.factor_names == ("body", "bottomwear", "topwear", "hair", "action", "direction")
    clips = data.x[np.flatnonzero((data.factors[:, :4] == [0, 1, 2, 3]).all(1))]
    assert clips.sum() == 25_295_114
    assert hashlib.sha256(clips.tobytes()).hexdigest().startswith("fd7cf7c70afa2ba4")


def test_the_small_design_and_its_frames(shared):
    clips = read(shared / "data" / "sprites", ReadOptions(design="favae"))
    frames = read(shared / "data" / "sprites", ReadOptions(design="favae", frames=True, resolution=32))
    assert (clips.factors.max(0) + 1).tolist() == [2, 2, 2, 2, 3, 3]
    assert len({clip.tobytes() for clip in clips.x[:]}) == 144
    expected = clips.frames().resized(32, 32, 3)
    assert frames.factor_names == expected.factor_names == (*clips.factor_names, "frame")
    assert_array_equal(frames.factors, expected.factors)
    assert_array_equal(frames.x[::37], expected.x[::37])
