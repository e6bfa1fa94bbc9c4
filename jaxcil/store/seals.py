"""JSON records that notice an edit. A formatter may change their layout, key order and spelling of numbers."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxcil.errors import JaxcilError, brief
from jaxcil.store.files import parse_json

FORMAT = 2


def sealed(record: Mapping[str, Any]) -> dict[str, Any]:
    content = {**record, "format": FORMAT}
    return content | {"seal": _seal(content)}


def read(path: Path) -> dict[str, Any]:
    """Read a record whose seal holds, or one of format 1, which has none. Call this under `reporting_damage`."""
    record = parse_json(path.read_bytes())
    if (found := record.get("format", 1)) > FORMAT:
        raise JaxcilError(f"{path.parent} has format {found}, and this jaxcil reads up to {FORMAT}. Upgrade it.")
    if (found != 1 or "seal" in record) and record.get("seal") != _seal(record):
        raise ValueError(f"{path.name} has changed")
    return record


@contextlib.contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except JaxcilError, MemoryError, PermissionError:
        raise
    except Exception as error:  # Orbax raises the bare class too.
        raise JaxcilError(f"{path} is damaged: {brief(error)} Restore it from a copy, or start again.") from None


def _seal(record: Mapping[str, Any]) -> str:
    content = {key: value for key, value in record.items() if key != "seal"}
    canonical = json.dumps(json.loads(json.dumps(content), parse_int=float), sort_keys=True)
    return hashlib.sha256(canonical.encode()).hexdigest()
