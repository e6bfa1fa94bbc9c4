"""What the columns of a label table are: the image, the split, and the class."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jaxcil.data.labels import ambiguous, label_column, label_of, several_labels
from jaxcil.data.matching import Index, Matcher
from jaxcil.data.names import squeezed
from jaxcil.data.splits import is_plain_split, split_name
from jaxcil.data.tables import UNDECODED, read_grid
from jaxcil.data.tree import File
from jaxcil.errors import JaxcilError, some

_SAMPLE = 200  # Rows that are looked at to find the column of images.
_PATH = re.compile(r"(image|img|photo|picture|file)?s?(file)?(names?|paths?|ids?|code)?")
_LABEL = re.compile(r"(fine)?(label|class|category|target|species|breed)(s|es)?(name|id|idx|index)?")
_SPLIT = re.compile(r"split|set|subset|dataset|datasplit|partition|usage|phase")
_BOX = re.compile(r"b?box(es)?(x|y|w|h)?\d?|[xy](min|max|center)|objects|encodedpixels|segmentation")
_NO_LABEL = re.compile(r"|unnamed\d+|index|id|(remark|note|comment)s?")
_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}


class Table(NamedTuple):
    file: File
    columns: dict[str, list[str]]  # All but that of the images.
    cells: list[str]  # How each row names its image.
    matches: list[list[File]]  # The images that each row may mean.

    @property
    def customary(self) -> list[str]:
        """The columns whose names say that they hold classes."""
        return [name for name in self.columns if _LABEL.fullmatch(squeezed(name))]


def open_table(file: File, index: Index) -> Table | None:
    """Read the table in a file, or give None if none of its columns names images."""
    matcher = Matcher(index, file)
    rows, header = read_grid(file, _SAMPLE)
    if (found := _image_column(rows, header, matcher)) is None:
        return None
    at, start = found
    rows, header = read_grid(file)
    names = header or (rows[start - 1] if start else [str(each + 1) for each in range(max(map(len, rows[:_SAMPLE])))])
    body = [row for row in rows[start:] if row != names and not (len(row) == 1 and row[0].startswith("# "))]
    if at >= len(names):
        return None
    if long := next((row for row in body if len(row) > len(names)), None):
        raise JaxcilError(f"The row of {long[0]} in {file.path} has more cells than the header. Quote its label.")
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise JaxcilError(f"{file.path} has two columns named {twice[0]}. Rename one.")
    body = [row + [""] * (len(names) - len(row)) for row in body]
    columns = {name: [row[position] for row in body] for position, name in enumerate(names) if position != at}
    cells = [row[at] for row in body]
    matcher.narrow(cells[:: len(cells) // _SAMPLE + 1])
    return Table(file, columns, cells, [matcher.matches(row[at], row) for row in body])


def beside_classes(table: Table, classes: set[str]) -> Table | None:
    """Keep what a table says of the classes that folders also give, or nothing if it is about something else."""
    if any(_BOX.fullmatch(squeezed(name)) for name in table.columns):
        return None
    split = _split_column(table)
    shared = {name: len(classes.intersection(cells)) for name, cells in table.columns.items() if name != split}
    telling = [name for name in shared if shared[name] and (name in table.customary or not _is_numbers(table, name))]
    if not telling:
        others = _candidates(table)
        is_plain = len(others) == 1 and not _is_numbers(table, others[0])
        is_plain = is_plain and 1 < len(set(table.columns[others[0]])) < len(table.cells)
        return table if table.customary or is_plain or _is_one_hot(table, others) else None
    labels = table.columns[max(telling, key=shared.__getitem__)]
    return table._replace(columns={"label": labels} | ({split: table.columns[split]} if split else {}))


def label_columns(table: Table, chosen: str | None) -> list[str]:
    """Find the column of classes, or the several that mark a class each."""
    where = table.file.path
    if chosen is not None:
        return [label_column(table.columns, [], chosen, where)]
    if boxes := [name for name in table.columns if _BOX.fullmatch(squeezed(name))]:
        raise JaxcilError(
            f"{where} is for detection: it has {some(boxes)}. Crop the objects into class folders or, if each image "
            "shows one class, name its column after the source, as in 'SOURCE#class'."
        )
    if customary := table.customary:
        columns = [table.columns[name] for name in customary]
        if any(len(set(cells)) != len(set(zip(*columns, strict=True))) for cells in columns):
            raise ambiguous(customary, where)
        # They are one labelling, so names are better than numbers.
        return [min(customary, key=lambda name: _is_numbers(table, name))]
    others = _candidates(table)
    if len(others) > 1 and all(_is_flags(table.columns[name]) for name in others):
        return others
    # A column in which nothing repeats holds captions or measurements.
    if len(others) != 1 or len(set(table.columns[others[0]])) == len(table.cells):
        raise ambiguous(others, where)
    return others


def labels_in(table: Table, names: Sequence[str], *, chosen: bool) -> list[str]:
    """Read each row's class, which is empty if it has none."""
    where = table.file.path
    if len(names) > 1:
        labels = []
        for cell, *flags in zip(table.cells, *(table.columns[name] for name in names), strict=True):
            if len(marked := [name for name, flag in zip(names, flags, strict=True) if _flag(flag)]) > 1:
                raise JaxcilError(
                    f"{where} marks {cell} as {some(marked)}, but an image has one class. Give each image one label, "
                    f"or name one column after the source, as in 'SOURCE#{marked[0]}'."
                )
            labels.append(marked[0] if marked else "")
    else:
        labels = list(map(label_of, table.columns[names[0]]))
        distinct = set(labels)
        if any(re.fullmatch(r"\[.*\]|\{.*\}", label, re.DOTALL) for label in distinct):
            raise several_labels(names[0], where)
        if not chosen and (joint := next((each for each in sorted(distinct) if _is_joint(each, distinct)), None)):
            raise JaxcilError(
                f"The column {names[0]} of {where} seems to hold lists, such as {joint!r}. Give each image one label "
                f"or, if that is one class, name the column after the source: 'SOURCE#{names[0]}'."
            )
    if garbled := next((text for text in (*labels, *table.cells) if UNDECODED in text), None):
        raise JaxcilError(f"{where} is not Unicode text: it has {garbled!r}. Save it as CSV UTF-8.")
    return labels


def splits_in(table: Table) -> list[str]:
    """Read each row's split, which is empty if the table does not say."""
    if (name := _split_column(table)) is None:
        return [""] * len(table.cells)
    cells = table.columns[name]
    if (marked := _marked_split(name)) and _is_flags(cells):
        other = "test" if marked == "train" else "train"
        return [marked if _flag(cell) else other for cell in cells]
    if not any(map(split_name, set(cells))):
        raise JaxcilError(
            f"The column {name} of {table.file.path} holds {some(sorted(set(cells)))}. Write train and test there."
        )
    return [cell.lower() for cell in cells]


def _image_column(rows: list[list[str]], header: list[str] | None, matcher: Matcher) -> tuple[int, int] | None:
    """The position of the column that names the most images, and the row where the data start."""
    best, found = (False, False, 0), None
    for at in range(max(map(len, rows), default=0)):
        cells = [row[at] if at < len(row) else "" for row in rows]
        if not (hits := {cell for cell in set(cells) if matcher.matches(cell)}):
            continue
        first = next(row for row, cell in enumerate(cells) if cell in hits)
        start = 0 if header else _data_start(rows[:first], at)
        name = squeezed(header[at] if header else cells[start - 1] if start else "")
        is_named, are_files = bool(name and _PATH.fullmatch(name)), any("." in cell for cell in hits)
        # Any column of small numbers would match 1.jpg and 2.jpg, and one of classes would match cat.jpg.
        if not (are_files or is_named) and (len(hits) < 0.9 * (len(cells) - start) or _LABEL.fullmatch(name)):
            continue
        if (merit := (are_files, is_named, len(hits))) > best:
            best, found = merit, (at, start)
    return found


def _data_start(above: list[list[str]], at: int) -> int:
    """Above the first image that is found, there may be titles, a header, and rows of images that are missing."""
    headers = [
        number
        for number, row in enumerate(above)
        if at < len(row) and not re.search(r"\.[A-Za-z]{3,4}$", row[at]) and (sum(map(bool, row)) > 1 or not number)
    ]
    customary = [number for number in headers if (name := squeezed(above[number][at])) and _PATH.fullmatch(name)]
    return 1 + (customary or headers or [-1])[-1]


def _candidates(table: Table) -> list[str]:
    """The columns that could hold classes."""
    split = _split_column(table)
    return [
        name
        for name, cells in table.columns.items()
        if name != split and any(cells) and not _NO_LABEL.fullmatch(squeezed(name))
    ]


def _is_one_hot(table: Table, names: list[str]) -> bool:
    rows = zip(*(map(_flag, table.columns[name]) for name in names), strict=True)
    return len(names) > 1 and all(None not in row and row.count(True) == 1 for row in rows)


def _split_column(table: Table) -> str | None:
    for name, cells in table.columns.items():
        values = set(cells) - {""}
        if values and (
            squeezed(name) == "split"
            or (_SPLIT.fullmatch(squeezed(name)) and any(map(split_name, values)))
            or (_marked_split(name) and _is_flags(cells))
            or (name not in table.customary and len(values) > 1 and all(map(is_plain_split, values)))
        ):
            return name
    return None


def _marked_split(name: str) -> str | None:
    """The split that a column such as `is_valid` marks."""
    parsed = split_name(name)
    return parsed.kind if parsed and parsed.family == "is" else None


def _is_numbers(table: Table, column: str) -> bool:
    return all(label.isdecimal() for label in filter(None, map(label_of, set(table.columns[column]))))


def _flag(cell: str) -> bool | None:
    return _FLAGS.get(cell.lower().removesuffix(".0"))


def _is_flags(cells: list[str]) -> bool:
    return all(_flag(cell) is not None for cell in set(cells))


def _is_joint(label: str, labels: set[str]) -> bool:
    """Whether it is made of other labels, as `cat|dog` is."""
    if len(parts := re.split(r"\s*[|;]\s*", label)) > 1 and any(part in labels for part in parts):
        return True
    return any(len(parts := re.split(gap, label)) > 1 and labels.issuperset(parts) for gap in (r"\s*,\s*", " "))
