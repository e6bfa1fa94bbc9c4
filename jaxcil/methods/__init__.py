"""Methods by name. Other packages add theirs with `register`, or under the `jaxcil.methods` entry points."""

import importlib.metadata
from collections.abc import Mapping
from typing import Any

from jaxcil.errors import UsageError, suggest
from jaxcil.methods.analytic import Analytic
from jaxcil.methods.base import Method
from jaxcil.methods.baselines import Acil, Aper, Loranpac, Means, Ranpac
from jaxcil.methods.coda_prompt import CodaPrompt
from jaxcil.methods.context import Context
from jaxcil.methods.dualprompt import DualPrompt
from jaxcil.methods.finetune import Finetune
from jaxcil.methods.l2p import L2p
from jaxcil.methods.privilege import Privilege
from jaxcil.methods.vila import Vila
from jaxcil.methods.zero_shot import ZeroShot

__all__ = ["Context", "Method", "create", "register"]


DEFAULT = Analytic.name
BUILT_IN: tuple[type[Method[Any]], ...] = (
    *(Analytic, Vila, Privilege),
    *(ZeroShot, Means, Finetune, Aper, Acil, Ranpac, Loranpac, L2p, DualPrompt, CodaPrompt),
)
_REGISTERED = {method.name: method for method in BUILT_IN}


def register[MethodType: type[Method[Any]]](method: MethodType) -> MethodType:
    """Make a method available under its `name`. This is a class decorator."""
    _REGISTERED[method.name] = method
    return method


def create(name: str, settings: Mapping[str, Any]) -> Method[Any]:
    return find(name).parse(settings)


def find(name: str) -> type[Method[Any]]:
    if name not in _REGISTERED:
        installed = importlib.metadata.entry_points(group="jaxcil.methods")
        if name not in installed.names:
            raise UsageError(f"There is no method {name!r}. {suggest(name, {*_REGISTERED, *installed.names})}")
        _REGISTERED[name] = installed[name].load()
    return _REGISTERED[name]
