"""From a learner to its folder, and back."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from jaxcil import hosts, methods, trees
from jaxcil.encoders.checkpoints import Checkpoints
from jaxcil.errors import UsageError
from jaxcil.model.learner import Learner
from jaxcil.store import model as stored
from jaxcil.store.files import local_path
from jaxcil.store.ledger import Ledger
from jaxcil.store.seals import reporting_damage

_UNUSED = {"cse": False, "dual_branch": True, "fit_view": "evaluation", "first_task_scale": 1}
_UNTUNED = _UNUSED | {"epochs": 0, "untuned_branch": False}
_VILAS = {
    "means": _UNTUNED | {"head": "means"},
    "acil": _UNTUNED | {"head": "rls"},
    "aper": _UNUSED | {"head": "means"},
    "ranpac": _UNUSED | {"head": "rls"},
}


class History:
    """The revisions that one model has been saved as, oldest first. Saving may replace any of them."""

    def __init__(self, revisions: Iterable[str] = ()) -> None:
        self._revisions = list(revisions)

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
        origins = {name: origin.seen_from(folder) for name, origin in checkpoints.origins().items()}
        manifest = stored.Manifest(
            method=learner.method.name,
            settings=learner.method.model_dump(mode="json"),
            seed=seed,
            tasks=learner.tasks,
            classes=dict(learner.classes),
            names=dict(learner.names),
            checkpoints=checkpoints.identities,
            origins=origins,
            summary=learner.method.summary(learner.active.state),
            ancestors=self._revisions,
        )
        self._revisions.append(manifest.revision)
        state = hosts.gather(trees.pack(learner.state))
        return functools.partial(stored.save, folder, manifest, state, learner.ledger, keep=keep, overwrite=overwrite)


class Loaded(NamedTuple):
    learner: Learner  # Enough to score with.
    complete: Callable[[], Learner]  # Reads what only learning needs.
    ledger: Callable[[], Ledger]  # Reads the ledger alone. Drop both when done, since they hold files open.
    seed: int
    checkpoints: Checkpoints
    history: History


def load(path: str | os.PathLike[str], moved: Mapping[str, str] | None) -> Loaded:
    folder, manifest, scoring, rest, ledger = stored.load(path)
    method = stored_method(manifest.method, manifest.settings)
    with reporting_damage(folder):  # Format 1 has no seal, so its method may not be that of its arrays.
        learner = Learner(method, method.restore(scoring), **manifest.model_dump(include={"classes", "names", "tasks"}))

    def complete() -> Learner:
        arrays, rows = rest()
        return dataclasses.replace(learner, state=method.restore(arrays), ledger=Ledger.restore(rows))

    origins = {name: origin.beside(folder) for name, origin in manifest.origins.items()}
    history = History([*manifest.ancestors, manifest.revision])
    checkpoints = Checkpoints(manifest.checkpoints, moved, origins)
    return Loaded(learner, complete, lambda: Ledger.restore(ledger()), manifest.seed, checkpoints, history)


def stored_method(name: str, settings: Mapping[str, Any]) -> methods.Method[Any]:
    """Make the method that stored settings describe, whichever release stored them."""
    kind = methods.find(name)
    if name in _VILAS and "dual_branch" in settings:
        # In format 1 these took all of VILA's settings. One that used more than it has now is a VILA.
        if any(settings[key] != value for key, value in _VILAS[name].items()):
            return stored_method("vila", settings)
        settings = {key: value for key, value in settings.items() if key in kind.model_fields}
    method = kind.validated({**kind.legacy, **settings})
    return kind.parse(method.model_dump(exclude=set(method.needless(kind.model_fields))))
