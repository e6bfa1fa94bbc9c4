"""A run directory in a bucket. The run works in a local copy, and each save is uploaded."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec

from jaxcil.errors import JaxcilError, UsageError
from jaxcil.locations import cache_folder
from jaxcil.store.index import INDEX, MANIFEST

_MARKERS = (MANIFEST, INDEX, "results.json")  # Each vouches for files that must be there before it.


def is_remote(place: object) -> bool:
    return "://" in str(place)


@contextlib.contextmanager
def mirrored(url: str, wanted: Callable[[str], bool]) -> Iterator[tuple[Path, Callable[[], None]]]:
    """Copy the `wanted` files under `url` to a folder. Yields that, and a function that uploads its changes."""
    with tempfile.TemporaryDirectory(dir=cache_folder()) as temporary:
        folder = Path(temporary)
        with _reporting(url):
            bucket, root = fsspec.url_to_fs(url)
            for name in (path.removeprefix(root.rstrip("/") + "/") for path in bucket.find(root)):
                if wanted(name) and not name.endswith("/") and ".." not in PurePosixPath(name).parts:
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    bucket.get_file(f"{root}/{name}", str(folder / name))
        yield folder, functools.partial(_push, folder, _stamps(folder), url)


def find(url: str, name: str) -> list[str] | list[Path]:
    """List the files of one name under a bucket's or a local folder."""
    if not is_remote(url):
        return sorted(Path(url).expanduser().resolve().rglob(name))
    with _reporting(url):
        bucket, root = fsspec.url_to_fs(url)
        return [bucket.unstrip_protocol(path) for path in bucket.find(root) if PurePosixPath(path).name == name]


def read_bytes(url: str) -> bytes:
    with _reporting(url), fsspec.open(url, "rb") as file:
        return file.read()


def _push(folder: Path, sent: dict[str, Any], url: str) -> None:
    now = _stamps(folder)
    changed = sorted((name for name in now if sent.get(name) != now[name]), key=_rank)
    gone = sorted(sent.keys() - now.keys(), key=_rank)
    # Beside a folder's first index, the snapshot of format 1 that it replaces would look like a copy from elsewhere.
    late = [name for name in changed if name.endswith(INDEX) and name not in sent]
    with _reporting(url):
        bucket, root = fsspec.url_to_fs(url)
        for name in [*(name for name in changed if name not in late), *gone, *late]:
            if name in now:
                bucket.makedirs(str(PurePosixPath(root, name).parent), exist_ok=True)
                bucket.put_file(str(folder / name), f"{root}/{name}")
                sent[name] = now[name]
            else:
                bucket.rm_file(f"{root}/{name}")
                del sent[name]


def _rank(name: str) -> list[bool]:
    return [name.endswith(marker) for marker in reversed(_MARKERS)]


def _stamps(folder: Path) -> dict[str, tuple[int, int]]:
    files = {path: path.stat() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}
    return {path.relative_to(folder).as_posix(): (stat.st_ino, stat.st_mtime_ns) for path, stat in files.items()}


@contextlib.contextmanager
def _reporting(url: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UsageError(f"{url} needs another package: {error}.") from None
    except Exception as error:  # Each storage library has errors of its own.
        raise JaxcilError(f"Could not use {url}: {error}. Check the name, the credentials and the network.") from None
