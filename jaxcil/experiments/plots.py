"""Plots of results."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxcil.experiments.lettering import lettering
from jaxcil.experiments.results import Results
from jaxcil.model.outcomes import Evaluation

_MAX_ANNOTATED_TASKS = 12
_MAX_CONFUSED_CLASSES = 40
_CURVES = {
    "accuracy": ("All classes", "o-"),
    "base_classes": ("First task's classes", ".--"),
    "new_classes": ("Later classes", ".--"),
    "top5": ("All classes, top-5", ".:"),
}


def accuracy_png(results: Results) -> bytes:
    """Plot accuracy against the classes seen, beside the task matrix; both are means over the seeds."""
    figure = Figure(figsize=(11, 4.4), dpi=130, layout="constrained")
    curve, grid = figure.subplots(1, 2, width_ratios=(6, 5))
    runs = results.runs
    seeds = f"seed {runs[0].seed}" if len(runs) == 1 else f"mean of {len(runs)} seeds"
    figures = [f"{name} {value:.2f} %" for name in ("last", "average") if (value := results.headline[name]) is not None]
    (method,), style, _ = lettering([results.method])
    figure.suptitle(f"{method}: {', '.join(figures)} ({seeds})", **style)

    classes = np.cumsum([len(task) for task in runs[0].tasks])
    measured = [after for after, row in enumerate(runs[0].matrix) if row]
    for name, (label, marks) in _CURVES.items():
        values = np.array([getattr(run, name) for run in runs], float)[:, measured]  # None becomes NaN.
        (line,) = curve.plot(classes[measured], values.mean(axis=0), marks, label=label)
        curve.fill_between(classes[measured], values.min(0), values.max(0), color=line.get_color(), alpha=0.15, lw=0)
    _label_curves(curve)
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

    return _png(figure)


def curves_png(runs: Sequence[tuple[str, Results]]) -> bytes:
    """Plot the mean accuracy of several labelled runs on one split."""
    figure = Figure(figsize=(11, max(4, 0.25 * len(runs))), dpi=110, layout="constrained")
    axes, lines = figure.subplots(), []
    for at, (_, results) in enumerate(runs):
        classes = np.cumsum([len(task) for task in results.runs[0].tasks])
        values = np.array([run.accuracy for run in results.runs], float).mean(axis=0)
        known = np.isfinite(values)
        lines += axes.plot(classes[known], values[known], marker="os^v"[at // 10 % 4], markersize=4)
    _label_curves(axes)
    legend(figure, lines, [label for label, _ in runs])
    return _png(figure)


def legend(figure: Figure, artists: Sequence[Artist], names: Sequence[str]) -> None:
    """Put a legend beside the axes. Matplotlib would drop a label that starts with `_`, so they are set afterwards."""
    labels, style, _ = lettering(names)
    box = figure.legend(artists, ["."] * len(labels), loc="outside right upper", fontsize=8)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **style)


def confusion_png(evaluation: Evaluation) -> bytes:
    """Plot the confusion matrix. With too many classes to read, it shows those in the commonest confusions."""
    confused = [name for confusion in evaluation.confusions for name in confusion[:2]]
    everyone = list(dict.fromkeys([*confused, *evaluation.counts]))
    names = sorted(everyone[:_MAX_CONFUSED_CLASSES])
    cells = {(actual, predicted): images for actual, predicted, images in evaluation.confusions}
    cells |= {
        (name, name): round(count * evaluation.per_class[name] / 100) for name, count in evaluation.counts.items()
    }
    counts = np.array([[cells.get((actual, predicted), 0) for predicted in names] for actual in names])
    shares = 100 * counts / np.array([[evaluation.counts.get(name, 1)] for name in names])

    side = 5 + 0.15 * len(names)
    figure = Figure(figsize=(side + 1, side), dpi=110, layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=100), label="Share of the class (%)", shrink=0.6)
    labels, style, key = lettering(names)
    axes.set_xticks(range(len(names)), labels, rotation=90, size=8, **style)
    axes.set_yticks(range(len(names)), labels, size=8, **style)
    shown = "" if len(names) == len(everyone) else f"\nThe {len(names)} most confused of {len(everyone)} classes"
    axes.set(xlabel="Predicted", ylabel="Actual", title=f"Accuracy {evaluation.accuracy:.2f} %{shown}")
    for row, column in np.argwhere(counts).tolist():
        colour = "white" if shares[row, column] > 50 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", size=7, color=colour)
    return _png(figure, key)


def _label_curves(axes: Axes) -> None:
    axes.set(xlabel="Classes learned", ylabel="Accuracy (%)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.grid(alpha=0.3)


def _png(figure: Figure, key: str = "") -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", metadata={"Description": key} if key else None)
    return png.getvalue()
