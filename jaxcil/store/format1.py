"""A manifest of format 1 has no seal, and only the order of its keys ties classes to score columns.

Its ledger tells whether they still fit. Columns come in order of arrival, and by name within a task.
"""

import json
from typing import Any

import numpy as np

from jaxcil.store import orbax_reader
from jaxcil.store.index import MANIFEST
from jaxcil.store.snapshots import Snapshot

_KEYS = ["format", "method", "settings", "seed", "tasks", "classes"]  # How it began when it was written.


def checked_classes(snapshot: Snapshot, classes: dict[str, int], tasks: int) -> dict[str, int]:
    """The classes in the order of the score columns, or a ValueError if that is in doubt."""
    ledger = orbax_reader.read(snapshot.path / "learning", "ledger")["ledger"]
    live = ledger["labels"] >= 0
    counts = np.bincount(ledger["labels"][live]).tolist()
    if sorted(counts) != sorted(classes.values()):
        raise ValueError(f"the image counts in {MANIFEST} have changed")
    order = list(classes) if _in_written_order(snapshot, list(classes)) else _recovered(classes, counts, tasks)
    first = [order[label] for label in np.unique(ledger["labels"][live & (ledger["tasks"] == 0)])]
    if [classes[name] for name in order] != counts or first != sorted(first):
        raise ValueError(f"the classes in {MANIFEST} have been reordered or renamed")
    return {name: classes[name] for name in order}


def _in_written_order(snapshot: Snapshot, names: list[str]) -> bool:
    if list(snapshot.manifest)[: len(_KEYS)] != _KEYS:
        return False
    # JavaScript moves only the keys that are numbers, to the front. It also lays the text out in its own way.
    numbers = sorted(filter(str.isdecimal, names), key=int)
    if not numbers or names[: len(numbers)] != numbers:
        return True
    return (snapshot.path / MANIFEST).read_text("utf-8") == json.dumps(snapshot.manifest, indent=1) + "\n"


def _recovered(classes: dict[str, int], counts: list[int], tasks: int) -> list[str]:
    if tasks == 1:
        return sorted(classes)
    if len(by_count := {count: name for name, count in classes.items()}) < len(classes):
        raise ValueError(f"the keys of {MANIFEST} have been reordered, which has lost the order of its classes")
    return [by_count[count] for count in counts]


def filled(scoring: dict[str, Any] | None, learning: dict[str, Any]) -> dict[str, Any]:
    """Put the heads' large matrices back where the scoring part has None."""
    if scoring is None:
        return learning
    return scoring | {name: filled(scoring[name], part) for name, part in learning.items()}
