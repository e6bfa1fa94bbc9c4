"""The official downloads of the few-shot benchmarks, each recognised by the files that list its splits."""

import csv
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import numpy as np

from jaxcil.data.batches import ahead
from jaxcil.data.examples import Dataset, Split, numbered
from jaxcil.data.folders import read_file
from jaxcil.data.pictures import from_picture
from jaxcil.errors import JaxcilError

_CIFAR_RECORD = 2 + 3 * 32 * 32  # The coarse label, the fine one, and three planes of pixels.


def read_official(root: Path) -> Dataset | None:
    readers = {"train_test_split.txt": _cub, "split/train.csv": _mini_imagenet, "fine_label_names.txt": _cifar100}
    for marker, reader in readers.items():
        if (root / marker).is_file():
            try:
                return reader(root)
            except (ValueError, LookupError) as error:
                raise JaxcilError(f"The index files in {root} are damaged ({error}). Unpack them again.") from None
    return None


def _cub(root: Path) -> Dataset:
    paths, sides = (dict(map(str.split, _lines(root / name))) for name in ("images.txt", "train_test_split.txt"))
    train, test = (
        _files(
            root / "images",
            [(path, PurePosixPath(path).parent.name) for id, path in paths.items() if sides[id] == side],
        )
        for side in "10"
    )
    return Dataset(train, test)


def _mini_imagenet(root: Path) -> Dataset:
    tables = (csv.DictReader(_lines(root / "split" / name)) for name in ("train.csv", "test.csv"))
    train, test = (_files(root / "images", [(row["filename"], row["label"]) for row in table]) for table in tables)
    return Dataset(train, test)


def _cifar100(root: Path) -> Dataset:
    """The binary version. The Python one is pickled, and so is never read."""
    names = _lines(root / "fine_label_names.txt")

    def split(path: Path) -> Split:
        records = np.fromfile(path, np.uint8).reshape(-1, _CIFAR_RECORD)
        images = records[:, 2:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        rows = enumerate(zip(images, records[:, 1], strict=True))
        return numbered(
            [from_picture(image, f"row {row} of {path}", names[label]) for row, (image, label) in rows], names
        )

    return Dataset(split(root / "train.bin"), split(root / "test.bin"))


def _files(folder: Path, entries: Iterable[tuple[str, str]]) -> Split:
    examples = list(ahead(lambda entry: read_file(folder / entry[0], entry[1]), entries))
    return numbered(examples, sorted({example.label for example in examples}))


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
