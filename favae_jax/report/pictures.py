"""Figures of examples that are best seen as pictures: images, clips, and sequences of many channels."""

import io
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Shaped, UInt8
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

# From this many channels on, a sequence is drawn as a spectrogram.
FEWEST_CHANNELS = 32
LARGEST_SIDE = 128
CELL_INCHES = 0.8
#: A cell of a figure has about this many rows of pixels, so more channels are averaged in bands.
MAX_BANDS = 96
#: Images are thinned to this side, and further if all cells together would have more pixels than this.
MAX_SIDE, MAX_PIXELS = 512, 2**22
Pictures = UInt8[np.ndarray, "rows columns time H W 3"]


def suits(shape: tuple[int, ...]) -> bool:
    """Whether examples of this shape are drawn as pictures."""
    return len(shape) > 2 or shape[1] >= FEWEST_CHANNELS


def as_pictures(examples: Shaped[np.ndarray, "rows columns *shape"]) -> Pictures:
    """RGB pictures, each with a time axis that only a clip makes use of. Their size is bounded."""
    if examples.ndim == 4:
        length, channels = examples.shape[2:]
        bands = min(channels, MAX_BANDS)
        edges = np.arange(bands + 1) * channels // bands
        steps = np.linspace(0, length - 1, round(1.5 * bands)).round().astype(int)
        means = np.add.reduceat(examples, edges[:-1], 3)[:, :, steps] / np.diff(edges).astype(np.float32)
        levels = (means - means.min()) / (np.ptp(means) or 1)
        examples = colormaps["magma"](levels.swapaxes(2, 3)[:, :, ::-1], bytes=True)[..., :3]
    clips = examples if examples.ndim == 6 else examples[:, :, None]
    rows, columns, _, height, width, _ = clips.shape
    excess = max(height / MAX_SIDE, width / MAX_SIDE, math.sqrt(rows * columns * height * width / MAX_PIXELS))
    clips = clips[:, :, :, :: math.ceil(excess), :: math.ceil(excess)]
    return np.broadcast_to(clips, (*clips.shape[:-1], 3))


def middle(pictures: Pictures) -> UInt8[np.ndarray, "rows columns H W 3"]:
    """The middle frame of each."""
    return pictures[:, :, pictures.shape[2] // 2]


def _gap(cells: np.ndarray) -> int:
    return max(cells.shape[2] // 32, 1)


def mosaic(cells: UInt8[np.ndarray, "rows columns H W 3"]) -> UInt8[np.ndarray, "height width 3"]:
    """The cells as one image, with white between them."""
    gap = _gap(cells)
    cells = np.pad(cells, ((0, 0), (0, 0), (0, gap), (0, gap), (0, 0)), constant_values=255)
    return cells.swapaxes(1, 2).reshape(len(cells) * cells.shape[2], -1, 3)


def draw_grid(
    cells: UInt8[np.ndarray, "rows columns H W 3"],
    rows: Sequence[str],
    columns: Sequence[str],
    title: str = "",
) -> Figure:
    """The cells with a name for each row and column."""
    height, width = cells.shape[2] + _gap(cells), cells.shape[3] + _gap(cells)
    inches = max(CELL_INCHES, min(height, 2 * LARGEST_SIDE) / 120)
    inches = min(inches, MAX_SIDE / 120 * height / width)
    wide, tall = inches * len(columns) * width / height, inches * len(rows)
    left = 0.15 + 0.07 * max(map(len, rows))
    top = 0.15 + 0.15 * max(name.count("\n") + 1 for name in columns) + 0.2 * bool(title)
    figure = Figure(figsize=(left + wide + 0.1, top + tall + 0.1))
    ax = figure.add_axes(tuple(np.divide([left, 0.1, wide, tall], np.tile(figure.get_size_inches(), 2))))
    ax.imshow(mosaic(cells), interpolation="none")
    ax.set_yticks(height * (np.arange(len(rows)) + 0.5), rows, fontsize=8)
    ax.set_xticks(width * (np.arange(len(columns)) + 0.5), columns, fontsize=8)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    ax.set_title(title, fontsize=9)
    return figure


def encoded(image: UInt8[np.ndarray, "H W C"], suffix: str = ".png") -> bytes:
    """An image as the contents of a file."""
    buffer = io.BytesIO()
    picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
    picture.save(buffer, Image.registered_extensions()[suffix], quality=95)
    return buffer.getvalue()
