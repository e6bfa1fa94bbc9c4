"""What every source yields."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from PIL import Image

from jaxcil.data.decode import decode
from jaxcil.errors import JaxcilError, some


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


def numbered(examples: Sequence[Example], names: Iterable[object], where: object) -> Split:
    """A split whose classes follow the order of `names`."""
    if not examples:
        raise JaxcilError(f"{where} holds no labelled images.")
    present = {example.label for example in examples}
    return Split(examples, [name for name in dict.fromkeys(map(class_name, names)) if name in present])


def choose_splits(available: Iterable[str], where: object) -> tuple[str, str | None]:
    """Which of a source's named splits to train on, and which, if any, to test on."""
    names = {name.lower(): name for name in available}
    test = next((names[name] for name in ("test", "val", "validation", "valid") if name in names), None)
    if "train" in names:
        return names["train"], test
    if len(names) == 1:
        return next(iter(names.values())), None
    raise JaxcilError(f"{where} has no split named train, only {some(sorted(names.values()))}.")
