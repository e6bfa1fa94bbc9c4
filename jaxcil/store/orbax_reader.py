"""Reading the Orbax checkpoints that format 1 kept its arrays in."""

import contextlib
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

# Orbax and TensorStore take these for patterns, separators and lock files, and cannot take bytes outside UTF-8.
_MISREAD = re.compile(r"[\[*?\\\ud800-\udfff]|\.__lock")


def read(folder: Path, key: str | None = None) -> dict[str, Any]:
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
