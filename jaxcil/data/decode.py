"""The one image decoder: a file becomes the RGB picture that a viewer would show."""

import contextlib
import io
from collections.abc import Iterator

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from jaxcil.errors import JaxcilError

pillow_heif.register_heif_opener()

# Pillow knows more formats, but these include one (EPS) that starts another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "HEIF", "AVIF", "PPM", "JPEG2000")
SUFFIXES = frozenset({suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS} | {".mpo"})


def decode(content: bytes, name: str) -> Image.Image:
    with _opened(content, name) as image:
        return to_rgb(image)


def check_header(content: bytes, name: str) -> None:
    """Refuse what is plainly no image, without the cost of decoding it."""
    with _opened(content, name):
        pass


def to_rgb(image: Image.Image) -> Image.Image:
    """Upright, eight bits deep, and over white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@contextlib.contextmanager
def _opened(content: bytes, name: str) -> Iterator[Image.Image]:
    try:
        yield Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise JaxcilError(f"{name} is not an image in a known format. Replace or remove it.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        raise JaxcilError(f"{name} cannot be decoded ({error}). Replace or remove it.") from None
