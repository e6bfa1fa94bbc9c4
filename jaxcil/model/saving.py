"""Rebuilding a learner from what any release has saved."""

import contextlib
from collections.abc import Mapping
from typing import Any

from jaxcil import methods
from jaxcil.model.learner import Learner
from jaxcil.store import model as stored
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
