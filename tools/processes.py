"""Timing a program from its start to its exit."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Finished(NamedTuple):
    seconds: float
    peak_gib: float  # On the host.
    output: str


def python(*arguments: object, cache: Path) -> Finished:
    """Run Python in this folder. A new `cache` folder makes jaxcil compile and encode everything afresh."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
        environment = os.environ | {"JAXCIL_CACHE": str(cache)}
        child = subprocess.Popen(command, cwd=Path(__file__).parent, env=environment, stdout=output, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        output.seek(0), errors.seek(0)
        if child.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
        return Finished(seconds, usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20), output.read())
