"""Parquet files in the Hugging Face image layout: a struct of bytes and path, and a label column."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from jaxcil.data.examples import Split, numbered
from jaxcil.data.labels import label_column
from jaxcil.data.spool import Spool
from jaxcil.errors import JaxcilError


def read_parquet(files: Sequence[Path]) -> Split | None:
    """The rows of all files in order, or None if no row has a label, as in a withheld test set."""
    spool, examples = Spool(), []
    declared: list[str] = []
    bare: set[Any] = set()
    for path in files:
        try:
            file = pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20)
            image, label, names = _columns(file.schema_arrow, path)
            declared += names
            for row, (picture, value) in enumerate(_rows(file, image, label)):
                name = f"row {row} of {path}"
                if value is None or (names and value == -1):  # The two ways to say "unlabelled".
                    continue
                if names and not 0 <= value < len(names):
                    raise JaxcilError(f"{name} has label {value}, but the file names {len(names)} classes.")
                if not (picture and picture["bytes"]):
                    raise JaxcilError(f"{name} holds no image bytes. Export it with its images embedded.")
                if not names:
                    bare.add(value)
                examples.append(spool.add(name, names[value] if names else value, picture["bytes"]))
        except pa.ArrowException as error:
            raise JaxcilError(f"{path} is not a readable Parquet file ({error}). Fetch it again.") from None
    return numbered(examples, [*declared, *sorted(bare)]) if examples else None


def _rows(file: pq.ParquetFile, *columns: str) -> Iterator[tuple[Any, ...]]:
    for batch in file.iter_batches(64, columns=list(columns)):
        yield from zip(*(batch[column].to_pylist() for column in columns), strict=True)


def _columns(schema: pa.Schema, path: Path) -> tuple[str, str, list[str]]:
    """The image column, the label column, and the class names if the file declares any."""
    images = [field.name for field in schema if pa.types.is_struct(field.type) and "bytes" in field.type.names]
    if len(images) != 1:
        raise JaxcilError(
            f"{path} must have one image column (a struct with `bytes`), but has {len(images)} "
            f"among {', '.join(schema.names)}."
        )
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    named = {key: value["names"] for key, value in features.items() if "names" in value and key in schema.names}
    label = label_column(schema.names, list(named), path)
    is_index = pa.types.is_integer(schema.field(label).type)
    return images[0], label, named.get(label, []) if is_index else []
