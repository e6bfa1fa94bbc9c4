"""Which of a table's columns holds the class."""

from collections.abc import Collection, Sequence

from jaxcil.errors import JaxcilError


def label_column(columns: Collection[str], declared: Sequence[str], where: object) -> str:
    """A column with a customary name, or else the only one that is `declared` to hold classes."""
    for name in ("label", "fine_label", "labels"):
        if name in columns:
            return name
    if len(declared) != 1:
        raise JaxcilError(f"Cannot tell which column of {where} is the class: {', '.join(columns)}. Name it `label`.")
    return declared[0]
