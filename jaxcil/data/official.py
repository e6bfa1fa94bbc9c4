"""The official downloads of the few-shot benchmarks, each recognised by the files that list its splits."""

import csv
import functools
from collections.abc import Iterable
from pathlib import PurePosixPath

import numpy as np

from jaxcil.data.examples import Split, numbered
from jaxcil.data.files import absent, read_files
from jaxcil.data.kinds import content_of
from jaxcil.data.pictures import from_picture
from jaxcil.data.splits import Readers
from jaxcil.data.tree import File, Folder, joined
from jaxcil.errors import JaxcilError

_CIFAR_RECORD = 2 + 3 * 32 * 32  # The coarse label, the fine one, and three planes of pixels.


def read_official(root: Folder) -> Readers:
    """Read the download that is in `root`, or in its only subfolder, as unpacking leaves it."""
    readers = {"train_test_split.txt": _cub, "split/train.csv": _mini_imagenet, "fine_label_names.txt": _cifar100}
    for marker, reader in readers.items():
        if isinstance(root.find(marker), File):
            try:
                return {name: functools.partial(Split, *split) for name, split in reader(root).items()}
            except (ValueError, LookupError, csv.Error) as error:
                raise JaxcilError(f"The index files in {root.path} are damaged ({error}). Unpack them again.") from None
    return read_official(root.folders[0]) if len(root.folders) == 1 else {}


def _cub(root: Folder) -> dict[str, Split]:
    paths, sides = (dict(map(str.split, _lines(root, name))) for name in ("images.txt", "train_test_split.txt"))
    entries = [(sides[id], path, PurePosixPath(path).parent.name) for id, path in paths.items()]
    marks = {"train": "1", "test": "0"}
    return {name: _images(root, [entry[1:] for entry in entries if entry[0] == mark]) for name, mark in marks.items()}


def _mini_imagenet(root: Folder) -> dict[str, Split]:
    if not _file(root, "split/train.csv").start().startswith(b"filename,label") or not root.find("split/test.csv"):
        return {}  # Someone's own label table.
    tables = {name: csv.DictReader(_lines(root, f"split/{name}.csv"), restval="") for name in ("train", "test")}
    return {name: _images(root, [(row["filename"], row["label"]) for row in table]) for name, table in tables.items()}


def _cifar100(root: Folder) -> dict[str, Split]:
    """The binary version. The Python one is pickled, and so is never read."""
    names = _lines(root, "fine_label_names.txt")

    def split(file: File) -> Split:
        records = np.frombuffer(content_of(file), np.uint8).reshape(-1, _CIFAR_RECORD)
        images = records[:, 2:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        rows = enumerate(zip(images, records[:, 1], strict=True))
        return numbered(
            [from_picture(image, f"row {row} of {file.path}", names[label]) for row, (image, label) in rows], names
        )

    return {name: split(_file(root, f"{name}.bin")) for name in ("train", "test")}


def _images(root: Folder, entries: Iterable[tuple[str, str]]) -> Split:
    files = {root.relative(file): file for file in root.walk()}
    paths = [(f"images/{path}", label) for path, label in entries]
    examples = read_files((files.get(path) or _missing(root, path), label) for path, label in paths)
    return numbered(examples, sorted({example.label for example in examples}))


def _file(root: Folder, path: str) -> File:
    return file if isinstance(file := root.find(path), File) else _missing(root, path)


def _missing(root: Folder, path: str) -> File:
    return absent(joined(root.path, path), "it is missing")


def _lines(root: Folder, path: str) -> list[str]:
    return [line.strip() for line in content_of(_file(root, path)).decode("utf-8-sig").splitlines() if line.strip()]
