"""Telling what kind of source a name points to."""

import os
import re
from pathlib import Path

from jaxcil.data.examples import TEST_SPLITS, Dataset, Split, from_splits
from jaxcil.data.folders import files_under, read_folder, subfolders
from jaxcil.data.official import read_official
from jaxcil.data.tfds import read_tfds
from jaxcil.errors import JaxcilError, UsageError, some

_PARQUET = frozenset({".parquet"})
_SPLIT_NAMES = ("train", *TEST_SPLITS)
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLIT_NAMES)})(?![a-z])")


def open_source(source: str | os.PathLike[str]) -> Dataset:
    """Open class folders, a Parquet file, a folder with either kind as splits, an official download, or `tfds:NAME`."""
    if (name := os.fspath(source)).startswith("tfds:"):
        return read_tfds(name.removeprefix("tfds:"))
    path = Path(source).expanduser()
    if not path.exists():
        raise UsageError(f"{path} does not exist. Give a folder of class folders, a Parquet file or tfds:NAME.")
    if path.is_file():
        return from_splits(["train"], lambda _: _read_parquet([path]), path)
    if dataset := read_official(path):
        return dataset
    if shards := _parquet_shards(path):
        return from_splits(shards, lambda split: _read_parquet(shards[split]), path)
    # A class may be called "train", as in CIFAR-100, so that name alone does not make a split.
    folders = {folder.name: folder for folder in subfolders(path)}
    splits = [name for name, folder in folders.items() if name.lower() in _SPLIT_NAMES and subfolders(folder)]
    if "train" in map(str.lower, splits) and (len(splits) > 1 or _only_splits(folders)):
        return from_splits(splits, lambda split: read_folder(folders[split]), path)
    if splits and _only_splits(folders):
        raise JaxcilError(f"{path} has no train split. Give the folder that holds the class folders.")
    if "train" in map(str.lower, splits):
        raise JaxcilError(
            f"Cannot tell whether {path / 'train'} is a class or a split: it has subfolders, and stands beside "
            f"{some([name for name in folders if name.lower() != 'train'])}. If it is a split, give that folder. "
            "If it is a class, move its images out of their subfolders."
        )
    return Dataset(read_folder(path), None)


def _read_parquet(files: list[Path]) -> Split | None:
    from jaxcil.data.parquet import read_parquet  # Prediction should not wait for pyarrow.

    return read_parquet(files)


def _only_splits(folders: dict[str, Path]) -> bool:
    return all(name.lower() in _SPLIT_NAMES for name in folders)


def _parquet_shards(root: Path) -> dict[str, list[Path]]:
    """The Parquet files under `root` by split, as in `data/train-00000-of-00002.parquet` or `test/0.parquet`."""
    shards: dict[str, list[Path]] = {}
    for path in files_under(root, _PARQUET):
        words = _SPLIT_WORD.findall(str(path.relative_to(root)).lower())
        shards.setdefault(words[-1] if words else "unnamed", []).append(path)
    for split, paths in shards.items():
        if len(folders := sorted({str(path.parent) for path in paths})) > 1:
            raise JaxcilError(f"{root} has {split} Parquet files in several folders: {some(folders)}. Give one.")
    return shards
