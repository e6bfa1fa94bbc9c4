"""What every source yields."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from PIL import Image

from jaxcil.data.decode import decode, open_header
from jaxcil.errors import UnreadableError


class Example(NamedTuple):
    name: str  # Where the image is, in words that its owner will recognise.
    label: str
    digest: bytes  # Identifies the image's content.
    load: Callable[[], Image.Image]  # Decodes it to RGB.
    fault: str | None = None  # Why it cannot, if that is already known.
    held_bytes: int = 0  # The memory that `load` keeps alive.


class Split(NamedTuple):
    examples: Sequence[Example]
    classes: Sequence[str]  # Those with images, as the source numbers them. Class orders permute this.
    unlabelled: int = 0  # How many images were left out for want of a label.


class Dataset(NamedTuple):
    train: Split
    test: Split | None  # None if the source sets no images aside, and empty if those have no labels.


def digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def encoded(name: str, label: object, content: bytes, read: Callable[[], bytes]) -> Example:
    """Make an example for an image file's `content`, which is dropped now and `read` again when needed."""
    try:
        open_header(content, name)
    except UnreadableError as error:
        return unreadable(name, label, str(error))
    identity = digest(content)

    def load() -> Image.Image:
        try:
            again = read()
        except OSError as error:
            raise UnreadableError(f"{name} cannot be read: {error.strerror}.") from None
        if digest(again) != identity:  # Its features would be cached as those of the old content.
            raise UnreadableError(f"{name} changed while it was being read.")
        return decode(again, name)

    return Example(name, class_name(label), identity, load)


def unreadable(name: str, label: object, fault: str) -> Example:
    def load() -> Image.Image:
        raise UnreadableError(fault)

    return Example(name, class_name(label), digest(fault.encode(errors="replace")), load, fault)


def class_name(label: object) -> str:
    """Spell a label as a class's name. macOS stores accents decomposed, and other systems composed."""
    text = str(label).encode(errors="backslashreplace").decode()  # A folder's name need not be valid UTF-8.
    return unicodedata.normalize("NFC", text)


def numbered(examples: Sequence[Example], names: Iterable[object], unlabelled: int = 0) -> Split:
    """Make a split whose classes follow the order of `names`."""
    present = {example.label for example in examples}
    return Split(examples, [name for name in dict.fromkeys(map(class_name, names)) if name in present], unlabelled)
