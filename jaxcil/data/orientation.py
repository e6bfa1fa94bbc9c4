"""Which way up a photo is. The rest of its metadata may be damaged, and is never needed."""

import contextlib
import struct

from PIL import ExifTags, Image

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PLACES = frozenset({"exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif"})  # Keys of `Image.info`.
_INTEGERS = {1: "B", 3: "H", 4: "I", 6: "b", 7: "B", 8: "h", 9: "i"}  # By EXIF's number for the type.
_TEXT = 2


def turn(image: Image.Image) -> Image.Transpose | None:
    """Find what sets a loaded image upright, if it is not."""
    if _PLACES.isdisjoint(image.info):
        return None
    with contextlib.suppress(struct.error, SyntaxError, ValueError, TypeError, OSError):
        return _TURNS.get(_in_exif(image.info.get("exif") or b"") or image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _in_exif(exif: bytes) -> int | None:
    """Pillow reads every field, and gives up at the first that points outside the block. This reads just one."""
    if not (exif := exif.removeprefix(b"Exif\0\0").removeprefix(b"Exif\0\0")):
        return None
    order = "<" if exif.startswith(b"I") else ">"
    (start,) = struct.unpack_from(order + "I", exif, 4)
    (fields,) = struct.unpack_from(order + "H", exif, start)
    for at in range(start + 2, start + 2 + 12 * fields, 12):
        tag, kind = struct.unpack_from(order + "HH", exif, at)
        if tag == ExifTags.Base.Orientation and kind == _TEXT:
            return int(exif[at + 8 : at + 9])
        if tag == ExifTags.Base.Orientation and kind in _INTEGERS:
            return struct.unpack_from(order + _INTEGERS[kind], exif, at + 8)[0]
    return None
