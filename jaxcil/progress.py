"""How long work reports its progress without knowing who is watching."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

Advance = Callable[[int], None]


class Progress(Protocol):
    def __call__(self, description: str, total: int, done: int = 0) -> AbstractContextManager[Advance]:
        """Open a stage of `total` units, `done` of them finished earlier. Yields a way to count more."""


@contextmanager
def silent(description: str, total: int, done: int = 0) -> Iterator[Advance]:
    yield lambda count: None


def prefixed(progress: Progress, prefix: str) -> Progress:
    return lambda description, total, done=0: progress(f"{prefix}  {description}", total, done)
