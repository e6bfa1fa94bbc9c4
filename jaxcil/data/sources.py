"""Working out what a source is. Where two readings are possible, it is refused."""

import collections
import contextlib
import functools
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxcil.data import kinds, tables
from jaxcil.data.columns import Table, beside_classes, open_table
from jaxcil.data.examples import Dataset, Split, class_name, numbered
from jaxcil.data.files import locate, read_files
from jaxcil.data.folders import Labelled, album_of, folder_labels
from jaxcil.data.listed import require_agreement, table_labels
from jaxcil.data.matching import Index
from jaxcil.data.names import require_distinct
from jaxcil.data.official import read_official
from jaxcil.data.splits import Readers, SplitName, choose, split_name
from jaxcil.data.tfds import tfds_splits
from jaxcil.data.tree import File, Folder
from jaxcil.errors import JaxcilError, UsageError, counted, some

_SOURCES = "Give class folders, a label table, a zip or tar file of those, Parquet files, or tfds:NAME."
_ANNOTATIONS = re.compile("label|annotation|ground.?truth", re.IGNORECASE)
_log = logging.getLogger(__name__)


class _Layout(NamedTuple):
    name: str
    splits: Readers
    left_out: Sequence[str] = ()


def open_source(source: str | os.PathLike[str]) -> Dataset:
    """Open labelled images, and log one line of what was found and what was left out.

    `source` is a folder, an archive, a path into one, a label table, a Parquet file or `tfds:NAME`.
    `SOURCE#column` names the column of labels.
    """
    name = os.fspath(source)
    layout = _layout(name)
    dataset, description, left_out = choose(layout.splits, name)
    splits = [split for split in dataset if split]
    require_distinct(label for split in splits for label in split.classes)
    for example in (example for split in splits for example in split.examples):
        if example.fault and example.fault.endswith(kinds.LFS_CURE):  # Skipping these would be no cure.
            raise JaxcilError(example.fault)
    left_out += layout.left_out
    line = f"{name}: {description}, from {layout.name}." + (f" Left out: {'; '.join(left_out)}." if left_out else "")
    _log.log(logging.WARNING if left_out else logging.INFO, "%s", line)
    return dataset


def _layout(source: str) -> _Layout:
    column: str | None = None
    if source.startswith("tfds:"):
        name, _, chosen = source.removeprefix("tfds:").partition("#")
        return _Layout("tensorflow-datasets", tfds_splits(name, chosen or None))
    if (found := locate(source)) is None and "#" in source:
        source, _, column = source.rpartition("#")
        found = locate(source)
    if found is None:
        raise UsageError(f"{source} does not exist. {_SOURCES}")
    return _of_file(found, column) if isinstance(found, File) else _of_folder(found, column)


def _of_file(file: File, column: str | None) -> _Layout:
    if file.suffix == ".parquet" or file.start(4) == b"PAR1":
        from jaxcil.data import parquet  # Other sources should not wait for pyarrow.

        if parquet.holds_images(file) is not False or file.suffix != ".parquet":
            return _Layout("Parquet", {"": functools.partial(parquet.read_parquet, [file], column)})
    if file.suffix not in tables.SUFFIXES:
        what = "one image, without a class" if kinds.is_image(file) else "not a source"
        raise JaxcilError(kinds.advice([file]) or f"{file.path} is {what}. {_SOURCES}")
    root = locate(Path(file.path).parent)
    assert isinstance(root, Folder)
    if not (table := open_table(file, Index(root, list(filter(kinds.is_image, root.walk()))))):
        raise JaxcilError(
            f"No column of {file.path} holds images, or names any in {root.path}. "
            "Write their paths from there, or give the folder that holds both the table and the images."
        )
    return _Layout("the table", _readers(table_labels(root, [table], column, [])))


def _of_folder(root: Folder, column: str | None) -> _Layout:
    if column is None and (official := read_official(root)):
        return _Layout("the official download", official)
    images: list[File] = []
    others: list[File] = []
    for file in root.walk():
        (images if kinds.is_image(file) else others).append(file)
    album = album_of(root, set(images))
    try:
        folders, doubt = folder_labels(album), None
    except JaxcilError as error:
        folders, doubt = {}, error
    classes = {class_name(label) for group in folders.values() for _, label in group if label}
    has_classes = len(classes) > 1

    if shards := _shards(root, others, has_classes=has_classes, has_images=bool(images)):
        from jaxcil.data.parquet import parquet_splits

        return _Layout("Parquet", parquet_splits(root, shards, column), _left_out(images, others, shards))
    if not images:
        raise JaxcilError(f"{root.path} holds no images that can be read. {kinds.advice(others) or _SOURCES}")

    found = _tables(root, images, others, classes if has_classes and column is None else set())
    if column is not None and not found:
        raise UsageError(f"{root.path} has no label table in which to find the column {column!r}.")
    labelled, name = folders, "class folders"
    if found:
        listed = table_labels(root, found, column, images)
        if column is not None:
            folders = {}  # They may sort the images in another way than that column.
        elif has_classes:
            require_agreement(folders, listed, found)
        elif doubt:
            with contextlib.suppress(JaxcilError):
                folders = folder_labels(album, partial=True)
        if not (has_classes and folders) or _labelled_splits(listed).keys() - {None, *_labelled_splits(folders)}:
            labelled = _completed(listed, folders) if has_classes or doubt else listed
            name = some([root.relative(table.file) for table in found], 3)
            name = name if labelled == listed else f"class folders and {name}"
    elif doubt:
        unread = [file.path for file in others if file.suffix in tables.SUFFIXES]
        hint = kinds.advice(others) or (f"No column of {some(unread, 3)} names these images." if unread else "")
        raise JaxcilError(f"{doubt} {hint}".strip())
    elif not has_classes and (unread_labels := _unread_labels(root, others)):
        raise JaxcilError(
            f"All the images of {root.path} would be of the one class {min(classes)}, but {unread_labels[0].path} may "
            "give them others. If it does, save it as CSV UTF-8 with the columns path and label. If not, move it out."
        )
    used = [*(table.file for table in found), *(image for group in labelled.values() for image, _ in group)]
    return _Layout(name, _readers(labelled), _left_out(images, others, used))


def _shards(root: Folder, files: Sequence[File], *, has_classes: bool, has_images: bool) -> list[File]:
    """The Parquet files that are the source. Among class folders, one that is not named as a split is a stray."""
    if not (shards := [file for file in files if file.suffix == ".parquet"]):
        return []
    from jaxcil.data.parquet import holds_images

    def is_named(file: File) -> bool:
        return any(map(split_name, [file.stem] if has_classes else root.relative(file).split("/")))

    holding = {file: holds_images(file) for file in shards if is_named(file) or not has_classes}
    if has_classes:
        if rivals := [file.path for file, holds in holding.items() if holds]:
            raise JaxcilError(
                f"{root.path} has both class folders and images in Parquet files: {some(rivals)}. "
                "Move one or the other out, or give one Parquet file."
            )
        return []
    if not any(holding.values()) and not has_images:
        return shards  # Reading them says what is wrong.
    damage_counts = any(holding.values())
    return [file for file, holds in holding.items() if holds or (holds is None and (damage_counts or is_named(file)))]


def _tables(root: Folder, images: Sequence[File], files: Sequence[File], classes: set[str]) -> list[Table]:
    """The tables that name images. Beside the folders of `classes`, only those count that plainly give classes too."""
    index, found = Index(root, images), []
    # A competition's sample submission has the look of a label table, but its labels are made up.
    for file in (file for file in files if file.suffix in tables.SUFFIXES and "submission" not in file.name.lower()):
        try:
            table = open_table(file, index)
        except JaxcilError:
            if not classes:
                raise
        else:
            found.append(beside_classes(table, classes) if table and classes else table)
    return list(filter(None, found))


def _unread_labels(root: Folder, files: Sequence[File]) -> list[File]:
    """Files that may well hold labels, though none were read from them."""
    return [
        file
        for file in files
        if file.suffix in tables.SUFFIXES.union(kinds.SPREADSHEETS) or _ANNOTATIONS.search(root.relative(file))
    ]


def _labelled_splits(labelled: Labelled) -> dict[SplitName | None, str]:
    return {split_name(name): name for name, group in labelled.items() if any(label for _, label in group)}


def _completed(listed: Labelled, folders: Labelled) -> Labelled:
    """The tables' splits, and those that only class folders label."""
    known = _labelled_splits(listed)
    added = {split: name for split, name in _labelled_splits(folders).items() if split and split not in known}
    kept = {name: group for name, group in listed.items() if split_name(name) not in added}
    return kept | {name: folders[name] for name in added.values()}


def _readers(labelled: Labelled) -> Readers:
    def read(rows: list[tuple[File, str]]) -> Split:
        examples = read_files(row for row in rows if row[1])
        return numbered(examples, dict.fromkeys(label for _, label in rows), len(rows) - len(examples))

    return {split: functools.partial(read, rows) for split, rows in labelled.items()}


def _left_out(images: Sequence[File], others: Sequence[File], used: Sequence[File]) -> list[str]:
    taken = set(used)
    parts = []
    if loose := [image.path for image in images if image not in taken]:
        parts.append(f"{counted(len(loose), 'image')} without a class ({some(loose, 2)})")
    if suffixes := collections.Counter(file.suffix for file in others if file not in taken):
        parts.append(kinds.tally(suffixes))
    return parts
