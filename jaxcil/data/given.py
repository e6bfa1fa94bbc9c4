"""From whatever a program hands over to examples: sources, folders, paths, files, Pillow images or arrays."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jaxcil.data.batches import ahead
from jaxcil.data.examples import Example
from jaxcil.data.files import images_at, locate, read_file
from jaxcil.data.kinds import is_image
from jaxcil.data.pictures import class_of, from_encoded, from_picture, is_array, is_encoded, is_one_picture, to_numpy
from jaxcil.data.sources import open_source
from jaxcil.data.tree import File, Folder, disk_file
from jaxcil.errors import JaxcilError, UsageError


def labelled(images: Any, labels: Iterable[object] | None, *, test: bool = False) -> Sequence[Example]:
    """Take a source's training or test split, or images with a label each."""
    if labels is None and _is_path(images):
        dataset = open_source(images)
        if not test or dataset.test is None:
            return dataset.train.examples
        if not dataset.test.examples:
            raise JaxcilError(f"The test split of {images} has no labels. Give labelled images that were not learned.")
        return dataset.test.examples
    examples = from_memory(images, labels)
    if not examples or not all(example.label for example in examples):
        raise UsageError("Give a source, or at least one image and a label for each.")
    return examples


def to_forget(images: Any, labels: Iterable[object] | None) -> Sequence[Example]:
    """Take images as `labelled` does. A label is optional, so single files and folders without classes will do."""
    if labels is None and _is_path(images):
        found = locate(images)
        everything = list(found.walk()) if isinstance(found, Folder) else [found] if found else []
        files = list(filter(is_image, everything))
        # As a source, a folder would leave out the images beside its subfolders.
        if not (isinstance(found, Folder) and found.folders and not set(files).isdisjoint(found.entries)):
            try:
                return labelled(images, None)
            except JaxcilError:
                if not files:
                    raise
    return from_memory(images, labels)


def from_memory(images: Any, labels: Iterable[Any] | None = None) -> list[Example]:
    """Make an example for each image. Without labels, a folder stands for all the images under it."""
    if labels is None:
        ready = isinstance(images, list) and all(isinstance(image, Example) for image in images)
        return images if ready else list(ahead(_example, _taken(_several(images), folders=True)))
    if isinstance(labels, str | bytes) or not np.iterable(labels):
        raise UsageError("Give the labels as a list, with one for each image.")
    classes = list(map(class_of, to_numpy(labels) if is_array(labels) else labels))
    items = list(_taken(_several(images, len(classes)), folders=False))
    if len(items) != len(classes):
        raise UsageError(f"There are {len(items)} images but {len(classes)} labels.")
    return list(ahead(lambda at: _example(items[at], classes[at]), range(len(items))))


def stream(images: Any) -> Iterator[Example]:
    """Make examples without labels, lazily. An iterator is asked for an image only when its example is."""
    images = _several(images)
    items = _taken(images, folders=True)
    return ahead(_example, items) if _is_held(images) else map(_example, items)


def _several(images: Any, labels: int | None = None) -> Iterable[Any]:
    if _is_path(images) or isinstance(images, Image.Image | Example) or is_encoded(images):
        return [images]
    if is_array(images):
        if is_one_picture(tuple(images.shape), labels):
            return [images]
        # A tensor is fetched whole, which is far quicker than by rows. An array on disk is not.
        return to_numpy(images) if hasattr(images, "__dlpack__") else images
    return images if isinstance(images, Iterable) or hasattr(images, "__getitem__") else [images]


def _is_held(images: Iterable[Any]) -> bool:
    """Whether all the images exist at once. Anything else may refill one frame, or close it, to give the next."""
    return isinstance(images, list | tuple | np.ndarray)


def _taken(images: Iterable[Any], *, folders: bool) -> Iterator[tuple[str, Any]]:
    """Each image with a name for it, in a form that another thread can read later."""
    held = _is_held(images)
    expanded = (each for image in images for each in (images_at(image) if folders and _is_path(image) else [image]))
    for position, image in enumerate(expanded):
        name = f"image {position}"
        if _is_path(image) or isinstance(image, File | Example):
            yield name, image
        elif is_encoded(image):
            yield name, from_encoded(image, name)
        else:
            yield name, image if held else from_picture(image, name, "", copy=True)


def _example(item: tuple[str, Any], label: str = "") -> Example:
    name, image = item
    if isinstance(image, Example):
        return image._replace(label=label) if label else image
    if isinstance(image, File):
        return read_file(image, label)
    if _is_path(image):
        return read_file(disk_file(Path(image).expanduser()), label)
    return from_picture(image, name, label)


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)
