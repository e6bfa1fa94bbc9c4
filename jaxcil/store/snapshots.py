"""A folder of numbered snapshots. A kill at any moment of a save leaves the old one current, or the new.

jaxcil.json                      the index, which says which snapshot is current
snapshot-000007/PART/            an Orbax checkpoint for each part, or one safetensors file for a `Table`
snapshot-000007/manifest.json    lists those files, and is removed after them
.partial-UUID/                   a snapshot that is being written
"""

import contextlib
import errno
import io
import logging
import re
import shutil
import tempfile
import uuid
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import safetensors.numpy

from jaxcil.errors import JaxcilError
from jaxcil.store import seals
from jaxcil.store.files import write_atomically, write_json
from jaxcil.store.index import MANIFEST, Index, next_name, read_manifest

_PARTIAL = re.compile(r"\.partial-[0-9a-f]{32}")
# Orbax and TensorStore take these for patterns, separators and lock files, and cannot take bytes outside UTF-8.
_MISREAD = re.compile(r"[\[*?\\\ud800-\udfff]|\.__lock")
_TABLE = "table.safetensors"
_log = logging.getLogger(__name__)


class Table(dict[str, np.ndarray]):
    """A part that is only a few small arrays. One plain file is far quicker for it than Orbax."""


class Snapshot(NamedTuple):
    path: Path
    manifest: dict[str, Any]

    def read(self, part: str) -> dict[str, Any]:
        """Nested dictionaries of NumPy arrays, whatever devices they were saved from."""
        for name, expected in self._checksums(part).items():
            if _checksum(self.path / name) != expected:
                raise ValueError(f"{name} has changed")
        table = self.path / part / _TABLE
        return safetensors.numpy.load(table.read_bytes()) if table.exists() else self.peek(part)

    def peek(self, part: str, key: str | None = None) -> dict[str, Any]:
        """As `read`, but unchecked, so that one small `key` of a large part costs little."""
        import jax
        import orbax.checkpoint as ocp

        checkpointer = _checkpointer()
        with _plainly_named(self.path) as path:
            tree = checkpointer.metadata(path / part).item_metadata.tree
            tree = {key: tree[key]} if key else tree
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
            wanted = ocp.args.PyTreeRestore(tree if key else None, as_numpy, partial_restore=bool(key))
            return checkpointer.restore(path / part, args=wanted)

    def hold(self, part: str) -> Callable[[], dict[str, Any]]:
        """A way to read a part later. Its files stay open, so it outlives a move or a newer save."""
        files: dict[str, io.BufferedReader] = {}

        def read() -> dict[str, Any]:
            with contextlib.suppress(JaxcilError), seals.reporting_damage(self.path):
                return self.read(part)  # Nearly always, it is still there.
            with tempfile.TemporaryDirectory() as folder:
                for name, file in files.items():
                    _copy_held(file, Path(folder, name))
                with seals.reporting_damage(self.path):
                    return Snapshot(Path(folder), self.manifest).read(part)

        for name in self._checksums(part):
            files[name] = (self.path / name).open("rb")
            weakref.finalize(read, files[name].close)
        return read

    def _checksums(self, part: str) -> dict[str, int]:
        return {name: value for name, value in self.manifest["checksums"].items() if Path(name).parts[0] == part}


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only writer, and finish what a killed one left. A thread may take the lock again; readers need none."""
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock", is_singleton=True) as lock:
        if lock.lock_counter == 1:
            _prune(folder)
        yield


def save(folder: Path, parts: Mapping[str, Any], manifest: dict[str, Any], keep: int = 1) -> Snapshot:
    """Add a snapshot of trees of NumPy arrays, then drop all but the newest `keep`."""
    with locked(folder):
        before, name = Index.read(folder), next_name(folder)
        before.identity = before.identity or uuid.uuid4().hex
        partial, kept = folder / f".partial-{uuid.uuid4().hex}", [*before.kept, name]
        stale = [*before.stale, *before.left_over(folder)]
        after = Index(identity=before.identity, kept=kept[-keep:], stale=[*stale, *kept[:-keep]])
        try:
            manifest = _write(partial, parts, manifest | {"home": before.home(name)})
            before.model_copy(update={"stale": [*stale, name]}).write(folder)  # So that a kill orphans nothing.
            partial.rename(folder / name)
            after.write(folder)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            raise JaxcilError(
                f"Could not save to {folder}: {seals.brief(error)} Is the disk full? What was saved before is intact."
            ) from None
        finally:
            _prune(folder)
    return Snapshot(folder / name, manifest)


def latest(folder: Path) -> Path | None:
    """The current snapshot in `folder`, which may also be a snapshot itself."""
    while True:
        index = Index.read(folder)
        try:
            path = index.current(folder) or (folder if (folder / MANIFEST).exists() else None)
        except JaxcilError:
            if index == Index.read(folder):
                raise
        else:
            if index == Index.read(folder):  # Otherwise a writer came between the looks.
                return path


def read[Result](folder: Path, reader: Callable[[Snapshot], Result]) -> Result | None:
    """What `reader` makes of the current snapshot, if any. It starts again if a writer replaces that meanwhile."""
    while path := latest(folder):
        try:
            with seals.reporting_damage(path):
                return reader(Snapshot(path, read_manifest(path)))
        except JaxcilError:
            if latest(folder) == path:
                raise
    return None


def _write(snapshot: Path, parts: Mapping[str, Any], manifest: dict[str, Any]) -> dict[str, Any]:
    from flax import serialization

    snapshot.mkdir()
    with _plainly_named(snapshot) as path:
        for part, tree in parts.items():
            if isinstance(tree, Table):
                (path / part).mkdir()
                arrays = {name: np.ascontiguousarray(array) for name, array in tree.items()}
                write_atomically(path / part / _TABLE, safetensors.numpy.save(arrays))
            else:
                _checkpointer().save(path / part, serialization.to_state_dict(tree))
                (path / part / "commit_success.txt").write_text("")  # Orbax puts the author's absolute path there.
    files = sorted(file for file in snapshot.rglob("*") if file.is_file() and not file.name.startswith("."))
    checksums = {file.relative_to(snapshot).as_posix(): _checksum(file) for file in files}
    manifest = seals.sealed(manifest | {"checksums": checksums})
    write_json(snapshot / MANIFEST, manifest)
    return manifest


def _prune(folder: Path) -> None:
    """Remove unfinished and stale snapshots. Nothing is removed from a damaged or mixed folder."""
    index = Index.read(folder)
    index.current(folder)
    for path in folder.iterdir():
        if _PARTIAL.fullmatch(path.name):
            shutil.rmtree(path, ignore_errors=True)
    left = [name for name in index.stale if not _remove(folder.resolve() / name)]
    if left != index.stale:
        with contextlib.suppress(OSError):  # On a full disk, the list can wait for the next writer.
            index.model_copy(update={"stale": left}).write(folder)


def _remove(snapshot: Path) -> bool:
    """Remove the files that its manifest lists, then its empty folders, and say whether that is done."""
    try:
        names = [*read_manifest(snapshot)["checksums"], MANIFEST] if (snapshot / MANIFEST).exists() else []
        if any((snapshot / parent).is_symlink() for name in names for parent in Path(name).parents):
            raise JaxcilError("It links to another place.")
        for name in names:
            (snapshot / name).unlink(missing_ok=True)
    except (JaxcilError, OSError, ValueError) as error:
        _log.warning("The old %s is still there, and you may remove it. %s", snapshot, seals.brief(error))
        return False
    for folder, _, _ in snapshot.walk(top_down=False):
        with contextlib.suppress(OSError):  # It holds a stranger's file, or one that is still open.
            folder.rmdir()
    return not any(snapshot.rglob(".nfs*"))  # NFS keeps a removed file under such a name until it is closed.


def _copy_held(file: io.BufferedReader, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    try:
        file.seek(0)
        with copy.open("wb") as target:
            shutil.copyfileobj(file, target)
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise
        raise JaxcilError("Another machine has replaced this model since it was loaded. Load it again.") from None


@contextlib.contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """The folder, or a link to it if Orbax would misread its path."""
    if not _MISREAD.search(folder.as_posix()):
        yield folder
        return
    with tempfile.TemporaryDirectory() as temporary:
        (link := Path(temporary, "snapshot")).symlink_to(folder.absolute(), target_is_directory=True)
        yield link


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
