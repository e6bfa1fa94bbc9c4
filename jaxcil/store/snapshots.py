"""A folder of numbered snapshots, of which the newest complete one counts.

snapshot-000007/PART/            an Orbax checkpoint for each part
snapshot-000007/manifest.json    written last and removed first, so it marks a complete snapshot
"""

import contextlib
import io
import json
import re
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from jaxcil.errors import JaxcilError
from jaxcil.locations import cache_folder
from jaxcil.store.files import write_json

_NAME = re.compile(r"snapshot-(\d{6,})")
_MANIFEST = "manifest.json"


class Snapshot(NamedTuple):
    path: Path
    manifest: dict[str, Any]

    def read(self, part: str) -> dict[str, Any]:
        """Nested dictionaries of NumPy arrays, whatever devices they were saved from."""
        import jax
        import orbax.checkpoint as ocp

        for name, expected in self._checksums(part).items():
            if _checksum(self.path / name) != expected:
                raise ValueError(f"{name} has changed")
        checkpointer = _checkpointer()
        tree = checkpointer.metadata(self.path / part).item_metadata.tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
        return checkpointer.restore(self.path / part, restore_args=as_numpy)

    def hold(self, part: str) -> Callable[[], dict[str, Any]]:
        """A way to read a part later. Its files stay open, so it outlives a move or a newer save."""
        files: dict[str, io.BufferedReader] = {}

        def read() -> dict[str, Any]:
            with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
                for name, file in files.items():
                    (copy := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                    file.seek(0)
                    with copy.open("wb") as target:
                        shutil.copyfileobj(file, target)
                with _reporting_damage(self.path):
                    return Snapshot(Path(folder), self.manifest).read(part)

        for name in self._checksums(part):
            files[name] = (self.path / name).open("rb")
            weakref.finalize(read, files[name].close)
        return read

    def _checksums(self, part: str) -> dict[str, int]:
        names = [name for name in self.manifest["checksums"] if Path(name).parts[0] == part]
        if any(".." in Path(name).parts for name in names):
            raise ValueError("its manifest points outside it")
        return {name: self.manifest["checksums"][name] for name in names}


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only writer. A thread that holds the lock may take it again; readers never need it."""
    if folder.exists() and not (folder.is_dir() and all(map(_is_ours, folder.iterdir()))):
        raise JaxcilError(f"{folder} holds something other than a jaxcil model. Choose a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock", is_singleton=True):
        yield


def save(folder: Path, parts: Mapping[str, Any], manifest: dict[str, Any], keep: int = 1) -> Snapshot:
    """Add a snapshot of trees of NumPy arrays, then drop all but the newest `keep`."""
    from flax import serialization

    with locked(folder):
        _prune(folder)
        earlier = _snapshots(folder)
        path = folder / f"snapshot-{_number(earlier[-1]) + 1 if earlier else 1:06}"
        try:
            for name, tree in parts.items():
                _checkpointer().save(path / name, serialization.to_state_dict(tree))
            files = sorted(file for file in path.rglob("*") if file.is_file())
            manifest = manifest | {"checksums": {file.relative_to(path).as_posix(): _checksum(file) for file in files}}
            write_json(path / _MANIFEST, manifest)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            shutil.rmtree(path, ignore_errors=True)
            raise JaxcilError(
                f"Could not save to {folder}: {_brief(error)} Is the disk full? What was saved before is intact."
            ) from None
        for old in _snapshots(folder)[:-keep]:
            (old / _MANIFEST).unlink()
        _prune(folder)
    return Snapshot(path, manifest)


def latest(folder: Path) -> Path | None:
    """The newest complete snapshot in `folder`, which may also be a snapshot itself."""
    while True:
        listed = _snapshots(folder)
        complete = [path for path in [folder, *listed] if (path / _MANIFEST).exists()]
        if complete or listed == _snapshots(folder):  # Otherwise a writer replaced it between the two looks.
            return complete[-1] if complete else None


def read[Result](folder: Path, reader: Callable[[Snapshot], Result]) -> Result | None:
    """What `reader` makes of the newest snapshot, if any. It starts again if a writer replaces that meanwhile."""
    while path := latest(folder):
        try:
            with _reporting_damage(path):
                return reader(Snapshot(path, json.loads((path / _MANIFEST).read_bytes())))
        except JaxcilError:
            if latest(folder) == path:
                raise
    return None


@contextlib.contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except JaxcilError, MemoryError, PermissionError:
        raise
    except Exception as error:  # Orbax raises the bare class too.
        raise JaxcilError(f"{path} is damaged: {_brief(error)} Restore it from a copy, or start again.") from None


def _checkpointer() -> Any:
    import jax
    import orbax.checkpoint as ocp  # Not at the top, so that reading a manifest is instant.

    # Arrays are gathered before they are saved, so no host has to wait for another.
    alone = ocp.options.MultiprocessingOptions(jax.process_index(), active_processes={jax.process_index()})
    # Learned floats hardly compress, so trying only costs time.
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            total = zlib.crc32(block, total)
    return total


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
