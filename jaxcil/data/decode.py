"""The one image decoder: a file becomes the RGB picture that a viewer would show."""

import contextlib
import io
import re
import struct
import threading
import zlib
from collections.abc import Iterator

import pillow_heif
from PIL import Image, ImageCms, ImageFile, ImageStat, PngImagePlugin

from jaxcil.data import depth, orientation
from jaxcil.errors import UnreadableError

MAX_PIXELS = 500_000_000  # The largest cameras give 400 million, by shifting their sensor.
MAX_METADATA = 64 * 2**20  # Bytes of a PNG's text or colour profile, unpacked.

pillow_heif.register_heif_opener()

# Pillow knows more formats, but these include one (EPS) that starts another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "HEIF", "AVIF", "PPM", "JPEG2000")
SUFFIXES = frozenset({suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS} | {".mpo"})

_LIGHT = [0] * 200 + [255] * 56  # The greys that hardly show on white, as a mask.
_NEARLY_ALL = 0.9
_PLAIN_PNG = re.compile(rb"\x89PNG\r\n\x1a\n\0\0\0\rIHDR.{8}\x08\x02\0\0\0.{8}IDAT", re.DOTALL)
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


def decode(content: bytes, name: str) -> Image.Image:
    """Decode the first frame: upright, eight bits deep, and over a backdrop where it is transparent."""
    with _reporting(name):
        if size := _plain_png_size(content):
            return Image.frombytes("RGB", size, content[41:-16], "zip", "RGB")
        image = _open(content)
        return _shown(image, depth.colour(image, lambda: _open(content)) if depth.is_deep_colour(image) else image)


def decode_picture(image: Image.Image, name: str) -> Image.Image:
    """Do as `decode` for an image that Pillow has opened. One that needs no change is returned itself."""
    if 0 in image.size:
        raise UnreadableError(f"{name} has no pixels: it is {image.width} by {image.height}.")
    with _reporting(name):
        return _shown(image, image)


def begins_as_image(start: bytes) -> bool:
    """Say whether a file's first bytes are those of a format that is read."""
    return any(accept and accept(start[:16]) for name, (_, accept) in Image.OPEN.items() if name in _FORMATS)


def open_header(content: bytes, name: str) -> Image.Image:
    """Refuse what is plainly no image, or too large, without the cost of decoding it."""
    with _reporting(name):
        return _open(content)


def _open(content: bytes) -> ImageFile.ImageFile:
    image = Image.open(io.BytesIO(content), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if image.format == "PPM" and image.tile[0].codec_name == "ppm" and image.tile[0].args == ("RGB", 65535):
        image.tile = [image.tile[0]._replace(codec_name="raw", args="RGB;16B")]  # As the other deep formats are read.
    return image


def _plain_png_size(content: bytes) -> tuple[int, int] | None:
    """The size of a PNG that holds one block of 8-bit RGB and nothing else, as the small images of data sets do.

    Pillow takes longer to walk such a file than to unpack it, and holds the GIL meanwhile.
    """
    if not (_PLAIN_PNG.match(content) and content.endswith(_PNG_END)):
        return None
    width, height, checksum, length = struct.unpack_from(">II5xII", content, 16)
    sound = checksum == zlib.crc32(content[12:29]) and length == len(content) - 57
    return (width, height) if sound and 0 < width * height <= MAX_PIXELS else None


def _shown(file: Image.Image, picture: Image.Image) -> Image.Image:
    """`picture` holds the pixels, and `file` the metadata."""
    picture.load()
    turn = orientation.turn(file)
    if picture.mode[0] in "IF":
        picture = depth.grey(picture)
    if picture.mode == "CMYK" and (profile := picture.info.get("icc_profile")):
        with contextlib.suppress(ImageCms.PyCMSError):  # Viewers ignore a broken profile too.
            picture = ImageCms.profileToProfile(picture, io.BytesIO(profile), ImageCms.createProfile("sRGB"), 0, "RGB")  # type: ignore[assignment, arg-type]
    if picture.has_transparency_data:
        picture = _over_backdrop(picture if picture.mode == "RGBA" else picture.convert("RGBA"))
    if picture.mode != "RGB":
        picture = picture.convert("RGB")
    return picture if turn is None else picture.transpose(turn)


def _over_backdrop(picture: Image.Image) -> Image.Image:
    """White, or black for a drawing that would vanish on white."""
    alpha = picture.getchannel("A")
    if alpha.getextrema() == (255, 255):
        return picture
    ink, light_ink = (ImageStat.Stat(alpha, mask).sum[0] for mask in (None, picture.convert("L").point(_LIGHT)))
    backdrop = Image.new("RGB", picture.size, "black" if light_ink > _NEARLY_ALL * ink else "white")
    backdrop.paste(picture, mask=alpha)
    return backdrop


class _Limits:
    """Raises Pillow's limits while any thread is inside, and then puts them back, since they hold for the process.

    They would refuse a 200-megapixel phone's photos, and the 1 MB of metadata that editors' histories pass.
    """

    def __init__(self) -> None:
        self._lock, self._threads = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._threads:
                self._before = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
                Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
                PngImagePlugin.MAX_TEXT_CHUNK = MAX_METADATA
            self._threads += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._threads -= 1
            if not self._threads:
                Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = self._before


RAISED_LIMITS = _Limits()


@contextlib.contextmanager
def _reporting(name: str) -> Iterator[None]:
    try:
        with RAISED_LIMITS:
            yield
    except Image.UnidentifiedImageError:
        raise UnreadableError(f"{name} is not an image in a known format.") from None
    except Image.DecompressionBombError:
        raise UnreadableError(f"{name} has more than {MAX_PIXELS // 10**6} million pixels.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, struct.error) as error:
        if "MAX_TEXT_" in str(error):
            raise UnreadableError(f"{name} has more than {MAX_METADATA >> 20} MB of metadata. Strip it.") from None
        raise UnreadableError(f"{name} cannot be decoded ({str(error).strip()}).") from None
