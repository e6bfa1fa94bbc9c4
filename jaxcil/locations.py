"""The folder for what can be computed again."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    folder = Path(os.environ.get("JAXCIL_CACHE") or platformdirs.user_cache_path("jaxcil"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Features say something about private images.
    return folder
