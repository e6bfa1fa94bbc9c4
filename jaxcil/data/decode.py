"""The one image decoder: a file becomes the RGB picture that a viewer would show."""

import contextlib
import io
import struct
from collections.abc import Iterator

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps

from jaxcil.errors import UnreadableError

MAX_PIXELS = 500_000_000  # The largest cameras give 400 million, by shifting their sensor.

pillow_heif.register_heif_opener()
# Pillow's own limit, which is one for the whole process, would refuse a 200-megapixel phone's photos.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Pillow knows more formats, but these include one (EPS) that starts another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "HEIF", "AVIF", "PPM", "JPEG2000")
SUFFIXES = frozenset({suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS} | {".mpo"})

_TIFF_BITS, _TIFF_PHOTOMETRIC = 258, 262


def decode(content: bytes, name: str) -> Image.Image:
    return decode_picture(open_header(content, name), name)


def open_header(content: bytes, name: str) -> Image.Image:
    """Refuses what is plainly no image, or too large, without the cost of decoding it."""
    with _reporting(name):
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
    return image


def decode_picture(image: Image.Image, name: str) -> Image.Image:
    """The first frame, upright, eight bits deep, and over white where it is transparent."""
    with _reporting(name):
        tags = getattr(image, "tag_v2", {})
        image = ImageOps.exif_transpose(image)
        if image.mode[0] in "IF":
            image = _deep_grey(image, tags)
        if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
            with contextlib.suppress(ImageCms.PyCMSError):  # Viewers ignore a broken profile too.
                image = ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), 0, "RGB")  # type: ignore[assignment, arg-type]
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB")


def _deep_grey(image: Image.Image, tags: dict) -> Image.Image:
    """Pillow would clip these to 255 instead of scaling them."""
    values = np.nan_to_num(np.asarray(image))
    if image.mode == "F":  # Floats have no fixed white: it is 1 by custom, and 255 if Pillow wrote them.
        white = next((limit for limit in (1, 255) if values.max() <= limit), values.max())
    else:
        white = 4095 if tags.get(_TIFF_BITS) == (12,) else max(65535, values.max())
    grey = (values.clip(0) * np.float32(255 / white)).round().astype(np.uint8)
    if tags.get(_TIFF_PHOTOMETRIC) == 0:  # Zero is white.
        grey = 255 - grey
    return Image.fromarray(np.where(values == image.info.get("transparency"), np.uint8(255), grey))


@contextlib.contextmanager
def _reporting(name: str) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError:
        raise UnreadableError(f"{name} is not an image in a known format.") from None
    except Image.DecompressionBombError:
        raise UnreadableError(f"{name} has more than {MAX_PIXELS // 10**6} million pixels.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, struct.error) as error:
        raise UnreadableError(f"{name} cannot be decoded ({str(error).strip()}).") from None
