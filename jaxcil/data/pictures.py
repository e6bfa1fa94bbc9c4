"""Pictures and labels that are already in memory, as Pillow images, bytes, or any library's arrays."""

import contextlib
import io
import threading
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from jaxcil.data.decode import decode_picture
from jaxcil.data.examples import Example, class_name, digest, encoded, unreadable
from jaxcil.errors import UnreadableError, UsageError

# Pillow reads a file when its pixels are first needed, which two threads must not do to one image at once.
_LOCKS = [threading.Lock() for _ in range(251)]
_CHANNELS = (1, 2, 3, 4)  # Grey or colour, each with or without alpha.
_MAX_BANDS = 16  # Satellites give about a dozen.


def from_picture(image: Any, name: str, label: object, *, copy: bool = False) -> Example:
    """Make an example of a Pillow image or an array. Without `copy`, that must not change while it is in use."""
    if not isinstance(image, Image.Image):
        image = _pixels(image, name)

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


def from_encoded(image: Any, name: str) -> Example:
    """Make an example of the bytes of an image file, or of the file itself."""
    if isinstance(image, io.IOBase) and isinstance(path := getattr(image, "name", None), str):
        name = path
    content = _read(image, name) if hasattr(image, "read") else bytes(image)
    return encoded(name, "", content, lambda: content)._replace(held_bytes=len(content))


def is_array(item: Any) -> bool:
    return hasattr(item, "__array__") and hasattr(item, "shape")


def to_numpy(array: Any) -> np.ndarray:
    """Convert any library's array. PyTorch converts only what is on the host and needs no gradient."""
    return np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)


def is_one_picture(shape: tuple[int, ...], labels: int | None) -> bool:
    """Say whether an array is one picture, or a batch of them. The number of its labels can settle a doubt."""
    if len(shape) != 3:
        return len(shape) in (0, 2)
    if shape[2] in _CHANNELS:
        return True
    channels_first, bands_last = shape[0] in (3, 4), shape[2] <= _MAX_BANDS and 4 * shape[2] < min(shape[:2])
    if labels is None and (channels_first or bands_last):
        one = "[array]" if channels_first else "array[..., :3]"
        raise UsageError(
            f"An array of shape {list(shape)} could be one image or {shape[0]} grey ones. "
            f"Give {one} for one, or list(array) for {shape[0]}."
        )
    return labels == 1


def class_of(label: Any) -> str:
    """Give the class that a label names. `0`, `0.0`, `b"0"` and a tensor that holds 0 all name the class "0"."""
    if is_array(label) and (array := to_numpy(label)).size == 1:
        label = array.flat[0]
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    elif isinstance(label, float | np.floating) and label.is_integer():
        label = int(label)
    # Only NaN, and the missing values of pandas, are not plainly equal to themselves.
    if not isinstance(label, str | int) and (label is None or np.ndim(label) or str(label == label) != "True"):
        raise UsageError("Each label must be one name or number: not None, NaN or an array.")
    return class_name(label)


def _pixels(array: Any, name: str) -> UInt8[np.ndarray, "height width *channels"]:
    """Give one picture, with its channels last. It may share its memory with `array`."""
    try:
        given = to_numpy(array)
    except TypeError, ValueError:  # Such as a pair of an image and its label.
        given = np.array(None)
    values = given.transpose(1, 2, 0) if given.ndim == 3 and given.shape[2] not in _CHANNELS else given
    channels = values.shape[2] if values.ndim == 3 else int(values.ndim == 2)
    if values.dtype == np.uint8 and values.size and channels in _CHANNELS:
        return values.reshape(values.shape[:2]) if channels == 1 else values
    if given.dtype == object:
        raise UsageError(
            f"{name} is of type {type(array).__name__}. Give a path, a Pillow image, a uint8 array, bytes or a file."
        )
    raise UsageError(
        f"{name} is {given.dtype} of shape {list(given.shape)}. "
        "Arrays must be uint8, as [height, width], [height, width, 3] or [3, height, width]."
    )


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
