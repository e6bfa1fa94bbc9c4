"""`jaxcil bench`."""

import itertools
import json
import os
from typing import Annotated

import typer
from typer import Option

from jaxcil.cli import terminal
from jaxcil.errors import UsageError

app = typer.Typer(no_args_is_help=True, help="Measure throughput on this machine.")

_MAX_SIMULATED_DEVICES = 64


@app.command()
def rls(
    widths: Annotated[str, Option(metavar="A,B", help="Feature widths.")] = "4096,16384",
    blocks: Annotated[str, Option(metavar="A,B", help="Rows per step.")] = "256,512,1024",
    devices: Annotated[
        str | None, Option(metavar="A,B", help="Device counts; simulated on a CPU.", show_default="all")
    ] = None,
    rows: Annotated[int, Option(min=1, metavar="N", help="Rows per update.")] = 1024,
    repeats: Annotated[int, Option(min=1, metavar="N", help="Updates to take the median of.")] = 3,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Rows per second, GFLOP/s and peak memory of the ridge head's update."""
    sizes = _counts(widths, "--widths"), _counts(blocks, "--blocks")
    counts = _counts(devices, "--devices") if devices else []
    if counts:
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(min(max(counts), _MAX_SIMULATED_DEVICES)))

    from jaxcil.bench.rls import measure
    from jaxcil.devices import describe

    device = describe()
    cases = list(itertools.product(*sizes, counts or [device["count"]]))
    timings = []
    with terminal.progress("Measuring", len(cases)) as advance:
        for width, block, count in cases:
            timings.append(measure(width, block, count, rows, repeats))
            advance(1)
    if as_json:
        print(json.dumps({"device": device, "timings": [timing._asdict() for timing in timings]}))
    else:
        headings = ["Width", "Block", "Devices", "Rows", "Rows/s", "GFLOP/s", "Peak MiB"]
        cells = [[f"{value:.0f}" for value in timing] for timing in timings]
        terminal.out.print(terminal.table(headings, cells, f"Float32 on {device['kind']}"))


def _counts(text: str, option: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise UsageError(f"{option} takes positive whole numbers with commas between them, not {text!r}.")
    return [int(part) for part in parts]
