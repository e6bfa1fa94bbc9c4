"""A folder of numbered snapshots. A kill at any moment of a save leaves the old one current, or the new.

jaxcil.json                      the index, which says which snapshot is current
snapshot-000007/PART/            one safetensors file for each part
snapshot-000007/manifest.json    lists those files, and is removed after them
.partial-UUID/                   a snapshot that is being written
"""

import contextlib
import errno
import logging
import os
import re
import shutil
import tempfile
import uuid
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import filelock
import numpy as np
import safetensors.numpy

from jaxcil.errors import JaxcilError, brief
from jaxcil.store import format1, seals
from jaxcil.store.files import write_json
from jaxcil.store.index import MANIFEST, Index, next_name, read_manifest

_PARTIAL = re.compile(r"\.partial-[0-9a-f]{32}")
_ARRAYS = "arrays.safetensors"
_log = logging.getLogger(__name__)


class Snapshot(NamedTuple):
    path: Path
    manifest: dict[str, Any]

    def read(self, part: str) -> dict[str, Any]:
        """Read a part's arrays, by name. Those of format 1 are nested."""
        for name, expected in self._checksums(part).items():
            if _checksum(self.path / name) != expected:
                raise ValueError(f"{name} has changed")
        path = self.path / part / _ARRAYS
        return safetensors.numpy.load_file(path) if path.exists() else format1.read_arrays(self.path / part)

    def hold(self, part: str) -> Callable[[], dict[str, Any]]:
        """Give a way to read a part later. Its files stay open, so it outlives a move or a newer save."""
        files: dict[str, IO[bytes]] = {}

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


def save(folder: Path, parts: Mapping[str, Any], manifest: dict[str, Any], keep: int = 1) -> None:
    """Add a snapshot of parts that hold named arrays, then drop all but the newest `keep`."""
    with locked(folder):
        before, name = Index.read(folder), next_name(folder)
        before.identity = before.identity or uuid.uuid4().hex
        partial, kept = folder / f".partial-{uuid.uuid4().hex}", [*before.kept, name]
        stale = [*before.stale, *before.left_over(folder)]
        after = Index(identity=before.identity, kept=kept[-keep:], stale=[*stale, *kept[:-keep]])
        try:
            _write(partial, parts, manifest | {"home": before.home(name)})
            before.model_copy(update={"stale": [*stale, name]}).write(folder)  # So that a kill orphans nothing.
            partial.rename(folder / name)
            after.write(folder)
        except (OSError, safetensors.SafetensorError) as error:
            raise JaxcilError(
                f"Could not save to {folder}: {brief(error)} Is the disk full? What was saved before is intact."
            ) from None
        finally:
            _prune(folder)


def latest(folder: Path) -> Path | None:
    """Find the current snapshot in `folder`, which may also be a snapshot itself."""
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
    """Apply `reader` to the current snapshot, if any. It starts again if a writer replaces that meanwhile."""
    while path := latest(folder):
        try:
            with seals.reporting_damage(path):
                return reader(Snapshot(path, read_manifest(path)))
        except JaxcilError:
            if latest(folder) == path:
                raise
    return None


def _write(snapshot: Path, parts: Mapping[str, Any], manifest: dict[str, Any]) -> None:
    checksums = {}
    for part, arrays in parts.items():
        path = snapshot / part / _ARRAYS
        path.parent.mkdir(parents=True)
        safetensors.numpy.save_file({name: np.require(array, requirements="C") for name, array in arrays.items()}, path)
        with path.open("rb") as file:
            os.fsync(file.fileno())
        checksums[f"{part}/{_ARRAYS}"] = _checksum(path)
    write_json(snapshot / MANIFEST, seals.sealed(manifest | {"checksums": checksums}))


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
        _log.warning("The old %s is still there, and you may remove it. %s", snapshot, brief(error))
        return False
    for folder, _, _ in snapshot.walk(top_down=False):
        with contextlib.suppress(OSError):  # It holds a stranger's file, or one that is still open.
            folder.rmdir()
    return not any(snapshot.rglob(".nfs*"))  # NFS keeps a removed file under such a name until it is closed.


def _copy_held(file: IO[bytes], copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    try:
        file.seek(0)
        with copy.open("wb") as target:
            shutil.copyfileobj(file, target)
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise
        raise JaxcilError("Another machine has replaced this model since it was loaded. Load it again.") from None


def _checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            total = zlib.crc32(block, total)
    return total
