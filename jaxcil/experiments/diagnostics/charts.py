"""A figure for each diagnostic. A notebook shows it, and `savefig` writes it."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxcil.encoders.views import Pixels
from jaxcil.experiments.diagnostics import geometry
from jaxcil.experiments.lettering import lettering
from jaxcil.experiments.plots import legend

_MAX_BARS = 20
_MAX_NAMED_CLASSES = 20


def curves(series: Mapping[str, Sequence[float]], xlabel: str, ylabel: str) -> Figure:
    """Draw a line for each series: residuals and distances by task, or gradient norms by step."""
    figure, axes = _figure(xlabel, ylabel)
    lines = [axes.plot(np.arange(len(values)) + 1, values, marker=".")[0] for values in series.values()]
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    legend(figure, lines, list(series))
    return figure


def bars(values: Mapping[str, float], xlabel: str) -> Figure:
    """Draw per-class gains, Fisher information or counts of corrections. Of many, it shows both ends."""
    ranked, half = sorted(values.items(), key=lambda item: item[1]), _MAX_BARS // 2
    shown = ranked if len(ranked) <= _MAX_BARS else ranked[:half] + ranked[-half:]
    figure, axes = _figure(
        xlabel, "" if shown is ranked else f"Both ends of {len(ranked)}", height=1.5 + 0.22 * len(shown)
    )
    axes.barh(
        range(len(shown)), [value for _, value in shown], color=["C3" if value < 0 else "C0" for _, value in shown]
    )
    labels, style, _ = lettering([name for name, _ in shown])
    axes.set_yticks(range(len(shown)), labels, **style)
    return figure


def similarities(features: geometry.Features, labels: geometry.Labels) -> Figure:
    shares = geometry.similarity_shares(features, labels)
    figure, axes = _figure("Cosine", "Share of pairs")
    areas = [axes.stairs(row, geometry.BINS, fill=True, alpha=0.5) for row in shares]
    axes.set(
        title=f"Overlap {shares.min(axis=0).sum():.3f}", xlim=(geometry.BINS[shares.any(axis=0).argmax()] - 0.02, 1)
    )
    legend(figure, areas, ["Same class", "Different classes"])
    return figure


def embedding(points: np.ndarray, labels: geometry.Labels) -> Figure:
    """Draw t-SNE's points. Colours repeat past twenty classes, so those get no legend."""
    names, classes = np.unique(labels, return_inverse=True)
    figure, axes = _figure("", "", height=5)
    palette = colormaps["tab10" if len(names) <= 10 else "tab20"]
    dots = [axes.plot(*points[classes == at].T, ".", color=palette(at % 20))[0] for at in range(len(names))]
    axes.set(xticks=[], yticks=[])
    if len(names) <= _MAX_NAMED_CLASSES:
        legend(figure, dots, list(map(str, names)))
    return figure


def attention(pixels: Pixels, weights: np.ndarray) -> Figure:
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    plain, lit = figure.subplots(1, 2, subplot_kw={"xticks": [], "yticks": []})
    extent = plain.imshow(pixels).get_extent()
    lit.imshow(pixels)
    lit.imshow(weights, cmap="inferno", alpha=0.6, extent=extent, interpolation="bilinear")
    return figure


def _figure(xlabel: str, ylabel: str, height: float = 3.8) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(8, height), layout="constrained")
    return figure, figure.add_subplot(xlabel=xlabel, ylabel=ylabel)
