"""Small sources, written from lists of paths."""

import io
import itertools

from PIL import Image

from jaxcil.data import open_source

_numbers = itertools.count()


def image(kind="PNG"):
    """One that differs from all before it."""
    Image.new("RGB", (2, 2), tuple(next(_numbers).to_bytes(3))).save(content := io.BytesIO(), kind)
    return content.getvalue()


def write(root, images="", **files):
    """An image at each path in `images`, and the content of each of `files` at its path."""
    paths = images.split() if isinstance(images, str) else images
    for path, content in [*((path, image()) for path in paths), *files.items()]:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def found(source):
    """The training and the test split, each as `class:stem` for its images."""

    def described(split):
        assert not any(example.fault for example in split.examples)
        return " ".join(f"{each.label}:{each.name.rpartition('/')[2].partition('.')[0]}" for each in split.examples)

    train, test = open_source(source)
    return described(train), test and described(test)
