"""Folders and files, the same whether they are on disk or in an archive."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxcil.errors import JaxcilError
from jaxcil.locations import is_litter

MAX_DEPTH = 100


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class File:
    path: str  # As its owner would write it.
    read: Callable[[int], bytes]  # So many bytes from the start, or all for -1. Any thread may call it.
    on_disk: str | None = None  # Its absolute path, unless it is in an archive.

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        """In lower case, with its dot."""
        return self.name.removeprefix(self.stem).lower()

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0] or self.name

    def start(self, size: int = 64) -> bytes:
        """Read the first bytes, which say what kind of file it is, or none if it cannot be read."""
        try:
            return self.read(size)
        except OSError:
            return b""


@dataclasses.dataclass(frozen=True, eq=False)
class Folder:
    path: str
    scan: Callable[[], list[File | Folder]]  # Its entries in the order of their names, without litter.
    is_archive: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @functools.cached_property
    def entries(self) -> list[File | Folder]:
        return self.scan()

    @functools.cached_property
    def folders(self) -> list[Folder]:
        return [entry for entry in self.entries if not isinstance(entry, File)]

    def find(self, path: str) -> File | Folder | None:
        """Find the entry at a relative path."""
        name, _, rest = path.partition("/")
        entry = next((entry for entry in self.entries if entry.name == name), None)
        if not rest:
            return entry
        return entry.find(rest) if isinstance(entry, Folder) else None

    def relative(self, entry: File | Folder) -> str:
        return entry.path.removeprefix(joined(self.path, ""))

    def walk(self, *, remember: bool = True) -> Iterator[File]:
        """Yield the files at any depth, in a fixed order. Without `remember`, that takes constant memory."""
        for entry in self.entries if remember else self.scan():
            if isinstance(entry, File):
                yield entry
            else:
                yield from entry.walk(remember=remember)


def joined(folder: str, name: str) -> str:
    return name if folder == "." else f"{folder.rstrip('/')}/{name}"


def disk_file(path: Path | str, absolute: str | None = None) -> File:
    absolute = absolute or str(Path(path).absolute())
    return File(str(path), functools.partial(_read, absolute), absolute)


def _read(path: str, size: int) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read(size)


def disk_folder(path: str, absolute: str, above: tuple[tuple[int, int], ...] = ()) -> Folder:
    """Open a folder on disk. Links are followed, except in circles, back to a folder `above` it."""

    def scan() -> list[File | Folder]:
        status = Path(absolute).stat()
        if (identity := (status.st_dev, status.st_ino)) in above:
            return []
        if len(above) > MAX_DEPTH:
            raise JaxcilError(f"{path} is more than {MAX_DEPTH} folders deep. Move its images up.")
        entries: list[File | Folder] = []
        for entry in sorted(os.scandir(absolute), key=lambda entry: entry.name):
            if is_litter(entry.name):
                continue
            # A broken link is kept, to be reported. A pipe or a device is not, since reading it might never end.
            if (entry.is_symlink() and not os.path.exists(entry)) or entry.is_file():  # noqa: PTH110
                entries.append(disk_file(joined(path, entry.name), entry.path))
            elif entry.is_dir():
                entries.append(disk_folder(joined(path, entry.name), entry.path, (*above, identity)))
        return entries

    return Folder(path, scan)
