"""What every source yields."""

import functools
import hashlib
import os
import tempfile
import unicodedata
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import IO, NamedTuple

from PIL import Image

from jaxcil.data.decode import decode, open_header
from jaxcil.errors import UnreadableError
from jaxcil.locations import cache_folder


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


class Spool:
    """Random access to images that their container only yields in sequence. Its file stays open while any is wanted."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        # By default it is nameless, and not in the system's temporary folder, which is often held in memory.
        self.file = file or tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def add(self, name: str, label: object, content: bytes) -> Example:
        offset = self.file.tell()
        self.file.write(content)
        self.file.flush()
        return encoded(name, label, content, functools.partial(self.read, offset, len(content)))

    def read(self, offset: int, length: int) -> bytes:
        return os.pread(self.file.fileno(), length, offset)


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
