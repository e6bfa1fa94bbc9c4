"""A digest of code from outside jaxcil, so that editing a method never meets the old code's features or results."""

import functools
import hashlib
import inspect
import sys
import uuid
from pathlib import Path
from types import ModuleType

UNKNOWN = f"unknown-{uuid.uuid4().hex}"  # Begins the digest of code that has no file, such as a notebook's.


@functools.cache
def source_digest(kind: type) -> str | None:
    """Hash the modules that define a class and its bases, and their author's modules that those use.

    It is None for jaxcil's own classes.
    """
    bases = [base for base in kind.__mro__ if not _is_library(base.__module__)]
    waiting, files = [sys.modules.get(base.__module__) for base in bases], {}
    packages = {base.__module__.partition(".")[0] for base in bases}
    while waiting:
        module = waiting.pop()
        if module is None or not (file := Path(getattr(module, "__file__", None) or "")).is_file():
            return f"{UNKNOWN}-{uuid.uuid4().hex}"
        files[module.__name__] = file.read_bytes()
        used = {_home(value) for value in list(vars(module).values())}
        waiting += [each for each in used if each and each.__name__ not in files and _is_own(each, packages)]
    return hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest() if files else None


def _home(value: object) -> ModuleType | None:
    return value if inspect.ismodule(value) else inspect.getmodule(value) if callable(value) else None


def _is_library(name: str) -> bool:
    return name.partition(".")[0] in {"jaxcil", "pydantic", *sys.stdlib_module_names}


def _is_own(module: ModuleType, packages: set[str]) -> bool:
    file = Path(getattr(module, "__file__", None) or "")
    installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    related = module.__name__.partition(".")[0] in packages
    return file.is_file() and not _is_library(module.__name__) and (related or not installed)
