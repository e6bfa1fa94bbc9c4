"""CSV, TSV, JSON Lines and plain Parquet files, as rows of text."""

import csv
import io
import itertools
import json
import statistics
from typing import Any

from jaxcil.data.kinds import content_of
from jaxcil.data.tree import File
from jaxcil.errors import JaxcilError

SUFFIXES = frozenset({".csv", ".tsv", ".jsonl", ".ndjson", ".parquet"})
MAX_BYTES = 2**30
MAX_COLUMNS = 25_000
UNDECODED = "\N{REPLACEMENT CHARACTER}"

# The rows, whose cells are stripped and whose empty ends are dropped; and the header, unless it may be among them.
type Grid = tuple[list[list[str]], list[str] | None]


def read_grid(file: File, limit: int | None = None) -> Grid:
    """Read a table, or its first `limit` rows. Bytes that are not Unicode become UNDECODED, and matter if used."""
    if file.suffix == ".parquet":
        from jaxcil.data.parquet import plain_rows  # Other sources should not wait for pyarrow.

        return _from_records(plain_rows(file, limit), file)
    content = content_of(file, MAX_BYTES + 1 if limit is None else 2**20)
    if len(content) > MAX_BYTES:
        raise JaxcilError(f"{file.path} is larger than {MAX_BYTES >> 30} GB. Keep only its paths and labels.")
    text = content.decode(json.detect_encoding(content), errors="replace")
    if limit is not None and len(content) == 2**20:
        text = text.rpartition("\n")[0]
    if file.suffix in (".jsonl", ".ndjson"):
        lines = itertools.islice(enumerate(io.StringIO(text, newline=None), start=1), limit)
        return _from_records([_record(line, number, file) for number, line in lines if line.strip()], file)
    reader = _reader(text, max(",\t;|", key=lambda delimiter: _width(text, delimiter)), strict=limit is None)
    try:
        rows = list(map(_trimmed, itertools.islice(reader, limit)))
    except csv.Error as error:
        raise JaxcilError(f"Line {reader.line_num} of {file.path} is not CSV ({error}). Check its quotes.") from None
    _require_narrow(file, max(map(len, rows), default=0))
    return list(filter(None, rows)), None


def _trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _require_narrow(file: File, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise JaxcilError(f"{file.path} has more than {MAX_COLUMNS:,} columns. Keep only its paths and labels.")


def _reader(text: str, delimiter: str, *, strict: bool = False) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _width(text: str, delimiter: str) -> tuple[bool, int, int]:
    """How well a delimiter cuts the first rows: into several cells, as many rows alike as can be, and finely."""
    widths = [len(row) for row in _reader(text[:20_000], delimiter) if row] or [0]
    usual = statistics.mode(widths)
    return usual > 1, widths.count(usual), usual


def _record(line: str, number: int, file: File) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except ValueError, RecursionError:
        record = None
    if not isinstance(record, dict):
        raise JaxcilError(f"Line {number} of {file.path} is not a JSON object. Write one whole object on each line.")
    return record


def _from_records(records: list[dict[str, Any]], file: File) -> Grid:
    header = list(dict.fromkeys(key for record in records for key in record))
    _require_narrow(file, len(header))
    rows = [["" if (cell := record.get(key)) is None else str(cell).strip() for key in header] for record in records]
    return list(filter(any, rows)), header
