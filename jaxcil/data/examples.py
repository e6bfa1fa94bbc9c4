"""What every source yields."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from PIL import Image

from jaxcil.data.decode import decode
from jaxcil.errors import JaxcilError, some

TEST_SPLITS = ("test", "validation", "valid", "val")


class Example(NamedTuple):
    name: str  # Where the image is, in words that its owner will recognise.
    label: str
    digest: bytes  # Identifies the image's content.
    load: Callable[[], Image.Image]  # Decodes it to RGB.


class Split(NamedTuple):
    examples: Sequence[Example]
    classes: Sequence[str]  # Those with images, as the source numbers them. Class orders permute this.


class Dataset(NamedTuple):
    train: Split
    test: Split | None


def digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def encoded(name: str, label: object, content: bytes, read: Callable[[], bytes]) -> Example:
    """An example for an image file's `content`, which is dropped now and `read` again when needed."""
    return Example(name, class_name(label), digest(content), lambda: decode(read(), name))


def class_name(label: object) -> str:
    """macOS stores accents decomposed and other systems composed; both spell one name."""
    return unicodedata.normalize("NFC", str(label))


def numbered(examples: Sequence[Example], names: Iterable[object]) -> Split:
    """A split whose classes follow the order of `names`."""
    present = {example.label for example in examples}
    return Split(examples, [name for name in dict.fromkeys(map(class_name, names)) if name in present])


def from_splits(available: Iterable[str], read: Callable[[str], Split | None], where: object) -> Dataset:
    """Train on `train` or the only split, and test on the first customary one that `read` finds labels in."""
    names = {name.lower(): name for name in available}
    if "train" not in names and len(names) != 1:
        raise JaxcilError(f"{where} has no split named train, only {some(sorted(names.values()))}.")
    train = read(names.pop("train") if "train" in names else names.popitem()[1])
    if train is None:
        raise JaxcilError(f"{where} holds no labelled images.")
    tests = (read(names[name]) for name in TEST_SPLITS if name in names)
    return Dataset(train, next(filter(None, tests), None))
