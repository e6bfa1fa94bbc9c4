"""Parquet files in the Hugging Face image layout: a struct of bytes and path, and a label column."""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from jaxcil.data import kinds
from jaxcil.data.examples import Split, numbered
from jaxcil.data.labels import label_column, label_of, several_labels
from jaxcil.data.splits import Readers, split_name
from jaxcil.data.spool import Spool
from jaxcil.data.tree import File, Folder
from jaxcil.errors import JaxcilError, some

_SHARD = re.compile(r"(.*?)[-_.]?(?<!\d)(\d{1,9})-of-(\d{1,9})(?!\d).*")
_NUMBER = re.compile(r"([-_. ]?(part|shard|chunk)?[-_. ]?\d+)$")


def holds_images(file: File) -> bool | None:
    """Say whether it has a column of images, or give None if it cannot be read."""
    try:
        with _opened(file) as parquet:
            return bool(_image_columns(parquet.schema_arrow))
    except JaxcilError:
        return None


def plain_rows(file: File, limit: int | None) -> list[dict[str, Any]]:
    """Read the rows of a file without images, which may be a label table."""
    with _opened(file) as parquet:
        return list(itertools.islice(_rows(parquet), limit))


def parquet_splits(root: Folder, files: Sequence[File], column: str | None) -> Readers:
    """Group the files by split, as in `data/train-00000-of-00002.parquet` or `test/0.parquet`."""
    shards: dict[str, list[File]] = {}
    for file in files:
        shards.setdefault(_split_of(root.relative(file)), []).append(file)
    for split, group in shards.items():
        if len(folders := sorted({file.path.rpartition("/")[0] for file in group})) > 1:
            raise JaxcilError(
                f"{root.path} has {split or 'its'} Parquet files in several folders: {some(folders)}. Give one."
            )
    return {split: functools.partial(_read_whole, group, column) for split, group in shards.items()}


def read_parquet(files: Sequence[File], column: str | None) -> Split:
    """Read the labelled rows of all files in order."""
    spool, examples, unlabelled = Spool(), [], 0
    declared: list[str] = []
    bare: set[str] = set()
    for file in files:
        with _opened(file) as parquet:
            image, label, names = _columns(parquet.schema_arrow, column, file.path)
            declared += names
            if label is None:
                unlabelled += parquet.metadata.num_rows
                continue
            for row, cells in enumerate(_rows(parquet, [image, label])):
                name, picture, value = f"row {row} of {file.path}", cells[image], cells[label]
                if not (text := label_of(value)):
                    unlabelled += 1
                    continue
                if not names:
                    bare.add(text)
                elif text.isdecimal() and int(text) < len(names):
                    text = names[int(text)]
                else:
                    raise JaxcilError(f"{name} has label {value}, but the file names {len(names)} classes.")
                if not (picture and isinstance(picture["bytes"], bytes) and picture["bytes"]):
                    raise JaxcilError(f"{name} holds no image bytes. Export it with its images embedded.")
                examples.append(spool.add(name, text, picture["bytes"]))
            numeric = _is_number(parquet.schema_arrow.field(label).type)
    order = sorted(bare, key=lambda text: (len(text), text) if numeric and text.isdecimal() else (0, text))
    return numbered(examples, [*declared, *order], unlabelled)


def _split_of(path: str) -> str:
    *folders, name = path.split("/")
    stem = name.rpartition(".")[0]
    shard = _SHARD.fullmatch(stem)
    stem = shard[1] if shard else _NUMBER.sub("", stem)
    return next(filter(split_name, [stem, *reversed(folders)]), stem if shard else "")


def _read_whole(files: Sequence[File], column: str | None) -> Split:
    shards = [shard for file in files if (shard := _SHARD.fullmatch(file.stem))]
    numbers, totals = [int(shard[2]) for shard in shards], {int(shard[3]) for shard in shards}
    if shards and (len(totals) > 1 or len(set(numbers)) < len(files) or len(files) > max(totals)):
        raise JaxcilError(f"These shards are from different exports: {some([f.path for f in files])}. Keep one set.")
    if shards and len(files) < max(totals):
        first = int(max(numbers) == max(totals))  # Some writers count from one.
        missing = next(number for number in range(first, len(files) + 2) if number not in numbers)
        raise JaxcilError(
            f"{files[0].path} is one of {max(totals)} shards, but there are only {len(files)}: "
            f"number {missing:0{len(shards[0][2])}} is missing. Fetch the rest, or give one file."
        )
    return read_parquet(files, column)


@contextlib.contextmanager
def _opened(file: File) -> Iterator[pq.ParquetFile]:
    in_place = file.on_disk and not kinds.is_pointer(file.start())
    try:
        with open(file.on_disk, "rb") if file.on_disk and in_place else pa.BufferReader(kinds.content_of(file)) as raw:  # noqa: PTH123
            yield pq.ParquetFile(raw, pre_buffer=False, buffer_size=2**20)
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        if isinstance(error, JaxcilError) or (isinstance(error, OSError) and error.errno == 28):  # The spool is full.
            raise
        raise JaxcilError(f"{file.path} is not a readable Parquet file ({error}). Fetch it again.") from None


def _rows(file: pq.ParquetFile, columns: list[str] | None = None) -> Iterator[dict[str, Any]]:
    return (row for batch in file.iter_batches(64, columns=columns) for row in batch.to_pylist())


def _image_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if pa.types.is_struct(field.type) and "bytes" in field.type.names]


def _columns(schema: pa.Schema, chosen: str | None, path: str) -> tuple[str, str | None, list[str]]:
    """The image column, the label column if there is any other, and the class names if the file declares any."""
    if len(images := _image_columns(schema)) != 1:
        raise JaxcilError(
            f"{path} must have one image column (a struct with `bytes`), but has {len(images)} "
            f"among {', '.join(schema.names)}."
        )
    if len(set(schema.names)) < len(schema.names):
        raise JaxcilError(f"{path} has two columns of one name: {', '.join(schema.names)}. Rename one.")
    if not (others := [name for name in schema.names if name not in images]):
        return images[0], None, []
    named = {key: names for key, names in _class_names(schema).items() if key in others}
    label = label_column(others, list(named), chosen, path)
    if pa.types.is_nested(kind := schema.field(label).type):
        raise several_labels(label, path)
    return images[0], label, named.get(label, []) if _is_number(kind) else []


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    try:
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        return {key: list(map(str, value["names"])) for key, value in features.items() if "names" in value}
    except AttributeError, TypeError:
        raise ValueError("its class names are garbled") from None


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)
