"""From paths to the folders and files behind them, and from image files to examples."""

import collections
import errno
import functools
import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxcil.data import kinds
from jaxcil.data.archives import open_archive
from jaxcil.data.batches import ahead
from jaxcil.data.examples import Example, encoded, unreadable
from jaxcil.data.tree import File, Folder, disk_file, disk_folder
from jaxcil.errors import JaxcilError

_BATCH = 32  # Handing a thread one small file costs as much as reading it.
_log = logging.getLogger(__name__)


def locate(source: str | os.PathLike[str]) -> File | Folder | None:
    """Open what is at a path. An archive is a folder, and the path may go on inside it, as in `photos.zip/train`."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's own raises for an unknown user.)
    if not os.fspath(source):
        return None
    if path.is_dir():
        return disk_folder(str(path), str(path.absolute()))
    outer = next((each for each in (path, *path.parents) if each.is_file()), None)
    if outer is None or not kinds.is_archive(disk_file(outer)):
        return disk_file(path) if outer == path else None
    archive = open_archive(outer)
    return archive if outer == path else archive.find(path.relative_to(outer).as_posix())


def images_at(source: str | os.PathLike[str]) -> Iterator[File | Example]:
    """Yield one file, or all the images under a folder or in an archive, found as they are asked for.

    If there are none, an unreadable example says why.
    """
    try:
        found = locate(source)
    except JaxcilError as error:
        yield unreadable(os.fspath(source), "", str(error))
        return
    if not isinstance(found, Folder):
        yield found or absent(os.fspath(source), os.strerror(errno.ENOENT))
        return
    others: collections.Counter[str] = collections.Counter()
    empty = True
    for file in found.walk(remember=False):
        if kinds.is_image(file):
            empty = False
            yield file
        else:
            others[file.suffix] += 1
    if empty:
        yield unreadable(found.path, "", f"{found.path} holds no images. {kinds.advice(found.walk())}".strip())
    elif others:
        _log.warning("Left out of %s: %s.", found.path, kinds.tally(others))


def read_file(file: File, label: object) -> Example:
    """Make an example for an image file. One that cannot be read says why in its `fault`."""
    try:
        content = file.read(-1)
    except OSError as error:
        return unreadable(file.path, label, f"{file.path} cannot be read: {error.strerror}.")
    example = encoded(file.path, label, content, functools.partial(file.read, -1))
    if example.fault and (cure := kinds.advice([file])):
        return unreadable(file.path, label, cure)
    return example


def read_files(labelled: Iterable[tuple[File, str]]) -> list[Example]:
    batches = itertools.batched(labelled, _BATCH, strict=False)
    return list(itertools.chain.from_iterable(ahead(lambda batch: [read_file(*each) for each in batch], batches)))


def absent(path: str, reason: str) -> File:
    """Stand in for a file that a list names in vain, so that it is reported with the other unreadable ones."""

    def read(size: int) -> bytes:
        raise OSError(0, reason)

    return File(path, read)
