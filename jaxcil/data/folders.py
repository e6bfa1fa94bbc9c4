"""Folders with one subfolder of images per class."""

import logging
from collections.abc import Iterator
from pathlib import Path

from jaxcil.data.batches import ahead
from jaxcil.data.decode import SUFFIXES
from jaxcil.data.examples import Example, Split, class_name, encoded, numbered, unreadable
from jaxcil.errors import JaxcilError, some

_log = logging.getLogger(__name__)


def read_folder(root: Path) -> Split:
    """Classes are numbered in the order of their sorted names."""
    folders = sorted(subfolders(root), key=lambda folder: class_name(folder.name))
    files = [(path, folder.name) for folder in folders for path in files_under(folder, SUFFIXES)]
    if not files:
        raise JaxcilError(f"{root} has no class folders with images. Lay it out as {root / 'CLASS' / 'photo.jpg'}.")
    if empty := sorted({folder.name for folder in folders} - {label for _, label in files}):
        _log.warning("These folders in %s hold no images, and so are no classes: %s.", root, some(empty))
    if loose := [path.name for path in _visible(root) if path.suffix.lower() in SUFFIXES and not path.is_dir()]:
        _log.warning("These images in %s are in no class folder, and are left out: %s.", root, some(loose))
    return numbered(list(ahead(lambda file: read_file(*file), files)), (folder.name for folder in folders))


def read_file(path: Path, label: object) -> Example:
    try:
        return encoded(str(path), label, path.read_bytes(), path.absolute().read_bytes)
    except OSError as error:
        return unreadable(str(path), label, f"{path} cannot be read: {error.strerror}.")


def subfolders(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_dir()]


def files_under(folder: Path, suffixes: frozenset[str], inside: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Files at any depth, in a fixed order. Links are followed, except in circles."""
    if (real := folder.resolve()) in inside:
        return
    for path in _visible(folder):
        if path.is_dir():
            yield from files_under(path, suffixes, inside | {real})
        elif path.suffix.lower() in suffixes:
            yield path


def _visible(folder: Path) -> list[Path]:
    litter = ("__MACOSX", "@eaDir", "__pycache__")
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name not in litter)
