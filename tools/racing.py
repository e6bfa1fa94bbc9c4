"""Timing jaxcil and its peers in alternation, and the table of the results."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

Runner = Callable[[], Any]  # It may return before its device has finished.


class Row(NamedTuple):
    work: str
    ours: str
    theirs: str = ""
    ratio: str = ""

    def __str__(self) -> str:
        return f"| {' | '.join(self)} |"


HEADER = f"{Row('Work', 'jaxcil', 'Fastest PyTorch', 'Ratio')}\n|---|--:|--:|--:|"


def race(
    work: str, count: int, runners: Mapping[str, Runner], repeats: int, tolerance: float | None, calls: int = 1
) -> Row:
    """Rates of the first runner and of the fastest other. A call does `count` items, and the outputs must agree."""
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(repeats):
        outputs = []
        for name, run in runners.items():
            started = time.perf_counter()
            outputs.append(on_host([run() for _ in range(calls)][-1]).ravel())
            seconds[name].append(time.perf_counter() - started)
        for output in outputs[1:] if tolerance else ():
            shared = min(output.size, outputs[0].size)  # Batches may differ in size, but start alike.
            np.testing.assert_allclose(outputs[0][:shared], output[:shared], atol=tolerance * np.abs(output).max())
    return compared(work, seconds, lambda median: f"{float(f'{calls * count / median:.3g}'):,g}")


def compared(work: str, seconds: Mapping[str, list[float]], show: Callable[[float], str]) -> Row:
    """The ratio is to the fastest peer of each round."""
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    note(f"{work}: {', '.join(f'{name} {show(median)}' for name, median in medians.items())}")
    ours, *peers = seconds
    fastest, ratios = min(peers, key=medians.get), np.min([seconds[name] for name in peers], axis=0) / seconds[ours]
    spread = f" ({ratios.min():.2f} to {ratios.max():.2f})" if len(ratios) > 1 else ""
    return Row(work, show(medians[ours]), f"{show(medians[fastest])}, {fastest}", f"{np.median(ratios):.2f}{spread}")


def on_host(output: Any) -> np.ndarray:
    return np.asarray(output.detach().float().cpu() if hasattr(output, "detach") else output)


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
