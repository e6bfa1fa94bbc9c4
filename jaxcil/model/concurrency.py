"""Using a model from several threads, and refusing to do so across a fork."""

import functools
import os
import threading

from jaxcil.errors import JaxcilError

_first_process = functools.cache(os.getpid)


def require_unforked() -> None:
    """Refuse to compute in a forked child. JAX's threads do not survive a fork, so it would wait for ever."""
    if _first_process() != os.getpid():
        raise JaxcilError(
            "This process was forked after a model was loaded or used, and JAX cannot run across a fork. "
            "Load models only after the fork (for gunicorn, drop --preload), or start workers with `spawn`."
        )


class Lock:
    """A re-entrant lock that a copy of its owner does not share, and that a forked child does not wait for."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        require_unforked()
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Lock, ()
