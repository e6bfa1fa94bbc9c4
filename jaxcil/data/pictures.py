"""Examples from pictures that are already in memory."""

from typing import Any

import numpy as np
from PIL import Image

from jaxcil.data.decode import decode_picture
from jaxcil.data.examples import Example, class_name, digest, unreadable
from jaxcil.errors import UnreadableError, UsageError


def from_picture(image: Any, name: str, label: object) -> Example:
    """For a Pillow image or an array."""
    if not isinstance(image, Image.Image):
        image = np.asarray(image)
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in [(), (1,), (3,), (4,)] or not image.size:
            raise UsageError(
                f"{name} is {image.dtype} of shape {list(image.shape)}. "
                "Arrays must be uint8, as [height, width] or [height, width, 3]."
            )
        image = image[..., 0] if image.shape[2:] == (1,) else image

    def load() -> Image.Image:
        return decode_picture(image if isinstance(image, Image.Image) else Image.fromarray(image), name)

    try:
        picture = load()
    except UnreadableError as error:
        return unreadable(name, label, str(error))
    return Example(name, class_name(label), digest(str(picture.size).encode() + picture.tobytes()), load)
