"""Image files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from favae_jax.errors import UsageError

if TYPE_CHECKING:
    from PIL import Image


@contextlib.contextmanager
def open_image(path: Path) -> Iterator["Image.Image"]:
    """An image whose faults, on opening or on decoding, become an error that names it."""
    from PIL import Image

    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UsageError(f"{path} is not a readable image: {error}") from None
