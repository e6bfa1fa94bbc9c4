"""Writing files so that a kill or a full disk leaves the old content or the new, never a mixture."""

import json
import os
from pathlib import Path
from typing import Any

from jaxcil.errors import UsageError


def local_path(path: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(path):
        raise UsageError(f"{path} is not a local path. Give a local folder.")
    return Path(path).expanduser().absolute()


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, (json.dumps(content, indent=1, allow_nan=False) + "\n").encode())
