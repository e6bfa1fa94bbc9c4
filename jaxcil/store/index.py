"""Which of a folder's snapshots count. Anything else in the folder is somebody's own, and is left alone."""

import contextlib
import itertools
import re
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic

from jaxcil.errors import JaxcilError
from jaxcil.locations import is_litter
from jaxcil.store import seals
from jaxcil.store.files import write_json

INDEX = "jaxcil.json"
MANIFEST = "manifest.json"

_SNAPSHOT = re.compile(r"^snapshot-[0-9]{6,}$")
# What repositories put in a folder that its owner thinks of as empty.
_BOILERPLATE = re.compile(r"(readme|licen[cs]e|notice|copying)([._-].*)?", re.IGNORECASE)

Name = Annotated[str, pydantic.Field(pattern=_SNAPSHOT.pattern)]


class Index(pydantic.BaseModel):
    identity: str = ""  # Given by the first save. Copies of the folder share it.
    kept: list[Name]  # Oldest first. The last is the current one.
    stale: list[Name]  # Replaced, or not yet complete: these may be removed.

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a folder's index. Without one, as in format 1, every snapshot that has a manifest is kept."""
        if not (path := folder / INDEX).exists():
            return cls(kept=_with_manifests(folder), stale=[])
        with seals.reporting_damage(path):
            return cls.model_validate(seals.read(path))

    def write(self, folder: Path) -> None:
        write_json(folder / INDEX, seals.sealed(self.model_dump()))

    def current(self, folder: Path) -> Path | None:
        if foreign := [name for name, manifest in self._unlisted(folder).items() if "seal" not in manifest]:
            raise JaxcilError(
                f"{folder} mixes two models: {foreign[0]} was copied in from one that an earlier jaxcil saved. "
                "Move that snapshot to an empty folder, and each will open by itself."
            )
        if self.kept and not (folder / self.kept[-1] / MANIFEST).exists():
            raise JaxcilError(
                f"{folder} is damaged: {self.kept[-1]}/{MANIFEST} is gone. Restore it from a copy, "
                f"or remove {INDEX} to fall back on the newest snapshot that is whole."
            )
        return folder / self.kept[-1] if self.kept else None

    def home(self, name: str) -> str:
        """Give what a snapshot records of where it was written."""
        return f"{self.identity}/{name}"

    def left_over(self, folder: Path) -> list[str]:
        """List snapshots that were written here before a backup was copied over them. A renamed copy is not one."""
        return [name for name, manifest in self._unlisted(folder).items() if manifest.get("home") == self.home(name)]

    def _unlisted(self, folder: Path) -> dict[str, dict[str, Any]]:
        manifests = {}
        for name in _with_manifests(folder):
            if name not in self.kept + self.stale:
                with contextlib.suppress(JaxcilError):  # Then nothing shows it to be a snapshot.
                    manifests[name] = read_manifest(folder / name)
        return manifests


def read_manifest(snapshot: Path) -> dict[str, Any]:
    """Read a snapshot's manifest. Its `checksums` name every file that jaxcil wrote there."""
    with seals.reporting_damage(snapshot):
        manifest = seals.read(snapshot / MANIFEST)
        if not isinstance(manifest.get("checksums"), dict):
            raise ValueError(f"{MANIFEST} lists no files")
        if any(len(path.parts) < 2 or path.anchor or ".." in path.parts for path in map(Path, manifest["checksums"])):
            raise ValueError(f"{MANIFEST} points outside its parts")
    return manifest


def next_name(folder: Path) -> str:
    index = Index.read(folder)
    numbers = itertools.count(max(map(_number, index.kept + index.stale), default=0) + 1)
    names = (f"snapshot-{number:06}" for number in numbers)
    return next(name for name in names if not (folder / name).exists(follow_symlinks=False))


def require_room(folder: Path) -> None:
    """Refuse a folder that holds no model, but holds something else."""
    if folder.exists() and not folder.is_dir():
        raise JaxcilError(f"{folder} is a file, something other than a jaxcil model. Choose a new or empty folder.")
    names = sorted(path.name for path in folder.glob("*"))
    others = [name for name in names if not (is_litter(name) or _BOILERPLATE.fullmatch(name))]
    if others and not ((folder / INDEX).exists() or _with_manifests(folder)):
        raise JaxcilError(
            f"{folder} holds {others[0]}, something other than a jaxcil model. Choose a new or empty folder."
        )


def _with_manifests(folder: Path) -> list[str]:
    names = (path.parent.name for path in folder.glob(f"snapshot-*/{MANIFEST}"))
    return sorted(filter(_SNAPSHOT.fullmatch, names), key=_number)


def _number(name: str) -> int:
    return int(name.removeprefix("snapshot-"))
