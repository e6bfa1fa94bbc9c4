"""Finding the images that a label table names, however much of their paths it spells out."""

import functools
import posixpath
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from jaxcil.data.splits import split_name
from jaxcil.data.tree import File, Folder, disk_file

_normal = functools.partial(unicodedata.normalize, "NFC")


class Index:
    """Images by their path from `root`, and by every ending of it, with and without the suffix."""

    def __init__(self, root: Folder, images: Sequence[File]) -> None:
        self.root, self.images = root, images
        self.outside: dict[Path, File] = {}  # Those that tables have named beyond the root.

    @functools.cached_property
    def paths(self) -> dict[File, str]:
        return {image: _normal(self.root.relative(image)) for image in self.images}

    @functools.cached_property
    def whole(self) -> dict[str, File]:
        return {path: image for image, path in self.paths.items()}

    @functools.cached_property
    def endings(self) -> dict[str, list[File]]:
        endings: dict[str, list[File]] = {}
        for image, path in self.paths.items():
            for rest in {path.lower(), path.lower().removesuffix(image.suffix)}:
                while rest:
                    endings.setdefault(rest, []).append(image)
                    rest = rest.partition("/")[2]
        return endings


class Matcher:
    """The images as one table sees them."""

    def __init__(self, index: Index, table: File) -> None:
        self._index, self._table = index, table
        self._folder = _normal(index.root.relative(table)).rpartition("/")[0]
        self._start = self._folder and f"{self._folder}/"
        self._split = split_name(table.stem) or split_name(self._folder.rpartition("/")[2])
        self._scope = 0

    def narrow(self, cells: Sequence[str]) -> None:
        """Keep to the table's own split or folder if most cells are found there: `1.jpg` may be in every split."""
        for self._scope in (2, 1, 0):
            if 2 * sum(bool(self.matches(cell)) for cell in cells) > len(cells):
                break

    def matches(self, cell: str, row: Sequence[str] = ()) -> list[File]:
        """Find the images that a cell may mean. The `row` can settle a tie, if it names one's folders."""
        if not cell:
            return []
        path = posixpath.normpath(_normal(cell).replace("\\", "/"))
        if image := self._index.whole.get(posixpath.normpath(self._start + path)):
            return [image]
        found = self._index.endings.get(path.lower(), [])
        if len(found) > 1 and row:
            hints = {_normal(other).lower() for other in row} - {""}
            inside = [image for hint in hints for image in self._index.endings.get(f"{hint}/{path.lower()}", [])]
            found = self._settled(self._in_scope(inside) or self._in_scope(found), path, hints)
        return self._in_scope(found) or self._in_scope(self._by_longer(path)) or self._outside(path)

    def _in_scope(self, images: list[File]) -> list[File]:
        if not self._scope:
            return images
        paths = self._index.paths
        if self._scope == 1:
            return [image for image in images if paths[image].startswith(self._start)]
        return [
            image for image in images if self._split and self._split in map(split_name, paths[image].split("/")[:-1])
        ]

    def _settled(self, images: list[File], path: str, hints: set[str]) -> list[File]:
        def merit(image: File) -> tuple[int, bool]:
            folders = self._index.paths[image].lower().split("/")[:-1]
            return len(hints.intersection(folders)), self._index.paths[image].endswith(path)

        best = max(map(merit, images), default=None)
        return [image for image in images if merit(image) == best]

    def _by_longer(self, path: str) -> list[File]:
        """A path from another machine ends with the image's whole path from here."""
        while path := path.partition("/")[2]:
            if image := self._index.whole.get(self._start + path) or self._index.whole.get(path):
                return [image]
        return []

    def _outside(self, path: str) -> list[File]:
        """A table on disk may point out of the folder, or be in a subfolder of the one that its paths start from."""
        if self._table.on_disk and "/" in path:
            folder = Path(self._table.path).parent
            for start in (folder, folder / ".."):
                if (start / path).is_file():
                    return [self._index.outside.setdefault(start / path, disk_file(start / path))]
        return []
