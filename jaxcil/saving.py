"""From a learner to its folder, and back."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from jaxcil import hosts, methods
from jaxcil.encoders.checkpoints import Checkpoints
from jaxcil.errors import UsageError
from jaxcil.learner import Learner
from jaxcil.store import model as stored
from jaxcil.store.files import local_path
from jaxcil.store.ledger import Ledger


class History:
    """What one model has been loaded from and saved as."""

    def __init__(self, revisions: Mapping[Path, str] | None = None) -> None:
        self._revisions = dict(revisions or {})

    def saver(
        self,
        path: str | os.PathLike[str],
        learner: Learner,
        seed: int,
        checkpoints: Checkpoints,
        *,
        keep: int,
        overwrite: bool,
    ) -> Callable[[], None]:
        """Copy the learner as it is now, and return the rest of the save, which may run on another thread."""
        folder = local_path(path).resolve()
        if keep < 1:
            raise UsageError(f"keep must be at least 1, not {keep}.")
        manifest = stored.Manifest(
            method=learner.method.name,
            settings=learner.method.model_dump(mode="json"),
            seed=seed,
            tasks=learner.tasks,
            classes=dict(learner.classes),
            names=dict(learner.names),
            checkpoints=checkpoints.identities,
            summary=learner.method.summary(learner.state),
        )
        state = hosts.gather(learner.state)

        def write() -> None:
            replaces = None if overwrite else self._revisions.get(folder)
            stored.save(folder, manifest, state, learner.ledger, keep=keep, replaces=replaces)
            self._revisions[folder] = manifest.revision

        return write


class Loaded(NamedTuple):
    learner: Learner  # Enough to score with.
    complete: Callable[[], Learner]  # Reads what only learning needs.
    seed: int
    checkpoints: Checkpoints
    history: History


def load(path: str | os.PathLike[str], moved: Mapping[str, str] | None) -> Loaded:
    manifest, scoring, rest = stored.load(path)
    method = methods.create(manifest.method, manifest.settings)
    learner = Learner(method, method.restore(scoring), **manifest.model_dump(include={"classes", "names", "tasks"}))

    def complete() -> Learner:
        arrays, ledger = rest()
        return dataclasses.replace(learner, state=method.restore(arrays), ledger=Ledger.restore(ledger))

    history = History({local_path(path).resolve(): manifest.revision})
    return Loaded(learner, complete, manifest.seed, Checkpoints(manifest.checkpoints, moved), history)
