"""Folders with one subfolder of images per class."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxcil.data.batches import ahead
from jaxcil.data.decode import SUFFIXES, check_header
from jaxcil.data.examples import Example, Split, class_name, encoded, numbered
from jaxcil.errors import JaxcilError

_LISTED_FAULTS = 20


def read_folder(root: Path) -> Split:
    """Classes are numbered in the order of their sorted names."""
    folders = sorted(subfolders(root), key=lambda folder: class_name(folder.name))
    files = [(path, folder.name) for folder in folders for path in files_under(folder, SUFFIXES)]
    if not files:
        raise JaxcilError(f"{root} has no class folders with images. Lay it out as {root / 'CLASS' / 'photo.jpg'}.")
    return numbered(read_files(files), (folder.name for folder in folders))


def read_files(files: Sequence[tuple[Path, object]]) -> list[Example]:
    """An example for each path and label. All the files that are no images are reported together."""
    outcomes = list(ahead(_read_file, files))
    if faults := [outcome for outcome in outcomes if isinstance(outcome, str)]:
        more = [f"So are {len(faults) - _LISTED_FAULTS} more."] if len(faults) > _LISTED_FAULTS else []
        raise JaxcilError("\n".join(faults[:_LISTED_FAULTS] + more))
    return [outcome for outcome in outcomes if isinstance(outcome, Example)]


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


def _read_file(file: tuple[Path, object]) -> Example | str:
    path, label = file
    try:
        content = path.read_bytes()
        check_header(content, str(path))
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}."
    except JaxcilError as error:
        return str(error)
    return encoded(str(path), label, content, path.absolute().read_bytes)
