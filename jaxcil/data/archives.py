"""Zip and tar files as folders. No member is ever written under its own name."""

import contextlib
import functools
import io
import lzma
import posixpath
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from pathlib import Path
from typing import Any

from jaxcil.data.spool import Spool
from jaxcil.data.tree import MAX_DEPTH, File, Folder, joined
from jaxcil.errors import JaxcilError
from jaxcil.locations import is_litter

MAX_MEMBERS = 2_000_000
MAX_UNPACKED = 2**40
MAX_MEMBER = 2**32  # A member is read into memory whole.
MAX_RATIO = 200  # Of the unpacked size to the archive's, once that is above SMALL.
SMALL = 2**28

_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tbz2", ".tar.bz2", ".txz", ".tar.xz", ".tar.zst")
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, zstd.ZstdError),
    *(EOFError, OSError, ValueError, RuntimeError, OverflowError),
)

type _Member = tuple[str, Callable[[int], bytes]]


def is_named_archive(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def open_archive(path: Path) -> Folder:
    """Open the top folder of a zip or tar file, which may be compressed."""
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK" or path.suffix.lower() == ".zip"
        return _tree(path, _zip_members(path) if is_zip else _tar_members(path))
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno not in (None, 22):  # The disk's fault, not a seek gone astray.
            raise
        reason = str(error).partition("\n")[0].rstrip(":")
        raise JaxcilError(f"{path} is damaged or incomplete ({reason}). Fetch it again.") from None


def _zip_members(path: Path) -> Iterator[_Member]:
    archive, lock = zipfile.ZipFile(path), threading.Lock()
    members = archive.infolist()
    _require_within_limits(path, len(members), sum(member.file_size for member in members))

    def read(member: zipfile.ZipInfo, size: int) -> bytes:
        size = _size_to_read(member.file_size, size)
        try:
            with lock, archive.open(member) as file:
                return file.read(size)
        except _DAMAGE as error:
            raise OSError(0, f"the archive is damaged there ({error})") from None

    for member in members:
        if member.flag_bits & 1:
            raise JaxcilError(f"{path} has a password. Unpack it, and give the folder.")
        if member.compress_type == 9:  # Windows chooses it for large archives.
            raise JaxcilError(f"{path} is compressed with Deflate64. Unpack it, and give the folder.")
        name = member.filename
        if not member.flag_bits & 0x800:  # The format then says code page 437, but macOS and Linux write UTF-8.
            with contextlib.suppress(UnicodeError):
                name = name.encode("cp437").decode()
        if not (name := name.replace("\\", "/")).endswith("/"):
            yield name, functools.partial(read, member)


def _tar_members(path: Path) -> Iterator[_Member]:
    plain = _uncompressed(path)

    def read(member: tarfile.TarInfo | None, size: int) -> bytes:
        if member is None or not member.isfile():
            raise OSError(0, "it is no file in the archive, nor a link to one")
        return plain.read(member.offset_data, _size_to_read(member.size, size))

    members: dict[str, tarfile.TarInfo] = {}
    with tarfile.open(fileobj=plain.file, mode="r:") as archive:
        for count, member in enumerate(archive, start=1):
            _require_within_limits(path, count, 0)
            if member.issparse():
                raise JaxcilError(f"{path} holds sparse files. Unpack it, and give the folder.")
            members[posixpath.normpath(member.name)] = member
        # tarfile takes a cut or garbled header for the end.
        if plain.read(archive.offset, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end mark")
    for name, member in members.items():
        target: tarfile.TarInfo | None = member
        if member.issym() or member.islnk():
            start = posixpath.dirname(name) if member.issym() else ""
            target = members.get(posixpath.normpath(posixpath.join(start, member.linkname)))
        if not member.isdir():
            yield name, functools.partial(read, target)


def _uncompressed(path: Path) -> Spool:
    """A compressed tar file can only be read from its start, so it is copied to a nameless file in the cache."""
    with tarfile.open(path) as archive:
        stream: Any = archive.fileobj
        if isinstance(stream, io.BufferedReader):
            return Spool(path.open("rb"))
        copy = Spool()
        stream.seek(0)
        while block := stream.read(2**22):
            _require_within_limits(path, 0, copy.file.tell() + len(block))
            copy.file.write(block)
    copy.file.seek(0)
    return copy


def _size_to_read(whole: int, wanted: int) -> int:
    size = whole if wanted < 0 else min(whole, wanted)
    if size > MAX_MEMBER:
        raise OSError(0, f"it is larger than {MAX_MEMBER >> 30} GB, so unpack the archive")
    return size


def _require_within_limits(path: Path, members: int, unpacked: int) -> None:
    if members > MAX_MEMBERS:
        excess = f"has more than {MAX_MEMBERS:,} members"
    elif unpacked > MAX_UNPACKED:
        excess = f"unpacks to more than {MAX_UNPACKED >> 30} GB"
    elif unpacked > SMALL and unpacked > MAX_RATIO * path.stat().st_size:
        excess = f"unpacks to more than {MAX_RATIO} times its size"
    else:
        return
    raise JaxcilError(f"{path} {excess}. If you trust it, unpack it and give the folder.")


def _tree(path: Path, members: Iterable[_Member]) -> Folder:
    top: dict[tuple[str, bool], Any] = {}  # By name, and whether it is a folder. A later member replaces its namesake.
    for name, read in members:
        parts = [part for part in name.split("/") if part not in ("", ".", "..")]
        if len(parts) > MAX_DEPTH:
            raise JaxcilError(f"{path} is more than {MAX_DEPTH} folders deep. Pack its images higher up.")
        if parts and not any(map(is_litter, parts)):
            level = top
            for part in parts[:-1]:
                level = level.setdefault((part, True), {})
            level[parts[-1], False] = read

    def entry(path: str, found: Any) -> File | Folder:
        return Folder(path, functools.partial(scan, path, found)) if isinstance(found, dict) else File(path, found)

    def scan(path: str, level: dict[tuple[str, bool], Any]) -> list[File | Folder]:
        return [entry(joined(path, name), found) for (name, _), found in sorted(level.items())]

    return Folder(str(path), functools.partial(scan, str(path), top), is_archive=True)
