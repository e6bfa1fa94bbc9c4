"""Images that a program hands over directly: paths, Pillow images or arrays."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jaxcil.data.decode import to_rgb
from jaxcil.data.examples import Example, class_name, digest
from jaxcil.data.folders import read_files
from jaxcil.errors import UsageError


def from_memory(images: Iterable[Any], labels: Iterable[object] | None = None) -> list[Example]:
    if isinstance(images, str | os.PathLike | Image.Image) or isinstance(labels, str):
        raise UsageError("Give the images, and any labels, as lists, even when there is only one.")
    if isinstance(images, np.ndarray) and images.shape[2:] in [(1,), (3,), (4,)]:
        raise UsageError("This array looks like one colour image. Put it in a list.")
    images = list(images)
    labels = [""] * len(images) if labels is None else list(labels)
    if len(images) != len(labels):
        raise UsageError(f"There are {len(images)} images but {len(labels)} labels.")
    paths = {at: Path(image) for at, image in enumerate(images) if isinstance(image, str | os.PathLike)}
    files = dict(zip(paths, read_files([(path, labels[at]) for at, path in paths.items()]), strict=True))
    return [files.get(at) or _pixels(f"image {at}", image, labels[at]) for at, image in enumerate(images)]


def _pixels(name: str, image: Any, label: object) -> Example:
    if not isinstance(image, Image.Image):
        image = np.asarray(image)
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in [(), (1,), (3,), (4,)] or not image.size:
            raise UsageError(
                f"{name} is {image.dtype} of shape {list(image.shape)}. "
                "Arrays must be uint8, as [height, width] or [height, width, 3]."
            )
        image = image[..., 0] if image.shape[2:] == (1,) else image

    def load() -> Image.Image:
        return to_rgb(image if isinstance(image, Image.Image) else Image.fromarray(image))

    picture = load()
    return Example(name, class_name(label), digest(str(picture.size).encode() + picture.tobytes()), load)
