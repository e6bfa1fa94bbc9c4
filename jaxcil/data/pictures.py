"""Examples from images that are already in memory."""

import contextlib
import io
import threading
from typing import Any

from PIL import Image

from jaxcil.data import arrays
from jaxcil.data.decode import decode_picture
from jaxcil.data.examples import Example, class_name, digest, encoded, unreadable
from jaxcil.errors import UnreadableError, UsageError

# Pillow reads a file when its pixels are first needed, which two threads must not do to one image at once.
_LOCKS = [threading.Lock() for _ in range(251)]


def from_picture(image: Any, name: str, label: object, *, copy: bool = False) -> Example:
    """Make an example of a Pillow image or an array. Without `copy`, that must not change while it is in use."""
    if not isinstance(image, Image.Image):
        image = arrays.pixels(image, name)

    def load() -> Image.Image:
        if not isinstance(image, Image.Image):
            return decode_picture(Image.fromarray(image), name)
        with _LOCKS[id(image) % len(_LOCKS)]:
            return decode_picture(image, name)

    try:
        picture = load()
    except UnreadableError as error:
        return unreadable(name, label, str(error))
    size, content = picture.size, picture.tobytes()
    identity = digest(str(size).encode() + content)
    example = Example(name, class_name(label), identity, load)
    if copy:
        return example._replace(load=lambda: Image.frombytes("RGB", size, content), held_bytes=len(content))
    return example


def is_encoded(item: Any) -> bool:
    return isinstance(item, bytes | bytearray | memoryview) or hasattr(item, "read")


def from_encoded(image: Any, name: str, label: object) -> Example:
    """Make an example of the bytes of an image file, or of the file itself."""
    if isinstance(image, io.IOBase) and isinstance(path := getattr(image, "name", None), str):
        name = path
    content = _read(image, name) if hasattr(image, "read") else bytes(image)
    return encoded(name, label, content, lambda: content)._replace(held_bytes=len(content))


def _read(file: Any, name: str) -> bytes:
    """All of a file, even one that has just been written. It is left where it stood, for its owner to read."""
    try:
        with contextlib.ExitStack() as afterwards:
            if hasattr(file, "seekable") and file.seekable():
                afterwards.callback(file.seek, file.tell())
                file.seek(0)
            return bytes(file.read())
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(
            f'{name} gives no bytes ({error}). Give its content, or a file that is open as "rb".'
        ) from None
