"""`jaxcil report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from jaxcil.cli import terminal
from jaxcil.errors import UsageError, some

if TYPE_CHECKING:
    from jaxcil.experiments.report import Table


def report(
    places: Annotated[list[str], Argument(metavar="DIR...", help="The folders of runs or sweeps.")],
    out: Annotated[Path | None, Option(metavar="FILE", dir_okay=False, help="A .md, .csv, .tex or .html file.")] = None,
) -> None:
    """Compare runs, with the published figure where the setting is the published one."""
    from jaxcil.experiments.report import read, tables

    found = read(places)
    if unfinished := [label for label, results in found.items() if not results.finished]:
        terminal.say(f"Unfinished seeds are left out of: {some(unfinished)}.", "yellow")
    if out is None:
        show(tables(found))
        return

    from jaxcil.experiments.formats import BY_SUFFIX
    from jaxcil.store.files import write_atomically

    if out.suffix.lower() not in BY_SUFFIX or not out.parent.is_dir():
        raise UsageError(f"--out takes a .md, .csv, .tex or .html file in a folder that exists, not {out}.")
    write_atomically(out, BY_SUFFIX[out.suffix.lower()](tables(found)).encode(errors="backslashreplace"))


def show(tables: Sequence["Table"]) -> None:
    """Print tables. Their columns come in three groups, so that each fits a terminal."""
    from jaxcil.experiments.report import COSTS

    for table in tables:
        headings, rows = table.cells()
        headline = [name for name in headings if name.lower().endswith(("seeds", "last", "average"))]
        details = [name for name in headings[1:] if name not in (*headline, *COSTS)]
        print(terminal.one_line(table.title))
        for group in (headline, details, COSTS):
            first, *others = ([row[0], *(row[headings.index(name)] for name in group)] for row in [headings, *rows])
            terminal.out.print(terminal.table(first, others, names=1))
