"""Methods by name. Other packages add theirs with `register`, or under the `jaxcil.methods` entry points."""

import importlib.metadata
from collections.abc import Mapping
from typing import Any, TypeVar

from jaxcil.errors import UsageError, suggest
from jaxcil.methods.analytic import Analytic
from jaxcil.methods.base import Method
from jaxcil.methods.context import Context
from jaxcil.methods.privilege import Privilege
from jaxcil.methods.vila import Vila

__all__ = ["Context", "Method", "create", "register"]

MethodType = TypeVar("MethodType", bound=type[Method[Any]])

DEFAULT = Analytic.name
_REGISTERED: dict[str, type[Method[Any]]] = {method.name: method for method in (Analytic, Vila, Privilege)}


def register(method: MethodType) -> MethodType:
    """A class decorator that makes a method available under its `name`."""
    _REGISTERED[method.name] = method
    return method


def create(name: str, settings: Mapping[str, Any]) -> Method[Any]:
    if name not in _REGISTERED:
        installed = importlib.metadata.entry_points(group="jaxcil.methods")
        if name not in installed.names:
            raise UsageError(f"There is no method {name!r}. {suggest(name, {*_REGISTERED, *installed.names})}")
        _REGISTERED[name] = installed[name].load()
    return _REGISTERED[name].parse(settings)
