"""Reading the arrays of any library as pictures and as labels."""

from typing import Any

import numpy as np
from jaxtyping import UInt8

from jaxcil.data.examples import class_name
from jaxcil.errors import UsageError

_CHANNELS = (1, 2, 3, 4)  # Grey or colour, each with or without alpha.
_MAX_BANDS = 16  # Satellites give about a dozen.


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


def pixels(array: Any, name: str) -> UInt8[np.ndarray, "height width *channels"]:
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
