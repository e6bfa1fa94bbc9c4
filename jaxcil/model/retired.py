"""A retired class keeps its column under a pseudonym, so that it can return without the model holding its name."""

import hashlib

_MARK = "\0"  # No file system allows this in a name.


def pseudonym(name: str) -> str:
    return _MARK + hashlib.sha256(name.encode()).hexdigest()[:16]


def is_retired(name: str) -> bool:
    return name.startswith(_MARK)
