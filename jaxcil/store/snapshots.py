"""A folder of numbered snapshots, of which the newest complete one counts.

snapshot-000007/arrays/          an Orbax checkpoint
snapshot-000007/manifest.json    written last and removed first, so it marks a complete snapshot
"""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import serialization

from jaxcil.devices import Tree
from jaxcil.errors import JaxcilError
from jaxcil.store.files import write_json

_NAME = re.compile(r"snapshot-(\d{6,})")
_MANIFEST = "manifest.json"


def save(folder: Path, arrays: Tree, manifest: dict[str, Any], keep: int = 1) -> None:
    """Add a snapshot, then drop all but the newest `keep`."""
    if folder.exists() and not (folder.is_dir() and all(map(_is_ours, folder.iterdir()))):
        raise JaxcilError(f"{folder} holds something other than a jaxcil model. Choose a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):
        _prune(folder)
        earlier = _snapshots(folder)
        snapshot = folder / f"snapshot-{_number(earlier[-1]) + 1 if earlier else 1:06}"
        try:
            _checkpointer().save(snapshot / "arrays", jax.tree.map(_savable, serialization.to_state_dict(arrays)))
            write_json(snapshot / _MANIFEST, manifest)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            shutil.rmtree(snapshot, ignore_errors=True)
            raise JaxcilError(
                f"Could not save to {folder}: {_brief(error)} Is the disk full? What was saved before is intact."
            ) from None
        for old in _snapshots(folder)[:-keep]:
            (old / _MANIFEST).unlink()
        _prune(folder)


def latest(folder: Path) -> Path | None:
    """The newest complete snapshot in `folder`, which may also be a snapshot itself."""
    complete = [path for path in [folder, *_snapshots(folder)] if (path / _MANIFEST).exists()]
    return complete[-1] if complete else None


def read_manifest(snapshot: Path) -> dict[str, Any]:
    with reading(snapshot):
        return dict(json.loads((snapshot / _MANIFEST).read_bytes()))


def read_arrays(snapshot: Path) -> dict[str, Any]:
    """Nested dictionaries of NumPy arrays, whatever devices they were saved from."""
    with reading(snapshot):
        checkpointer = _checkpointer()
        tree = checkpointer.metadata(snapshot / "arrays").item_metadata.tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
        return checkpointer.restore(snapshot / "arrays", restore_args=as_numpy)


@contextmanager
def reading(snapshot: Path) -> Iterator[None]:
    """Turn whatever a damaged snapshot causes into one message."""
    try:
        yield
    except (JaxcilError, MemoryError):
        raise
    except Exception as error:  # Orbax raises the bare class too.
        raise JaxcilError(f"{snapshot} is damaged: {_brief(error)} Restore it from a copy, or start again.") from None


def _checkpointer() -> Any:
    # Learned floats hardly compress, so trying only costs time.
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_compression=False))


def _savable(array: Any) -> Any:
    """Outside its 64-bit mode, JAX would round a float64 array while Orbax slices it."""
    return np.asarray(array) if array.dtype == np.float64 else array


def _snapshots(folder: Path) -> list[Path]:
    return sorted((path for path in folder.glob("snapshot-*") if _NAME.fullmatch(path.name)), key=_number)


def _number(snapshot: Path) -> int:
    return int(snapshot.name.removeprefix("snapshot-"))


def _is_ours(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name)) or path.name in (".lock", ".DS_Store", "Thumbs.db")


def _prune(folder: Path) -> None:
    for snapshot in _snapshots(folder):
        if not (snapshot / _MANIFEST).exists():
            shutil.rmtree(snapshot)


def _brief(error: Exception) -> str:
    return f"{str(error).splitlines()[0][:200].rstrip('.') if str(error) else type(error).__name__}."
