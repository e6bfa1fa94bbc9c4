"""Plots of results."""

import io
import itertools

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxcil.experiments.results import Results

_MAX_ANNOTATED_TASKS = 12


def accuracy_png(results: Results) -> bytes:
    """Accuracy against the classes seen, beside the task matrix; both are means over the seeds."""
    figure = Figure(figsize=(11, 4.4), dpi=130, layout="constrained")
    curve, grid = figure.subplots(1, 2, width_ratios=(6, 5))
    runs = results.runs
    seeds = f"seed {runs[0].seed}" if len(runs) == 1 else f"mean of {len(runs)} seeds"
    title = f"{results.method}: last {results.last:.2f} %, average {results.average:.2f} % ({seeds})"
    figure.suptitle(title, parse_math=False)

    classes = list(itertools.accumulate(map(len, runs[0].tasks)))
    for label, values, style in (
        ("Top-1", [r.accuracy for r in runs], "o-"),
        ("Top-5", [r.top5 for r in runs], ".--"),
    ):
        (line,) = curve.plot(classes, np.mean(values, axis=0), style, label=label)
        curve.fill_between(classes, np.min(values, 0), np.max(values, 0), color=line.get_color(), alpha=0.15, lw=0)
    curve.set(xlabel="Classes learned", ylabel="Accuracy on the classes learned (%)")
    curve.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    curve.grid(alpha=0.3)
    curve.legend()

    count = len(classes)
    matrix = np.full((count, count), np.nan)
    for after in range(count):
        matrix[after, : after + 1] = np.mean([run.matrix[after] for run in runs], axis=0)
    low = min(np.nanmin(matrix), 90)  # A narrower scale would make a drama of a point or two.
    image = grid.imshow(matrix, vmin=low, vmax=100, extent=(0.5, count + 0.5, count + 0.5, 0.5))
    grid.set(xlabel="Tested on task", ylabel="After task")
    for axis in (grid.xaxis, grid.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.colorbar(image, label="Accuracy (%)")
    if count <= _MAX_ANNOTATED_TASKS:
        for after, task in np.argwhere(np.isfinite(matrix)).tolist():
            value = matrix[after, task]
            colour = "black" if value > (low + 100) / 2 else "white"
            grid.text(task + 1, after + 1, f"{value:.0f}", ha="center", va="center", size=8, color=colour)

    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()
