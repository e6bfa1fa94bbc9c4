"""The folder for what can be computed again, and the names in any folder that are not its owner's."""

import errno
import os
from pathlib import Path

import platformdirs

from jaxcil.errors import JaxcilError

# What systems and file servers keep among a user's files, in lower case.
_LITTER = frozenset(
    {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "icon\r", "lost+found", "system volume information"}
    | {"@eadir", "#recycle", "@recycle", "$recycle.bin", "recycler", "#snapshot", "@recently-snapshot", "~snapshot"}
    | {"@__thumb", "network trash folder"}
)


class CacheFolderError(JaxcilError, OSError):
    """The cache folder cannot be made or written to."""


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def cache_location() -> Path:
    """Say where the cache folder is, or would be."""
    return Path(os.environ.get("JAXCIL_CACHE") or platformdirs.user_cache_path("jaxcil")).expanduser()


def cache_folder() -> Path:
    """Make the cache folder ready to be written to."""
    folder = cache_location()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Features say something about private images.
        if not os.access(folder, os.W_OK | os.X_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        raise CacheFolderError(
            f"Cannot use {folder} as the cache ({error.strerror}). Set JAXCIL_CACHE to a folder that you can write to."
        ) from None
    return folder
