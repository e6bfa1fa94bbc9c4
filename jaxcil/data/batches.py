"""Decoding that runs ahead of the device, by a bounded distance."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

_THREADS = min(32, os.cpu_count() or 1)


def ahead[Item, Result](work: Callable[[Item], Result], items: Iterable[Item], distance: int = 64) -> Iterator[Result]:
    """Map `work` over `items` in threads, with at most `distance` results waiting. Pillow releases the GIL."""
    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield from pool.map(work, items, buffersize=distance)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
