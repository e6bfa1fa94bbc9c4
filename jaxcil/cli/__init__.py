"""The command line. Commands import the library when they run, so that `--help` is instant."""

import atexit
import contextlib
import gc
import io
import os
import signal
import sys
import warnings
from typing import Annotated

import typer

import jaxcil
from jaxcil.cli import bench, demo, evaluate, forget, info, learn, predict, report, run, terminal
from jaxcil.errors import JaxcilError, UsageError
from jaxcil.locations import cache_folder

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command()(learn.learn)
app.command()(predict.predict)
app.command("eval")(evaluate.evaluate)
app.command()(info.info)
app.command()(forget.forget)
app.command()(run.run)
app.command()(report.report)
app.add_typer(bench.app, name="bench")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(jaxcil.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Teach a pretrained vision model new classes, without its old images and without forgetting."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:  # Let later commands reuse compiled code.
        with contextlib.suppress(OSError):  # Prediction must work on a read-only disk.
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache_folder() / "compiled")
            os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(10**9)
            os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.02"


def main() -> None:
    # Imports make many lasting objects, which the collector would search again and again, and on the way out.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    terminal.show_notices()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A class's name may not fit the terminal's encoding.
    warnings.filterwarnings("ignore", module="PIL")  # About odd metadata. What matters is reported by name.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")  # It compiles instead.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would point out that PyTorch is missing.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop as tidily as for Ctrl+C.
    try:
        app(prog_name="jaxcil")
    except (JaxcilError, OSError) as error:
        terminal.complain(error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
