"""A state is a tree of arrays with two parts: what scoring reads, and what only learning needs.

A named tuple puts a field in the second part by annotating it `Learning[...]`. A model that was loaded to predict holds
None there.
"""

import functools
import json
import typing
from annotationlib import Format
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcil.errors import UsageError

type Learning[Part] = Part
Arrays = dict[str, Any]

OUTLINE = "outline.json"


def scoring_part[State](state: State) -> State:
    """Put None in place of the learning part."""
    if not hasattr(state, "_fields"):
        return state
    learning = _learning_fields(type(state))  # type: ignore[arg-type]
    parts = state._asdict().items()  # type: ignore[attr-defined]
    return type(state)(*(None if name in learning else scoring_part(part) for name, part in parts))


def pack(state: Any) -> tuple[Arrays, Arrays]:
    """List the two parts' arrays by path. The first also holds the tree's outline, with any plain values."""
    scoring: Arrays = {OUTLINE: None}
    learning: Arrays = {}

    def outline(node: Any, path: str, arrays: Arrays) -> list[Any]:
        if hasattr(node, "shape"):
            while path in scoring or path in learning:
                path += "_"
            arrays[path] = node
            return ["array", path]
        if node is None or isinstance(node, int | float | str):
            return ["value", node]
        if type(node) in (list, tuple):
            return [type(node).__name__, [outline(part, f"{path}/{at}", arrays) for at, part in enumerate(node)]]
        later, entries = _learning_fields(type(node)), []  # type: ignore[arg-type]
        for key, part in _entries(node, path).items():
            inner = outline(part, f"{path}/{key}".lstrip("/"), learning if key in later else arrays)
            entries.append([key, ["learning", inner] if key in later else inner])
        return ["dict", entries]

    scoring[OUTLINE] = np.frombuffer(json.dumps(outline(state, "", scoring)).encode(), np.uint8)
    return scoring, learning


def unpack(scoring: Arrays, learning: Arrays | None = None) -> Any:
    """Rebuild the tree that was packed, with dictionaries for its named tuples."""

    def build(kind: str, content: Any) -> Any:
        match kind:
            case "array":
                return arrays[content]
            case "learning":
                return None if learning is None else build(*content)
            case "dict":
                return {key: build(*part) for key, part in content}
            case "list" | "tuple":
                return (list if kind == "list" else tuple)(build(*part) for part in content)
        return content

    arrays = scoring | (learning or {})
    return build(*json.loads(scoring[OUTLINE].tobytes()))


def _entries(node: Any, path: str) -> Mapping[Any, Any]:
    from flax import serialization  # For its dataclasses.

    entries = (
        node if isinstance(node, Mapping) else getattr(node, "_asdict", lambda: serialization.to_state_dict(node))()
    )
    if not isinstance(entries, Mapping) or not any(
        all(isinstance(key, kind) for key in entries) for kind in (str, int)
    ):
        raise UsageError(
            f"The state's {path or 'root'} is a {type(node).__name__} that cannot be saved. Use arrays, numbers, text, "
            "lists, named tuples, and dictionaries whose keys are all str or all int."
        )
    return entries


@functools.cache
def _learning_fields(kind: type) -> frozenset[str]:
    hints = typing.get_type_hints(kind, format=Format.FORWARDREF)
    return frozenset(name for name, hint in hints.items() if typing.get_origin(hint) is Learning)
