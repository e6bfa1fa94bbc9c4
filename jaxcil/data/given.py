"""From whatever a program hands over to examples: sources, folders, paths, Pillow images or arrays."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jaxcil.data.batches import ahead
from jaxcil.data.decode import SUFFIXES
from jaxcil.data.examples import Example, class_name, unreadable
from jaxcil.data.folders import files_under, read_file
from jaxcil.data.pictures import from_picture
from jaxcil.data.sources import open_source
from jaxcil.errors import UsageError


def labelled(images: Any, labels: Iterable[object] | None, *, test: bool = False) -> Sequence[Example]:
    """A source's training or test split, or images with a label each."""
    if labels is None and _is_path(images):
        dataset = open_source(images)
        return (dataset.test if test and dataset.test else dataset.train).examples
    examples = from_memory(images, labels)
    if not examples or not all(example.label for example in examples):
        raise UsageError("Give a source, or at least one image and a label for each.")
    return examples


def to_forget(images: Any, labels: Iterable[object] | None) -> Sequence[Example]:
    """As `labelled`, but a label is optional, so single files and folders without classes will do."""
    if labels is None and _is_path(images):
        path = Path(images).expanduser()
        loose = path.is_dir() and any(file.parent == path for file in files_under(path, SUFFIXES))
        if not loose and path.suffix.lower() not in SUFFIXES:
            return labelled(images, None)
    return from_memory(images, labels)


def from_memory(images: Any, labels: Iterable[Any] | None = None) -> list[Example]:
    if labels is None:
        ready = isinstance(images, list) and all(isinstance(image, Example) for image in images)
        return images if ready else list(stream(images))
    if isinstance(labels, str):
        raise UsageError("Give the labels as a list, with one for each image.")
    images, labels = list(_several(images)), list(labels)
    if len(images) != len(labels):
        raise UsageError(f"There are {len(images)} images but {len(labels)} labels.")
    if any(label is None or label != label or np.ndim(label) for label in labels):
        raise UsageError("Each label must be one name or number: not None, NaN or an array.")
    return list(ahead(lambda at: _example(images[at], at, labels[at]), range(len(images))))


def stream(images: Any) -> Iterator[Example]:
    """Unlabelled examples, made as they are needed. A folder stands for all the images under it."""
    items = enumerate(_expanded(_several(images)))
    return ahead(lambda item: _example(item[1], item[0], ""), items)


def _several(images: Any) -> Iterable[Any]:
    one_array = isinstance(images, np.ndarray) and (images.ndim == 2 or images.shape[2:] in [(1,), (3,), (4,)])
    return [images] if one_array or _is_path(images) or isinstance(images, Image.Image | Example) else images


def _expanded(images: Iterable[Any]) -> Iterator[Any]:
    for image in images:
        if not (_is_path(image) and (folder := Path(image).expanduser()).is_dir()):
            yield image
            continue
        files = files_under(folder, SUFFIXES)
        yield next(files, unreadable(str(folder), "", f"{folder} holds no images."))
        yield from files


def _example(image: Any, position: int, label: object) -> Example:
    if isinstance(image, Example):
        return image._replace(label=class_name(label)) if label != "" else image
    if _is_path(image):
        return read_file(Path(image).expanduser(), label)
    return from_picture(image, f"image {position}", label)


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)
