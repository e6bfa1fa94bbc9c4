"""Helpers that several test modules share."""

import contextlib
import io
import json
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from jaxcil import cli, methods
from jaxcil.encoders.image import ImageEncoder, InputSettings

ROOT = Path(__file__).parent.parent


def environment(devices=1):
    return os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), "COLUMNS": "200"}


def python(*arguments, devices=1):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=environment(devices), capture_output=True, text=True, timeout=900)


def command_line(*arguments):
    """As `python("-m", "jaxcil", ...)`, but in this process, which has imported and compiled much already."""
    logger, stdout, stderr = logging.getLogger("jaxcil"), io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["jaxcil", *map(str, arguments)]),
        mock.patch.object(signal, "signal"),
        mock.patch.multiple(logger, handlers=[], propagate=True),
        mock.patch.dict(os.environ, COLUMNS="200"),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        pytest.raises(SystemExit) as stopped,
    ):
        cli.main()
    return subprocess.CompletedProcess(arguments, stopped.value.code, stdout.getvalue(), stderr.getvalue())


def on_devices(count, function, *arguments):
    """Call a test module's function in a process that has `count` simulated devices."""
    call = f"from {function.__module__} import {function.__name__} as f; f(*{arguments!r})"
    result = python("-c", f"import jax; assert jax.device_count() == {count}; {call}", devices=count)
    assert result.returncode == 0, result.stderr


def acting(method, settings):
    """The settings without those that the others leave idle."""
    idle = methods.find(method).validated(settings).idle()
    return {key: value for key, value in settings.items() if key not in idle}


def image_encoder(checkpoint, **settings):
    return ImageEncoder.of(checkpoint, InputSettings(**settings))


def relative_error(actual, expected):
    """The largest difference, as a share of the largest expected magnitude."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max() / np.abs(expected).max()


# Runs the command line, but sends itself a signal as one function is about to be called for the nth time.
KILLER = """
import importlib, itertools, os, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with it ignored.
module, name, nth, number = sys.argv[1:5]
del sys.argv[1:5]
module, calls = importlib.import_module(module), itertools.count(1)
original = getattr(module, name)

def fatal(*arguments, **options):
    if next(calls) == int(nth):
        os.kill(os.getpid(), int(number))
        time.sleep(3)  # Several hosts notice SIGTERM only once a second, by when tiny training could be over.
    return original(*arguments, **options)

setattr(module, name, fatal)
from jaxcil.cli import main
main()
"""


def stop(command, function, nth, number=signal.SIGKILL):
    result = python("-c", KILLER, *function.rsplit(".", 1), nth, int(number), *command)
    assert result.returncode == (-number if number == signal.SIGKILL else 1), result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr


def set_flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")]
