"""All terminal output: results on standard output, and everything else on standard error."""

import contextlib
import datetime
import logging
import re
import statistics
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import rich.progress
from rich import box
from rich.console import Console
from rich.table import Column, Table

from jaxcil.errors import UnreadableError, counted, some
from jaxcil.progress import Advance

if TYPE_CHECKING:
    from jaxcil.experiments.results import Results, Run
    from jaxcil.model.outcomes import Change

# Markup is off because paths and class names pass through here.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(stderr=True, markup=False, highlight=False, emoji=False)

_LOG_SECONDS = 30
_HEADINGS = {
    "top5": "Top-5",
    "base_classes": "Base classes",
    "new_classes": "New classes",
    "harmonic_mean": "Harmonic mean",
    "forgetting": "Forgetting",
}


def say(message: str, style: str | None = None) -> None:
    err.print(_printable(message), style=style, soft_wrap=True)


def complain(error: Exception, alternative: str = "") -> None:
    if isinstance(error, UnreadableError):
        say(str(error))
        count = counted(len(error.args), "image")
        say(f"Error: {count} cannot be used. Replace or remove what is named above{alternative}.", "red")
    elif isinstance(error, OSError) and error.filename:
        say(f"Error: {error.filename}: {error.strerror}.", "red")
    else:
        say(f"Error: {error}", "red")


def show_notices() -> None:
    class Notices(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else None)

    logger = logging.getLogger("jaxcil")
    logger.handlers, logger.propagate = [Notices()], False
    logger.setLevel(logging.INFO)


def progress(description: str, total: int, done: int = 0) -> contextlib.AbstractContextManager[Advance]:
    """Show a bar with the time left, or an occasional line when the output is a log."""
    return (_bar if err.is_terminal else _lines)(_printable(description), total, done)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], title: str | None = None, names: int = 0) -> Table:
    """Lay out a table. The first `names` columns hold text, and the others numbers."""
    columns = (
        Column(text, justify="left" if at < names else "right", overflow="fold") for at, text in enumerate(headings)
    )
    result = Table(*columns, title=title, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        result.add_row(*map(one_line, row))
    return result


def one_line(text: str) -> str:
    return _printable(text).replace("\n", "\\n")


def show_change(change: "Change", classes: Mapping[str, int]) -> None:
    parts = {
        "Learned {}.": change.learned and counted(change.learned, "image"),
        "Relabelled {}.": change.relabelled and counted(change.relabelled, "image"),
        "Already knew {}.": change.known and counted(change.known, "image"),
        "Forgot {}.": change.forgotten and counted(change.forgotten, "image"),
        "{} of them came from earlier calls of learn than the rest.": change.earlier,
        "New classes: {}.": some(change.new_classes),
        "Removed classes: {}.": some(change.removed_classes),
        "Stored the names.": change.renamed,
    }
    print(*(sentence.format(one_line(str(value))) for sentence, value in parts.items() if value))
    print(f"The model has {counted(sum(classes.values()), 'image')} in {counted(len(classes), 'class')}.")


def show_task(run: "Run") -> None:
    columns = {"accuracy": "Accuracy"} | {name: heading.split()[0] for name, heading in _HEADINGS.items()}
    rows = []
    for task in range(len(run.accuracy)):
        figures = [_figure([getattr(run, name)[task]]) for name in columns]
        rows.append([f"{task + 1}/{len(run.tasks)}", str(sum(map(len, run.tasks[: task + 1]))), *figures])
    title = f"Seed {run.seed}, after {_clock(run.seconds)}"
    err.print(table(["Task", "Classes", *columns.values()], rows[-10:], title))


def show_results(results: "Results", folder: object) -> None:
    labels = {"base": "Accuracy after the first task", "average": "Average accuracy", "last": "Last accuracy"}
    labels |= {name: f"  {heading}" for name, heading in _HEADINGS.items()}
    rows = [[label, _figure([run.headline[name] for run in results.runs])] for name, label in labels.items()]
    rows.append(["Time", _clock(sum(run.seconds for run in results.runs))])
    seeds = f"seed {results.runs[0].seed}" if len(results.runs) == 1 else f"{len(results.runs)} seeds"
    headings = [results.method, seeds]
    if results.published:
        headings.append("Published")
        for row, name in zip(rows, [*labels, "time"], strict=True):
            row.append(_figure([getattr(results.published, name, None)]))
    out.print(table(headings, rows, names=1))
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


def _figure(values: Sequence[float | None]) -> str:
    """A mean, with its standard deviation if there are several values."""
    known = [value for value in values if value is not None]
    if not known:
        return "-"
    return f"{statistics.fmean(known):.2f}" + (f" +- {statistics.stdev(known):.2f}" if len(known) > 1 else "")


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


def _printable(text: str) -> str:
    """A file's name may hold control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)
