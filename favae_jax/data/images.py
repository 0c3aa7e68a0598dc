"""Image files, decoded when they are indexed."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import UInt8

from favae_jax.data.dataset import Dataset
from favae_jax.data.folders import Folder, blaming, in_threads
from favae_jax.data.labels import file_factors
from favae_jax.data.lazy import LazyPixels
from favae_jax.data.options import ReadOptions
from favae_jax.data.pixels import resize, spread, to_uint8
from favae_jax.errors import UsageError

if TYPE_CHECKING:
    from PIL import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
HEADERS_SAMPLED, IMAGES_SAMPLED = 1024, 8


def read_images(folder: Folder, files: Sequence[str], options: ReadOptions) -> Dataset:
    """One row for each file: RGB if any of a sample of them has colour, and otherwise grey."""
    # A full copy of CelebA also has the photographs before they were aligned, under the same names.
    files = [name for name in files if "img_align_celeba/" in name] or files
    factors = file_factors(folder, files, options)

    def is_grey(row: int) -> bool:
        with open_image(folder, files[row]) as image:
            if image.mode == "P":
                return not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any()
            return image.mode in ("1", "L", "LA", "F") or image.mode.startswith("I")

    def decode(row: int) -> np.ndarray:
        with open_image(folder, files[row]) as image:
            return _pixels(image, grey)

    grey = all(map(is_grey, spread(len(files), HEADERS_SAMPLED)))
    pixels = decoded(decode, files, 1 if grey else 3, options.resolution, folder.identity(files))
    return Dataset(pixels, factors or None, ids={"file": files})


def decoded(
    decode: Callable[[int], np.ndarray],
    names: Sequence[object],
    channels: int,
    side: int | None,
    identity: str,
) -> LazyPixels:
    """The images or clips that `decode` gives, on a pool of threads. Without `side` they must have one size."""

    def sized(row: int) -> np.ndarray:
        pixels = decode(row)
        return resize(pixels, side or pixels.shape[-3], side or pixels.shape[-2], channels)

    def checked(row: int) -> np.ndarray:
        if (pixels := sized(row)).shape != shape:
            raise UsageError(
                f"{names[row]} has shape {pixels.shape}, but {names[0]} has {shape}; "
                "data.resolution brings images to one size"
            )
        return pixels

    shape = sized(0).shape
    pixels = LazyPixels(
        lambda rows: np.stack(in_threads(checked, rows.tolist())), (len(names), *shape), identity
    )
    pixels[spread(len(names), IMAGES_SAMPLED)]  # so that most faults show now
    return pixels


@contextlib.contextmanager
def open_image(folder: Folder, name: str) -> Iterator["Image.Image"]:
    """An image whose faults, on opening or on decoding, become an error that names it."""
    from PIL import Image

    with blaming(folder.path / name), folder.open(name) as file:
        try:
            with Image.open(file, formats=FORMATS) as image:
                yield image
        except Image.UnidentifiedImageError:
            raise UsageError(f"it is not a whole {', '.join(FORMATS)} image") from None
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise UsageError(f"it is not a readable image ({error})") from None


def _pixels(image: "Image.Image", grey: bool) -> UInt8[np.ndarray, "H W C"]:
    """As a viewer shows it: upright, and over black where it is transparent."""
    from PIL import Image, ImageOps

    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow's own conversion would clip these at 255
        return to_uint8(np.asarray(image)[..., None] / (1 if image.mode == "F" else 65535), 1)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))
