"""Reading classes and splits from the names of folders. Nothing here opens a file."""

import re
from typing import NamedTuple

from jaxcil.data.examples import class_name
from jaxcil.data.names import squeezed, words
from jaxcil.data.splits import are_paired, is_plain_split, split_kind, split_name
from jaxcil.data.tree import File, Folder
from jaxcil.errors import JaxcilError, some

type Labelled = dict[str, list[tuple[File, str]]]  # By split: each image with its class, which is empty if it has none.

# Names that say what a folder is for, and not what its images show.
_IMAGES = re.compile(r"(all|raw|jpe?g|png)?(images?|imgs?)\d*|.*images(part)?\d+")
_CONTAINER = re.compile(rf"{_IMAGES.pattern}|(data|dataset|photos|pictures|pics|files|jpe?g|png|archive)\d*")
_UNSORTED = re.compile(r"unlabell?ed|unsorted|(part|batch|shard|chunk|fold)\d+")
_ASIDES = re.compile(r"(doc|asset|figure|sample|example|preview|thumb|thumbnail|plot)s?|meta(data)?")
_MASKS = re.compile(r"masks?|labels|annotations|groundtruth|segmentations?(class|object)?")


class Album(NamedTuple):
    """A folder, seen as its images and the subfolders that hold any."""

    name: str
    path: str
    is_archive: bool
    loose: list[File]
    albums: list[Album]
    images: list[File]  # At any depth.

    @property
    def is_nested(self) -> bool:
        """Whether most of its images are in subfolders."""
        return 2 * len(self.loose) < len(self.images)


class NoClassesError(JaxcilError):
    """The folders' names say nothing of the images' classes."""


def album_of(folder: Folder, images: set[File]) -> Album:
    album = Album(folder.name, folder.path, folder.is_archive, [], [], [])
    for entry in folder.entries:
        if isinstance(entry, Folder):
            if (inner := album_of(entry, images)).images:
                album.albums.append(inner)
                album.images.extend(inner.images)
        elif entry in images:
            album.loose.append(entry)
            album.images.append(entry)
    album.albums.sort(key=lambda inner: class_name(inner.name))
    return album


def folder_labels(root: Album, *, partial: bool = False) -> Labelled:
    """Label the images of class folders, of splits that hold class folders, or of class folders that hold splits.

    With `partial`, even the training split may lack class folders, since a table labels it.
    """
    if splits := _splits(root):
        required = [] if partial else [each for each in splits if len(splits) == 1 or split_kind(each.name) == "train"]
        return {album.name: _split(album, required=album in required) for album in splits}
    if len(root.albums) == 1 and (_is_wrapper(root) or _leads_to_splits(root.albums[0])):
        return folder_labels(root.albums[0], partial=partial)
    if any(are_paired(filter(is_plain_split, _names(album))) for album in root.albums):
        return _class_first(root)
    return {"": _classes(root)}


def _splits(root: Album) -> list[Album]:
    """The subfolders that are splits. A class may be called `train` or `test_tube`, so a name is not enough."""
    named = [album for album in root.albums if split_name(album.name)]
    others = [album for album in root.albums if not split_name(album.name)]
    paired = are_paired(album.name for album in named)
    nested = [album for album in named if album.is_nested]
    if paired and (nested or all(_is_classless(album.name) for album in others)):
        return named
    if not others and (_are_splits(_names(root)) or (nested and len(named) > 1)):
        return named
    if doubtful := [album for album in named if album.albums and is_plain_split(album.name)]:
        raise JaxcilError(
            f"Cannot tell whether {doubtful[0].path} is a class or a split: it has subfolders, and stands beside "
            f"{some([name for name in _names(root) if name != doubtful[0].name])}. If it is a split, give that folder. "
            "If it is a class, move its images out of their subfolders."
        )
    all_nested = [album.name for album in root.albums if album.is_nested]
    return named if len(nested) == len(all_nested) > 1 and _are_splits(all_nested) else []


def _are_splits(names: list[str]) -> bool:
    """Whether the names say so, as `train_2023` and `test_2024` do, and `bullet_train` and `test_tube` do not."""
    if all(map(is_plain_split, names)):
        return True
    ends = ({split_name(words(name)[end]) for name in names} for end in (0, -1))
    return any(len(found) > 1 and None not in found for found in ends)


def _split(album: Album, *, required: bool) -> list[tuple[File, str]]:
    try:
        return _classes(album)
    except NoClassesError:
        if required:
            raise
        return [(image, "") for image in album.images]


def _class_first(root: Album) -> Labelled:
    """As in `cat/train` and `cat/test`."""
    labelled: Labelled = {}
    spellings: dict[object, str] = {}
    if whole := [album.path for album in root.albums if _splits_hold_folders(album)]:
        raise JaxcilError(f"{root.path} holds data sets with splits of their own: {some(whole)}. Give one.")
    for album in root.albums:
        if album.loose or not all(map(split_name, _names(album))):
            raise JaxcilError(
                f"Some folders in {root.path} are divided into splits, but not all of {album.path} is. "
                "Divide every class alike, or give the folder that holds the class folders."
            )
        if _is_classless(album.name):
            raise _no_classes(album.albums[0])
        for inner in album.albums:
            name = spellings.setdefault(split_name(inner.name), inner.name)
            labelled.setdefault(name, []).extend((image, album.name) for image in inner.images)
    return labelled


def _classes(root: Album) -> list[tuple[File, str]]:
    if len(root.albums) == 1 and _is_wrapper(root):
        return _classes(root.albums[0])
    if 2 * len(root.loose) > len(root.images) and len(root.albums) < 2:
        raise _no_classes(root)
    if inner := _inner_source(root):
        raise JaxcilError(
            f"Cannot tell whether {inner.path} is one class or holds the class folders. If it holds them, give "
            f"{_innermost(inner).path}. If it is a class, move its images out of their subfolders."
        )
    if _is_padded(root) or all(map(_is_classless, _names(root))) or _has_masks(root):
        raise _no_classes(root)
    if masked := next(filter(_has_masks, root.albums), None):
        raise JaxcilError(f"{masked.path} holds masks beside its images. Move them out, or they would be learned too.")
    return [(image, album.name) for album in root.albums for image in album.images]


def _is_wrapper(root: Album) -> bool:
    """Whether the only subfolder holds the classes beyond doubt."""
    (inner,) = root.albums
    repeats = words(inner.name) == words(root.name) or (split_name(root.name) and split_name(inner.name))
    packed = root.is_archive or _CONTAINER.fullmatch(squeezed(inner.name))
    return inner.is_nested and len(root.loose) < len(inner.images) and bool(repeats or packed)


def _is_padded(root: Album) -> bool:
    """Whether a split has one subfolder only because loaders want one, as in `test/test` or `test/unknown`."""
    split = split_name(root.name)
    if split is None or len(root.albums) != 1:
        return False
    return split_name(root.albums[0].name) == split or (
        split.kind != "train" and squeezed(root.albums[0].name) == "unknown"
    )


def _leads_to_splits(album: Album) -> bool:
    if len(album.albums) == 1 and _leads_to_splits(album.albums[0]):
        return True
    return are_paired(_names(album)) or any(is_plain_split(inner.name) and inner.is_nested for inner in album.albums)


def _inner_source(root: Album) -> Album | None:
    """A subfolder that could as well hold the classes as be one."""
    nested = [album for album in root.albums if album.is_nested]
    if len(root.albums) == 1:
        return next(iter(nested), None)
    rest = [album for album in root.albums if not _ASIDES.fullmatch(squeezed(album.name))]
    for album in nested if len(nested) == 1 else rest if len(rest) == 1 else []:
        if (
            album.is_nested
            and len(album.albums) > 1
            and (rest == [album] or _CONTAINER.fullmatch(squeezed(album.name)))
        ):
            return album
    return next((album for album in nested if _IMAGES.fullmatch(squeezed(album.name))), None)


def _innermost(album: Album) -> Album:
    return _innermost(album.albums[0]) if len(album.albums) == 1 and album.albums[0].is_nested else album


def _splits_hold_folders(album: Album) -> bool:
    return are_paired(_names(album)) and any(len(inner.albums) > 1 for inner in album.albums)


def _has_masks(album: Album) -> bool:
    names = [squeezed(name) for name in _names(album)]
    return any(map(_IMAGES.fullmatch, names)) and any(map(_MASKS.fullmatch, names))


def _is_classless(name: str) -> bool:
    return bool(_CONTAINER.fullmatch(squeezed(name)) or _UNSORTED.fullmatch(squeezed(name)))


def _names(album: Album) -> list[str]:
    return [inner.name for inner in album.albums]


def _no_classes(album: Album) -> NoClassesError:
    only = f", only {some(_names(album))}" if album.albums else ""
    return NoClassesError(
        f"{album.path} has no class folders{only}. Put each image in a folder that is named for its class, or add a "
        "label table: a CSV file with the columns path and label. Boxes and masks are not read."
    )
