"""The saved model: a manifest, the arrays that scoring needs, and those that only learning needs."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydantic

from jaxcil import trees
from jaxcil.errors import JaxcilError
from jaxcil.store import format1, index, seals, snapshots
from jaxcil.store.files import local_path
from jaxcil.store.ledger import Ledger
from jaxcil.store.origins import Origin
from jaxcil.trees import Arrays

_RECORDED_ANCESTORS = 1000  # So that a manifest does not grow for ever.


class Manifest(pydantic.BaseModel):
    format: int = seals.FORMAT
    method: str
    settings: dict[str, Any]  # All of them, so that a changed default cannot change a saved model.
    seed: int
    tasks: pydantic.PositiveInt
    classes: dict[str, int]  # Name to image count, in the order of the score columns.
    names: dict[str, str]  # Readable names that the user gave.
    checkpoints: dict[str, str]  # Name to the SHA-256 of its weights.
    origins: dict[str, Origin] = {}
    summary: dict[str, float]
    revision: str = pydantic.Field(default_factory=lambda: uuid.uuid4().hex)
    ancestors: list[str] = pydantic.Field([], exclude=True)  # The revisions that led to this one.


class Saved(NamedTuple):
    """A model whose scoring part has been read. It holds the files of the other parts open."""

    folder: Path  # The one that holds its snapshot.
    manifest: Manifest
    scoring: Arrays
    learning: Callable[[], Arrays]
    rows: Callable[[], Arrays]  # Of the ledger.

    def state(self, *, whole: bool) -> Any:
        """Give the state in its saved form. Unless `whole`, it has None for what only learning needs."""
        if self.manifest.format > 1:
            return trees.unpack(self.scoring, self.learning() if whole else None)
        return format1.filled(self.scoring, self.learning()["state"]) if whole else self.scoring

    def ledger(self) -> Ledger:
        rows = self.rows()
        return Ledger(**{"pixels": np.zeros_like(rows["digests"]), **rows})  # Format 1 records no pixels.


def save(
    folder: Path, manifest: Manifest, state: tuple[Arrays, Arrays], ledger: Ledger, *, keep: int, overwrite: bool
) -> None:
    """Save the two parts of a packed state. Without `overwrite`, only one of the manifest's ancestors is replaced."""
    parts = {"scoring": state[0], "learning": state[1], "ledger": ledger._asdict()}
    order = list(manifest.classes)  # A formatter may sort an object's keys, but leaves a list alone.
    record = manifest.model_dump() | {"order": order, "ancestors": manifest.ancestors[-_RECORDED_ANCESTORS:]}
    index.require_room(folder)
    with snapshots.locked(folder):
        if not overwrite and (present := snapshots.read(folder, _manifest)):
            _require_ancestor(present, manifest, folder)
        snapshots.save(folder, parts, record, keep)


def read_manifest(path: str | os.PathLike[str]) -> Manifest:
    return _read(path, _manifest)


def load(path: str | os.PathLike[str]) -> Saved:
    def reader(snapshot: snapshots.Snapshot) -> Saved:
        manifest, learning, scoring = _manifest(snapshot), snapshot.hold("learning"), snapshot.read("scoring")
        if manifest.format == 1:
            manifest.classes = format1.checked_classes(snapshot.path, snapshot.manifest)
        rows = snapshot.hold("ledger") if manifest.format > 1 else lambda: learning()["ledger"]
        return Saved(snapshot.path.parent.resolve(), manifest, scoring, learning, rows)

    return _read(path, reader)


def _require_ancestor(present: Manifest, wanted: Manifest, folder: Path) -> None:
    if present.revision in (wanted.revision, *wanted.ancestors):
        return
    if set(present.ancestors).isdisjoint(wanted.ancestors):
        raise JaxcilError(
            f"{folder} holds another model. Save to another folder, or pass overwrite=True to replace it."
        )
    raise JaxcilError(
        f"{folder} has changed since this model was loaded or saved, and saving would undo that change. "
        "Load it again and repeat the step, save to another folder, or pass overwrite=True."
    )


def _read[Result](path: str | os.PathLike[str], reader: Callable[[snapshots.Snapshot], Result]) -> Result:
    if (result := snapshots.read(local_path(path), reader)) is None:
        raise JaxcilError(f"{path} holds no jaxcil model. Create one with `jaxcil learn`.")
    return result


def _manifest(snapshot: snapshots.Snapshot) -> Manifest:
    try:
        manifest = Manifest.model_validate({"format": 1} | snapshot.manifest)
    except pydantic.ValidationError as error:
        raise ValueError(f"{index.MANIFEST} has no valid `{error.errors()[0]['loc'][0]}`") from None
    if manifest.format > 1:
        manifest.classes = {name: manifest.classes[name] for name in snapshot.manifest["order"]}
    return manifest
