"""The saved model: a manifest, the arrays that scoring needs, and those that only learning needs."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pydantic

from jaxcil.errors import JaxcilError
from jaxcil.store import snapshots
from jaxcil.store.files import local_path
from jaxcil.store.ledger import Ledger

Arrays = dict[str, Any]

FORMAT = 1
LEARNING_ONLY = {"inv_gram", "gram", "basis"}  # The heads' large matrices, wherever a state holds them.


class Manifest(pydantic.BaseModel):
    format: int = FORMAT
    method: str
    settings: dict[str, Any]  # All of them, so that a changed default cannot change a saved model.
    seed: int
    tasks: int
    classes: dict[str, int]  # Name to image count, in the order of the score columns.
    names: dict[str, str]  # Readable names that the user gave.
    checkpoints: dict[str, str]  # Name to the SHA-256 of its weights.
    summary: dict[str, float]
    revision: str = pydantic.Field(default_factory=lambda: uuid.uuid4().hex)


class Saved(NamedTuple):
    manifest: Manifest
    scoring: Arrays  # The state, with None for what only learning needs.
    complete: Callable[[], tuple[Arrays, Arrays]]  # Reads the whole state, and the ledger.


def save(folder: Path, manifest: Manifest, state: Any, ledger: Ledger, *, keep: int, replaces: str | None) -> None:
    """`replaces` is the revision that the caller last saw in this folder, if any."""
    from flax import serialization, traverse_util

    scoring = traverse_util.flatten_dict(
        serialization.to_state_dict(state),
        keep_empty_nodes=True,
        is_leaf=lambda path, _: bool(LEARNING_ONLY.intersection(path)),
    )
    learning = {path: arrays for path, arrays in scoring.items() if path[-1] in LEARNING_ONLY}
    parts = {
        "scoring": traverse_util.unflatten_dict(scoring | dict.fromkeys(learning)),
        "learning": {"state": traverse_util.unflatten_dict(learning), "ledger": ledger},
    }
    with snapshots.locked(folder):
        if replaces and snapshots.latest(folder) and read_manifest(folder).revision != replaces:
            raise JaxcilError(
                f"{folder} has changed since this model was loaded, and saving would undo that change. "
                "Load it again and repeat the step, or save to another folder."
            )
        snapshots.save(folder, parts, manifest.model_dump(), keep)


def read_manifest(path: str | os.PathLike[str]) -> Manifest:
    return _read(path, _manifest)


def load(path: str | os.PathLike[str]) -> Saved:
    def reader(snapshot: snapshots.Snapshot) -> Saved:
        manifest, held, scoring = _manifest(snapshot), snapshot.hold("learning"), snapshot.read("scoring")

        def complete() -> tuple[Arrays, Arrays]:
            rest = held()
            return _filled(scoring, rest["state"]), rest["ledger"]

        return Saved(manifest, scoring, complete)

    return _read(path, reader)


def _filled(scoring: Arrays | None, learning: Arrays) -> Arrays:
    if scoring is None:
        return learning
    return scoring | {name: _filled(scoring[name], part) for name, part in learning.items()}


def _read[Result](path: str | os.PathLike[str], reader: Callable[[snapshots.Snapshot], Result]) -> Result:
    if (result := snapshots.read(local_path(path), reader)) is None:
        raise JaxcilError(f"{path} holds no jaxcil model. Create one with `jaxcil learn`.")
    return result


def _manifest(snapshot: snapshots.Snapshot) -> Manifest:
    if (found := snapshot.manifest["format"]) > FORMAT:
        raise JaxcilError(
            f"{snapshot.path.parent} has format {found}, and this jaxcil reads up to {FORMAT}. Upgrade it."
        )
    return Manifest.model_validate(snapshot.manifest)
