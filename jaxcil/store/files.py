"""Writing files so that a kill or a full disk leaves the old content or the new, never a mixture."""

import json
import math
import os
from pathlib import Path
from typing import Any

from jaxcil.errors import UsageError


def local_path(path: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(path):
        raise UsageError(f"{path} is not a local path. Give a local folder.")
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111, since Path's own fails on a name such as "~old".


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, (json.dumps(content, indent=1, allow_nan=False) + "\n").encode())


def parse_json(content: bytes) -> dict[str, Any]:
    """Parse an object that `write_json` could write again, or raise a ValueError."""

    def finite(text: str) -> float:
        if not math.isfinite(number := float(text)):
            raise ValueError(f"{text} is no finite number")
        return number

    try:
        parsed = json.loads(content, parse_float=finite, parse_constant=finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(parsed, dict):
        raise ValueError("it holds no JSON object")
    return parsed
