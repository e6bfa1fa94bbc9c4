"""Reading format 1, whose arrays are Orbax checkpoints and whose manifest has no seal."""

import contextlib
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxcil.store.index import MANIFEST

_KEYS = ["format", "method", "settings", "seed", "tasks", "classes"]  # How a manifest began when it was written.
# Orbax and TensorStore take these for patterns, separators and lock files, and cannot take bytes outside UTF-8.
_MISREAD = re.compile(r"[\[*?\\\ud800-\udfff]|\.__lock")


def read_arrays(folder: Path, key: str | None = None) -> dict[str, Any]:
    """Read nested dictionaries of NumPy arrays: all of them, or those under one `key`."""
    import jax
    import orbax.checkpoint as ocp  # Not at the top, since it takes a second.

    alone = ocp.options.MultiprocessingOptions(jax.process_index(), active_processes={jax.process_index()})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    checkpointer = ocp.Checkpointer(handler, multiprocessing_options=alone)
    with contextlib.ExitStack() as stack:
        if _MISREAD.search(folder.as_posix()):
            link = Path(stack.enter_context(tempfile.TemporaryDirectory()), "snapshot")
            link.symlink_to(folder.parent.absolute(), target_is_directory=True)
            folder = link / folder.name
        tree = checkpointer.metadata(folder).item_metadata.tree
        tree = {key: tree[key]} if key else tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
        wanted = ocp.args.PyTreeRestore(tree if key else None, as_numpy, partial_restore=bool(key))
        return checkpointer.restore(folder, args=wanted)


def checked_classes(snapshot: Path, manifest: dict[str, Any]) -> dict[str, int]:
    """Give the classes in the order of the score columns, or raise a ValueError if that is in doubt.

    Only the order of the keys ties the two, so the ledger must confirm it: by arrival, and by name within a task.
    """
    classes, ledger = manifest["classes"], read_arrays(snapshot / "learning", "ledger")["ledger"]
    live = ledger["labels"] >= 0
    counts = np.bincount(ledger["labels"][live]).tolist()
    if sorted(counts) != sorted(classes.values()):
        raise ValueError(f"the image counts in {MANIFEST} have changed")
    order = list(classes) if _in_written_order(snapshot, manifest) else _recovered(classes, counts, manifest["tasks"])
    first = [order[label] for label in np.unique(ledger["labels"][live & (ledger["tasks"] == 0)])]
    if [classes[name] for name in order] != counts or first != sorted(first):
        raise ValueError(f"the classes in {MANIFEST} have been reordered or renamed")
    return {name: classes[name] for name in order}


def _in_written_order(snapshot: Path, manifest: dict[str, Any]) -> bool:
    if list(manifest)[: len(_KEYS)] != _KEYS:
        return False
    # JavaScript moves only the keys that are numbers, to the front. It also lays the text out in its own way.
    numbers = sorted(filter(str.isdecimal, manifest["classes"]), key=int)
    if not numbers or list(manifest["classes"])[: len(numbers)] != numbers:
        return True
    return (snapshot / MANIFEST).read_text("utf-8") == json.dumps(manifest, indent=1) + "\n"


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
