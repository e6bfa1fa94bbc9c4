"""Features by content, so that a frozen encoder sees each image or sentence once."""

import contextlib
import hashlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pydantic

from jaxcil import hosts
from jaxcil.errors import JaxcilError, UsageError
from jaxcil.locations import cache_folder

_VERSION = b"1"  # Raise this whenever decoding, encoding or first-task tuning changes what it computes.
_DEFAULT_GIGABYTES = 4.0
_FLUSH_SECONDS = 10


class FeatureCache:
    """Rows stay in memory for this object's life, and on disk until newer ones push them out."""

    def __init__(self, on_disk: bool = True) -> None:
        self._on_disk = on_disk
        self._rows: dict[bytes, np.ndarray] = {}

    def fetch(
        self, encoder: bytes, items: Sequence[bytes], compute: Callable[[list[int]], Iterable[np.ndarray]]
    ) -> np.ndarray:
        """A row for each item. `compute` gets the positions of unknown ones, and yields their rows in batches."""
        keys = [hashlib.sha256(_VERSION + encoder + item).digest()[:16] for item in items]
        self._read([key for key in keys if key not in self._rows])
        absent = hosts.anywhere([key not in self._rows for key in keys])  # Each host has a cache of its own.
        missing = {keys[position]: position for position in np.flatnonzero(absent).tolist()}
        if missing:
            self._keep(list(missing), compute(list(missing.values())))
        return np.stack([self._rows[key] for key in keys])

    def _keep(self, keys: list[bytes], batches: Iterable[np.ndarray]) -> None:
        done, stored, flushed = 0, 0, time.monotonic()
        try:
            for batch in batches:
                if not np.isfinite(batch).all():
                    raise JaxcilError("An encoder gave NaN or infinity. Check its weights, or lower `learning_rate`.")
                self._rows.update(zip(keys[done : done + len(batch)], np.asarray(batch, np.float32), strict=True))
                done += len(batch)
                if time.monotonic() - flushed > _FLUSH_SECONDS:
                    self._write(keys[stored:done])
                    stored, flushed = done, time.monotonic()
        finally:  # An interrupted job keeps what it has computed.
            self._write(keys[stored:done])

    def _read(self, keys: list[bytes]) -> None:
        if keys and self._on_disk and _capacity():
            with _database() as database:
                for key in keys:
                    for (row,) in database.execute("SELECT row FROM features WHERE key = ?", [key]):
                        self._rows[key] = np.frombuffer(row, "<f4")

    def _write(self, keys: list[bytes]) -> None:
        if keys and self._on_disk and (capacity := _capacity()):
            with _database() as database:
                rows = ((key, self._rows[key].astype("<f4").tobytes()) for key in keys)
                database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)
                while _used_bytes(database) > capacity and database.execute(_EVICT).rowcount:
                    pass


_EVICT = "DELETE FROM features WHERE rowid IN (SELECT rowid FROM features ORDER BY rowid LIMIT 256)"


def _capacity() -> float:
    given = os.environ.get("JAXCIL_CACHE_GB") or _DEFAULT_GIGABYTES
    try:
        return pydantic.TypeAdapter(pydantic.NonNegativeFloat).validate_python(given) * 1e9
    except pydantic.ValidationError:
        raise UsageError(f"JAXCIL_CACHE_GB must be a number of gigabytes, such as 4, not {given!r}.") from None


def _used_bytes(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


@contextlib.contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    path = cache_folder() / "features.sqlite"
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=120)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, row BLOB)")
            yield database
    except sqlite3.DatabaseError as error:
        raise JaxcilError(
            f"The feature cache failed ({error}). Delete {path}, or set JAXCIL_CACHE_GB=0 to do without it."
        ) from None
