"""Plots of results."""

import io

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxcil.experiments.results import Results

_MAX_ANNOTATED_TASKS = 12
_CURVES = {
    "accuracy": ("All classes", "o-"),
    "base_classes": ("First task's classes", ".--"),
    "new_classes": ("Later classes", ".--"),
    "top5": ("All classes, top-5", ".:"),
}


def accuracy_png(results: Results) -> bytes:
    """Accuracy against the classes seen, beside the task matrix; both are means over the seeds."""
    figure = Figure(figsize=(11, 4.4), dpi=130, layout="constrained")
    curve, grid = figure.subplots(1, 2, width_ratios=(6, 5))
    runs = results.runs
    seeds = f"seed {runs[0].seed}" if len(runs) == 1 else f"mean of {len(runs)} seeds"
    figures = [f"{name} {value:.2f} %" for name in ("last", "average") if (value := results.headline[name]) is not None]
    title = f"{results.method}: {', '.join(figures)} ({seeds})"
    figure.suptitle(title, parse_math=False)

    classes = np.cumsum([len(task) for task in runs[0].tasks])
    measured = [after for after, row in enumerate(runs[0].matrix) if row]
    for name, (label, style) in _CURVES.items():
        values = np.array([getattr(run, name) for run in runs], float)[:, measured]  # None becomes NaN.
        (line,) = curve.plot(classes[measured], values.mean(axis=0), style, label=label)
        curve.fill_between(classes[measured], values.min(0), values.max(0), color=line.get_color(), alpha=0.15, lw=0)
    curve.set(xlabel="Classes learned", ylabel="Accuracy (%)")
    curve.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    curve.grid(alpha=0.3)
    curve.legend()

    count = len(classes)
    matrix = np.full((count, count), np.nan)
    for after in measured:
        matrix[after, : after + 1] = np.array([run.matrix[after] for run in runs]).mean(axis=0)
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
