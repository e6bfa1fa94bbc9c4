"""Random access to images that their container only yields in sequence."""

import functools
import os
import tempfile
import weakref
from typing import IO

from jaxcil.data.examples import Example, encoded
from jaxcil.locations import cache_folder


class Spool:
    """Image files, still compressed, in one file that stays open as long as any of them is wanted."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        # By default it is nameless, and not in the system's temporary folder, which is often held in memory.
        self.file = file or tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def add(self, name: str, label: object, content: bytes) -> Example:
        offset = self.file.tell()
        self.file.write(content)
        self.file.flush()
        return encoded(name, label, content, functools.partial(self.read, offset, len(content)))

    def read(self, offset: int, length: int) -> bytes:
        return os.pread(self.file.fileno(), length, offset)
