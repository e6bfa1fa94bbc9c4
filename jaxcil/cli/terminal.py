"""All terminal output: results on standard output, and everything else on standard error."""

import contextlib
import datetime
import logging
import re
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import rich.progress
from rich import box
from rich.console import Console
from rich.table import Column, Table

from jaxcil.progress import Advance

if TYPE_CHECKING:
    from jaxcil.experiments.results import Results, Run

# Markup is off because paths and class names pass through here.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(stderr=True, markup=False, highlight=False, emoji=False)

_LOG_SECONDS = 30


def say(message: str, style: str | None = None) -> None:
    err.print(_printable(message), style=style, soft_wrap=True)


def complain(error: Exception) -> None:
    system = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}."
    say(f"Error: {system or error}", "red")


def show_notices() -> None:
    class Notices(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else None)

    logger = logging.getLogger("jaxcil")
    logger.handlers, logger.propagate = [Notices()], False
    logger.setLevel(logging.INFO)


def progress(description: str, total: int, done: int = 0) -> contextlib.AbstractContextManager[Advance]:
    """A bar with the time left, or an occasional line when the output is a log."""
    return (_bar if err.is_terminal else _lines)(_printable(description), total, done)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], title: str | None = None) -> Table:
    result = Table(*(Column(heading, justify="right") for heading in headings), title=title, box=box.SIMPLE_HEAD)
    for row in rows:
        result.add_row(*row)
    return result


def show_task(run: "Run") -> None:
    from jaxcil.experiments.metrics import forgetting

    rows = [
        [
            f"{index + 1}/{len(run.tasks)}",
            str(sum(map(len, run.tasks[: index + 1]))),
            *(f"{value:.2f}" for value in (accuracy, run.top5[index], run.matrix[index][-1])),
            f"{forgetting(run.matrix[: index + 1]):.2f}",
        ]
        for index, accuracy in enumerate(run.accuracy)
    ]
    headings = ["Task", "Classes", "Accuracy", "Top-5", "New classes", "Forgetting"]
    err.print(table(headings, rows[-10:], f"Seed {run.seed}, after {_clock(run.seconds)}"))


def show_results(results: "Results", folder: Path | None) -> None:
    figures = [[r.accuracy[-1], statistics.fmean(r.accuracy), r.top5[-1], r.forgetting] for r in results.runs]
    rows = [
        [str(run.seed), *(f"{value:.2f}" for value in values), _clock(run.seconds)]
        for run, values in zip(results.runs, figures, strict=True)
    ]
    if len(rows) > 1:
        columns = zip(*figures, strict=True)
        rows.append(["mean", *(f"{statistics.fmean(c):.2f} +- {statistics.stdev(c):.2f}" for c in columns), ""])
    out.print(table(["Seed", "Last", "Average", "Top-5", "Forgetting", "Time"], rows))
    if folder:
        say(f"The results, the plot and the model are in {folder}.")


@contextlib.contextmanager
def _bar(description: str, total: int, done: int) -> Iterator[Advance]:
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(),
    )
    with rich.progress.Progress(*columns, console=err, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(description, total=total, completed=done)
        yield lambda count: bar.advance(task, count)


@contextlib.contextmanager
def _lines(description: str, total: int, done: int) -> Iterator[Advance]:
    started = printed = time.monotonic()
    reached = done

    def advance(count: int) -> None:
        nonlocal printed, reached
        reached += count
        if (now := time.monotonic()) - printed >= _LOG_SECONDS and reached < total:
            left = (now - started) * (total - reached) / (reached - done)
            say(f"{description}  {reached}/{total}, {_clock(left)} left")
            printed = now

    say(f"{description}  {done}/{total}")
    yield advance


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


def _printable(text: str) -> str:
    """A file's name may hold control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)
