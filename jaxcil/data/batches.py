"""Decoding that runs ahead of the device, by a bounded distance."""

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

_THREADS = min(32, os.cpu_count() or 1)


def ahead[Item, Result](work: Callable[[Item], Result], items: Iterable[Item], distance: int = 64) -> Iterator[Result]:
    """`map(work, items)` in threads, with at most `distance` results waiting. Pillow releases the GIL."""
    pool = ThreadPoolExecutor(_THREADS)
    try:
        submitted = (pool.submit(work, item) for item in items)
        waiting = collections.deque(itertools.islice(submitted, distance))
        while waiting:
            waiting.extend(itertools.islice(submitted, 1))
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
