"""Saving that overlaps with compute."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from jaxcil import hosts


class Writer:
    """Runs jobs in order on one thread of the leading host, each followed by `after`. A failure stops the rest."""

    def __init__(self, after: Callable[[], object] = lambda: None) -> None:
        self._after, self._thread = after, ThreadPoolExecutor(1)
        self._last: Future[None] = self._thread.submit(lambda: None)

    def submit(self, job: Callable[[], object]) -> None:
        def run(previous: Future[None]) -> None:
            previous.result()
            job()
            self._after()

        if hosts.leads():
            self._last = self._thread.submit(run, self._last)

    def wait(self) -> None:
        """Wait for the jobs so far. Do so before copying arrays for the next, so that copies do not pile up."""
        self._last.result()
