"""Two real processes on the loopback interface."""

import re
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

from jaxcil import Classifier
from jaxcil.experiments import loop
from jaxcil.experiments.sweeps import build
from tests.support import KILLER, ROOT, environment, set_flags

# Reports how many images this process decoded.
COUNTING = """
import atexit, sys
import jaxcil.data.examples as examples
decode, calls = examples.decode, []
examples.decode = lambda *arguments: calls.append(1) or decode(*arguments)
atexit.register(lambda: print("decoded", len(calls), file=sys.stderr))
import jaxcil.__main__
"""


def start(command, folder, stop_second=None):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    processes = []
    for host in (0, 1):
        program = [KILLER, "jaxcil.training.step", "step", 8, int(stop_second)] if host and stop_second else [COUNTING]
        own = {"JAX_COORDINATOR_BIND_ADDRESS": address, "JAXCIL_CACHE": str(folder / f"cache-{host}")}
        arguments = [sys.executable, "-c", *program, *command, "--hosts", f"{host}/2@{address}"]
        with (folder / f"{host}.log").open("w") as log:
            processes.append(
                subprocess.Popen(map(str, arguments), cwd=ROOT, env=environment() | own, stdout=log, stderr=log)
            )
    return processes


def finish(processes, folder, status):
    try:
        statuses = [process.wait(300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    logs = [(folder / f"{host}.log").read_text() for host in (0, 1)]
    assert statuses == [status] * 2, logs
    return logs


@pytest.mark.parametrize(("method", "stop"), [("vila", signal.SIGKILL), ("privilege", signal.SIGTERM)])
def test_two_hosts_survive_losing_one_and_match_a_single_process(colours, small, small_pkt, tmp_path, method, stop):
    settings = set_flags((small if method == "vila" else small_pkt) | {"epochs": 4, "tasks": 2, "method": method})
    # A kill gives no warning, so it needs frequent saves. After SIGTERM the hosts agree on a step to save at.
    save_every = 0 if stop == signal.SIGKILL else 9999
    command = ["run", "--data", colours, *settings, "--out", tmp_path / "two", "--save-every", save_every]
    first, second = start(command, tmp_path, stop)
    if stop == signal.SIGKILL:
        assert second.wait(300) == -stop
        first.kill()  # As a cluster's scheduler would.
        first.wait()
    else:
        assert all("same command to continue" in log for log in finish([first, second], tmp_path, 1))
    logs = finish(start(command, tmp_path), tmp_path, 0)
    assert all("continues after step" in log for log in logs)
    decoded = [int(re.search(r"decoded (\d+)", log)[1]) for log in logs]
    assert min(decoded) > 0

    loop.run(build(None, {"data": str(colours)}, settings[1::2])[""], tmp_path / "one")
    one, two = (
        Classifier.load(tmp_path / name / "seed-1993/model").scores(colours / "test") for name in ("one", "two")
    )
    np.testing.assert_allclose(two, one, atol=1e-3 * np.abs(one).max())
    if method == "vila":  # Alone, it would decode 30 images in each of two epochs or more, and 84 for two encoders.
        assert max(decoded) < 60 + 168
