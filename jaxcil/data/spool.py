"""Random access to images that their container only yields in sequence."""

import functools
import tempfile
import threading
import weakref

from jaxcil.data.examples import Example, encoded
from jaxcil.locations import cache_folder


class Spool:
    """Image files, still compressed, in one nameless file that goes away with the last of its examples."""

    def __init__(self) -> None:
        # Not the system's temporary folder, which is often held in memory.
        self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, name: str, label: object, content: bytes) -> Example:
        with self._lock:
            offset = self._file.seek(0, 2)
            self._file.write(content)
        return encoded(name, label, content, functools.partial(self._read, offset, len(content)))

    def _read(self, offset: int, length: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(length)
