"""`jaxcil bench`."""

import itertools
import json
import os
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import typer
from typer import Option

from jaxcil.cli import terminal
from jaxcil.cli.options import AsJson
from jaxcil.errors import UsageError

app = typer.Typer(no_args_is_help=True, help="Measure throughput on this machine.")

Repeats = Annotated[int, Option(min=1, metavar="N", help="Timings to take the median of.")]
ImageSize = Annotated[int, Option(min=16, max=2048, metavar="N", help="Side of the input.")]
Dtype = Annotated[Literal["auto", "float32", "bfloat16"], Option(help="Precision of the products.")]
Fused = Annotated[bool, Option("--fused", help="Take cuDNN's attention where there is one.")]

_MAX_SIMULATED_DEVICES = 64


@app.command()
def rls(
    widths: Annotated[str, Option(metavar="A,B", help="Feature widths.")] = "4096,16384",
    blocks: Annotated[str, Option(metavar="A,B", help="Rows per step.")] = "250,500,1000",
    devices: Annotated[
        str | None, Option(metavar="A,B", help="Device counts; simulated on a CPU.", show_default="all")
    ] = None,
    rows: Annotated[int, Option(min=1, metavar="N", help="Rows per update.")] = 1000,
    repeats: Repeats = 3,
    as_json: AsJson = False,
) -> None:
    """Measure rows per second, GFLOP/s and peak memory of the ridge head's update."""
    sizes = _counts(widths, "--widths"), _counts(blocks, "--blocks")
    counts = _counts(devices, "--devices") if devices else []
    if counts:
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(min(max(counts), _MAX_SIMULATED_DEVICES)))

    import jax

    from jaxcil.bench.rls import measure

    cases = itertools.product(*sizes, counts or [jax.device_count()], [rows], [repeats])
    _report(measure, list(cases), ["Width", "Block", "Devices", "Rows", "Rows/s", "GFLOP/s", "Peak MiB"], as_json)


@app.command()
def encoder(
    batches: Annotated[str | None, Option(metavar="A,B", help="Images at once.", show_default="as in a run")] = None,
    image_size: ImageSize = 224,
    dtype: Dtype = "auto",
    fused: Fused = False,
    repeats: Repeats = 5,
    as_json: AsJson = False,
) -> None:
    """Measure images per second of a ViT-B/16, and how near that is to the machine's matrix-multiply rate."""
    sizes = _counts(batches, "--batches") if batches else []

    from jaxcil.bench.vit import Model, measure_encoder

    model = Model(image_size, dtype, fused)
    cases = [(model, size, repeats) for size in sizes or [model.batch_size]]
    _report(measure_encoder, cases, ["Batch", "Images/s", "GFLOP/s", "% of ceiling", "Peak MiB"], as_json)


@app.command()
def pkt(
    batches: Annotated[str, Option(metavar="A,B", help="Images per step.")] = "16,128",
    image_size: ImageSize = 224,
    dtype: Dtype = "auto",
    fused: Fused = False,
    repeats: Repeats = 3,
    as_json: AsJson = False,
) -> None:
    """Measure images per second and peak memory of PriViLege's training step."""
    sizes = _counts(batches, "--batches")

    from jaxcil.bench.vit import Model, measure_pkt

    cases = list(itertools.product([Model(image_size, dtype, fused)], sizes, [repeats]))
    _report(measure_pkt, cases, ["Batch", "At once", "Devices", "Images/s", "Peak MiB"], as_json)


def _report(measure: Callable[..., Any], cases: Sequence[tuple[Any, ...]], headings: list[str], as_json: bool) -> None:
    from jaxcil.devices import describe

    timings = []
    with terminal.progress("Measuring", len(cases)) as advance:
        for case in cases:
            timings.append(measure(*case))
            advance(1)
    if as_json:
        print(json.dumps({"device": describe(), "timings": [timing._asdict() for timing in timings]}))
    else:
        cells = [[f"{value:.1f}" if isinstance(value, float) else str(value) for value in row] for row in timings]
        terminal.out.print(terminal.table(headings, cells, f"On {describe()['kind']}"))


def _counts(text: str, option: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise UsageError(f"{option} takes positive whole numbers with commas between them, not {text!r}.")
    return [int(part) for part in parts]
