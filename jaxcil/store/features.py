"""Features by content, so that a frozen encoder sees each image or sentence once.

A row is found by its subject, which says what it was computed from, and its key, which says how.
"""

import contextlib
import hashlib
import logging
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pydantic

from jaxcil import hosts
from jaxcil.errors import JaxcilError, UsageError
from jaxcil.locations import cache_folder, cache_location

_VERSION = 2  # Raise this whenever decoding, encoding or first-task tuning changes what it computes.
_FILE = f"features-{_VERSION}.sqlite"
_DEFAULT_GIGABYTES = 4.0
_FLUSH_SECONDS = 10

_CREATE = "CREATE TABLE IF NOT EXISTS features (subject BLOB, key BLOB, checksum, row BLOB, PRIMARY KEY (subject, key))"
# A damaged page can change a value's type, hence the casts.
_SELECT = "SELECT CAST(checksum AS INTEGER), CAST(row AS BLOB) FROM features WHERE subject = ? AND key = ?"
_SELECT_ALL = "SELECT CAST(subject AS BLOB), CAST(row AS BLOB) FROM features WHERE key = ?"
_USED_BYTES = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_EVICT = "DELETE FROM features WHERE rowid IN (SELECT rowid FROM features ORDER BY rowid LIMIT 256)"

_log = logging.getLogger(__name__)

type _Address = tuple[bytes, bytes]  # Subject and key.


class FeatureCache:
    """Rows stay in memory for this object's life, and on disk until newer ones push them out."""

    def __init__(self, *, reads: bool = True, writes: bool = True) -> None:
        """`reads` and `writes` concern the disk."""
        self._reads, self._writes = reads, writes
        self._rows: dict[_Address, np.ndarray] = {}

    def fetch(
        self,
        encoder: bytes,
        items: Sequence[bytes],
        compute: Callable[[list[int]], Iterable[np.ndarray]],
        subject: bytes | None = None,
    ) -> np.ndarray:
        """Give a row for each item. `compute` gets the positions of unknown ones, and yields their rows in batches.

        Each item is its own subject, unless they are to be erased together as one `subject`.
        """
        key = _key(encoder)
        addresses = [(item, key) if subject is None else (subject, _key(encoder + item)) for item in items]
        self._read([address for address in addresses if address not in self._rows])
        absent = hosts.anywhere([address not in self._rows for address in addresses])  # Each host has its own cache.
        missing = {addresses[position]: position for position in np.flatnonzero(absent).tolist()}
        if missing:
            self._keep(list(missing), compute(list(missing.values())))
        return np.stack([self._rows[address] for address in addresses])

    def _keep(self, addresses: list[_Address], batches: Iterable[np.ndarray]) -> None:
        done, stored, flushed = 0, 0, time.monotonic()
        try:
            for batch in batches:
                if not np.isfinite(batch).all():
                    raise JaxcilError("An encoder gave NaN or infinity. Check its weights, or lower `learning_rate`.")
                self._rows.update(zip(addresses[done : done + len(batch)], np.asarray(batch, np.float32), strict=True))
                done += len(batch)
                if time.monotonic() - flushed > _FLUSH_SECONDS:
                    self._write(addresses[stored:done])
                    stored, flushed = done, time.monotonic()
        finally:  # An interrupted job keeps what it has computed.
            self._write(addresses[stored:done])

    def _read(self, addresses: list[_Address]) -> None:
        if addresses and self._reads and _capacity() and (self._writes or _exists()):
            with _transaction(writing=False) as database:
                for address in addresses:
                    for checksum, row in database.execute(_SELECT, address):
                        if row and checksum == _checksum(address, row):
                            self._rows[address] = np.frombuffer(row, "<f4")

    def _write(self, addresses: list[_Address]) -> None:
        if addresses and self._writes and (capacity := _capacity()):
            with _transaction(writing=True) as database:
                rows = ((address, self._rows[address].astype("<f4").tobytes()) for address in addresses)
                records = ((*address, _checksum(address, row), row) for address, row in rows)
                database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?, ?)", records)
                while database.execute(_USED_BYTES).fetchone()[0] > capacity and database.execute(_EVICT).rowcount:
                    pass


def subjects_with(encoder: bytes, rows: Iterable[np.ndarray]) -> set[bytes]:
    """Find the subjects on disk for which `encoder` gave one of these rows."""
    wanted, found = {row.astype("<f4").tobytes() for row in rows}, set[bytes]()
    if wanted and _exists():
        with _transaction(writing=False) as database:
            found = {subject for subject, row in database.execute(_SELECT_ALL, [_key(encoder)]) if row in wanted}
    return found


def erase(subjects: Collection[bytes]) -> None:
    """Overwrite on disk whatever any encoder made of these subjects."""
    _remove_earlier_versions()
    if _exists():
        with _transaction(writing=True) as database:
            database.executemany("DELETE FROM features WHERE subject = ?", ([subject] for subject in subjects))
            # Pages keep copies of what they held in their unused space. Free pages show an erasure that was cut short.
            if database.total_changes or database.execute("PRAGMA freelist_count").fetchone()[0]:
                database.executescript("VACUUM")


def _key(recipe: bytes) -> bytes:
    return hashlib.sha256(recipe).digest()[:16]


def _checksum(address: _Address, row: bytes) -> int:
    """It covers the address, because a damaged index can lead to another, sound row."""
    return zlib.crc32(row, zlib.crc32(b"".join(address)))


def _exists() -> bool:
    return (cache_location() / _FILE).exists()


def _remove_earlier_versions() -> None:
    """Nothing reads their rows any more, so nothing would evict or erase them."""
    for name in ("features.sqlite", *(f"features-{version}.sqlite" for version in range(2, _VERSION))):
        _remove(cache_location() / name)


def _remove(database: Path) -> None:
    for path in (database, database.with_name(f"{database.name}-journal")):
        if path.exists():
            path.unlink(missing_ok=True)


def _capacity() -> float:
    given = os.environ.get("JAXCIL_CACHE_GB") or _DEFAULT_GIGABYTES
    try:
        return pydantic.TypeAdapter(pydantic.NonNegativeFloat).validate_python(given) * 1e9
    except pydantic.ValidationError:
        raise UsageError(f"JAXCIL_CACHE_GB must be a number of gigabytes, such as 4, not {given!r}.") from None


@contextlib.contextmanager
def _transaction(*, writing: bool) -> Iterator[sqlite3.Connection]:
    """One transaction, and so one lock of the file. Damage ends it early, and empties the cache."""
    path = cache_folder() / _FILE
    if not path.exists():
        _remove_earlier_versions()
    with _surviving_damage(path), contextlib.closing(sqlite3.connect(path, timeout=120)) as database:
        database.execute(_CREATE)  # A damaged file is replaced here, so that the body always gets to run.
    with _surviving_damage(path), contextlib.closing(sqlite3.connect(path, timeout=120)) as database, database:
        database.executescript(f"PRAGMA secure_delete = ON; {_CREATE}")
        database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
        yield database


@contextlib.contextmanager
def _surviving_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # The second is SQLite quoting a damaged schema.
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            raise JaxcilError(
                f"The feature cache {path} failed ({error}). Set JAXCIL_CACHE to a folder that you can write to, "
                "or JAXCIL_CACHE_GB=0 to do without it."
            ) from None
        _log.warning("The feature cache was damaged, and has been emptied. Features will be computed again.")
        _remove(path)
