"""What kind of file something is, and what to do about the kinds that are not read."""

from collections import Counter
from collections.abc import Iterable

from jaxcil.data.archives import is_named_archive
from jaxcil.data.decode import SUFFIXES, begins_as_image, open_header
from jaxcil.data.tree import File
from jaxcil.errors import JaxcilError, UnreadableError, counted, some

LFS_CURE = "is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository."
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")

_LFS_START = b"version https://git-lfs"
# Most of these are TIFF files inside, of which Pillow would show only a thumbnail or the sensor's mosaic.
_RAW: tuple[str, ...] = (".3fr", ".arw", ".cr2", ".cr3", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".kdc")
_RAW += (".mef", ".mos", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f")
_CONVERT = "Convert such files to JPEG or PNG."
_CURES = {
    suffix: cure
    for suffixes, cure in {
        _RAW: f"is a camera's raw file. {_CONVERT}",
        (".dcm", ".dicom"): f"is a DICOM file. {_CONVERT}",
        (".jxl",): f"is a JPEG XL file. {_CONVERT}",
        (".7z", ".rar"): "is an archive of a kind that is not read. Unpack it, or pack it as zip or tar.",
        SPREADSHEETS: "is a spreadsheet. If it has the labels, save it as CSV UTF-8.",
        (".pkl", ".pickle"): "is a pickle, which is never read, because loading one can run code. Export its images.",
    }.items()
    for suffix in suffixes
}
_SIGNATURES: dict[str, tuple[int, bytes | tuple[bytes, ...]]] = {
    ".7z": (0, b"7z\xbc\xaf"),
    ".rar": (0, b"Rar!\x1a"),
    ".dcm": (128, b"DICM"),
    ".cr2": (8, b"CR\x02\0"),
    ".jxl": (0, (b"\xff\x0a", b"\0\0\0\x0cJXL ")),
    ".pkl": (0, (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")),
}


def is_image(file: File) -> bool:
    """Tell an image by its content, or by its name, so that a damaged one is reported and not passed over."""
    if (suffix := file.suffix) in SUFFIXES:
        return True
    if suffix in _CURES or suffix == ".thm":  # A camera's thumbnail of a video.
        return False
    start = file.start(132)
    if len(start) < 16 or _signed(start) or not begins_as_image(start):
        return False
    try:
        open_header(file.read(-1), file.path)
    except OSError, UnreadableError:  # Text may begin with "BM" or "P1", but not as a JPEG or a PNG does.
        return start.startswith((b"\xff\xd8\xff", b"\x89PNG"))
    return True


def is_archive(file: File) -> bool:
    """Say whether it is named as a zip or tar file, or has no telling name and begins as one."""
    if file.suffix in SUFFIXES or file.suffix in _CURES or is_pointer(start := file.start(262)):
        return False
    return is_named_archive(file.name) or start.startswith((b"PK\x03\x04", b"\x1f\x8b")) or start[257:] == b"ustar"


def is_pointer(content: bytes) -> bool:
    return content.startswith(_LFS_START)


def content_of(file: File, size: int = -1) -> bytes:
    """Read the bytes of a file that a source cannot do without."""
    try:
        content = file.read(size)
    except OSError as error:
        raise JaxcilError(f"{file.path} cannot be read: {error.strerror}.") from None
    if is_pointer(content):
        raise JaxcilError(f"{file.path} {LFS_CURE}")
    return content


def advice(files: Iterable[File]) -> str:
    """Name the first file of a known but unread kind, and the cure, if there is one."""
    for file in files:
        start = file.start(132)
        if is_pointer(start):
            return f"{file.path} {LFS_CURE}"
        kind = file.suffix if file.suffix in _CURES else _signed(start)
        if kind == ".pkl" and ("cifar" in file.path.lower() or file.name in ("meta", "batches.meta")):
            return (
                f"{file.path} is from the Python version of CIFAR, whose pickles are never read, because loading one "
                "can run code. Get the binary version of CIFAR-100, or give tfds:cifar100 or tfds:cifar10."
            )
        if kind:
            return f"{file.path} {_CURES[kind]}"
        if is_named_archive(file.name):
            return f"{file.path} is an archive. {'Give it as the source, or unpack' if file.on_disk else 'Unpack'} it."
    return ""


def tally(suffixes: Counter[str]) -> str:
    """Count files that are not images, by kind."""
    by_kind = [f"{count} {suffix or 'without a suffix'}" for suffix, count in suffixes.most_common()]
    return f"{counted(suffixes.total(), 'other file')} ({some(by_kind, 8)})"


def _signed(start: bytes) -> str | None:
    return next((kind for kind, (at, mark) in _SIGNATURES.items() if start.startswith(mark, at)), None)
