"""From a learner to its folder, and back."""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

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


def saver(
    path: str | os.PathLike[str],
    learner: Learner,
    seed: int,
    checkpoints: Checkpoints,
    revisions: list[str],
    *,
    keep: int,
    overwrite: bool,
) -> Callable[[], None]:
    """Copy the learner as it is now, and return the rest of the save. Its revision is added to `revisions`."""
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
        origins={name: origin.seen_from(folder) for name, origin in checkpoints.origins().items()},
        summary=learner.method.summary(learner.active.state),
        ancestors=revisions,
    )
    revisions.append(manifest.revision)
    state = hosts.gather(trees.pack(learner.state))
    return functools.partial(stored.save, folder, manifest, state, learner.ledger, keep=keep, overwrite=overwrite)


def learner_of(saved: stored.Saved, *, whole: bool) -> Learner:
    """Rebuild the learner. Unless `whole`, it lacks its ledger and what only learning needs."""
    manifest = saved.manifest
    method, ledger = stored_method(manifest.method, manifest.settings), saved.ledger() if whole else Ledger.empty()
    # Format 1 has no seal, so its method may not be that of its arrays. That shows in the first reading.
    with contextlib.nullcontext() if whole else reporting_damage(saved.folder):
        state = method.restore(saved.state(whole=whole))
    return Learner(method, state, ledger, manifest.classes, manifest.names, manifest.tasks)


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
