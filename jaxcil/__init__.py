"""Teach a pretrained vision model new classes without its old images."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxcil.errors import JaxcilError

if TYPE_CHECKING:
    from jaxcil.methods import register
    from jaxcil.model.classifier import Classifier

__version__ = "0.2.0"
__all__ = ["Classifier", "JaxcilError", "register"]

# Imported on first use, so that `jaxcil --help` does not wait for JAX.
_HOMES = {"Classifier": "jaxcil.model.classifier", "register": "jaxcil.methods"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxcil' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
