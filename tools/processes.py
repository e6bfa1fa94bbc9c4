"""Timing a program from its start to its exit."""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Finished(NamedTuple):
    seconds: float
    peak_gib: float  # On the host.
    output: str


def python(*arguments: object, cache: Path, executable: str | None = None) -> Finished:
    """Run Python in this folder. A new `cache` folder makes jaxcil compile and encode everything afresh."""
    # A child's peak memory starts at its parent's, so a small process stands between.
    command, environment = (
        [executable or sys.executable, __file__, *map(str, arguments)],
        os.environ | {"JAXCIL_CACHE": str(cache)},
    )
    return Finished(*json.loads(subprocess.check_output(command, cwd=Path(__file__).parent, env=environment)))


if __name__ == "__main__":
    started = time.perf_counter()
    child = subprocess.run([sys.executable, *sys.argv[1:]], capture_output=True, text=True)
    if child.returncode:
        sys.exit(child.stderr)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    print(json.dumps([time.perf_counter() - started, peak, child.stdout]))
