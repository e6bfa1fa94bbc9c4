"""Which of a table's columns holds the class, and what its cells mean."""

import re
from collections.abc import Collection, Sequence

from jaxcil.errors import JaxcilError, UsageError, some

# How data sets, pandas, R and spreadsheets write that there is no label.
_UNLABELLED = frozenset({"", "-1", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL"})


def label_column(columns: Collection[str], declared: Sequence[str], chosen: str | None, where: str) -> str:
    """Pick the `chosen` column, one with a customary name, or else the only one that is `declared` to hold classes."""
    if chosen is not None:
        if chosen not in columns:
            choices = some(list(columns), 20)
            raise UsageError(f"{where} has no column of labels named {chosen!r}. Choose from: {choices}.")
        return chosen
    for name in ("label", "fine_label", "labels"):
        if name in columns:
            return name
    if len(declared) != 1:
        raise ambiguous(declared or columns, where)
    return declared[0]


def label_of(cell: object) -> str:
    """Give the class that a cell names, or nothing. A column of numbers with gaps is often saved as floats."""
    text = "" if cell is None else cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    text = text.strip()
    if whole := re.fullmatch(r"(-?\d+)\.0", text):
        text = whole[1]
    return "" if text in _UNLABELLED else text


def ambiguous(columns: Collection[str], where: str) -> JaxcilError:
    if not columns:
        return JaxcilError(f"{where} has no column of labels. Add one that is named label.")
    return JaxcilError(
        f"Cannot tell which column of {where} is the class: {some(list(columns), 20)}. "
        f"Name it after the source, as in 'SOURCE#{next(iter(columns))}'."
    )


def several_labels(column: str, where: str) -> JaxcilError:
    return JaxcilError(f"The column {column} of {where} holds lists. Give each image one label.")
