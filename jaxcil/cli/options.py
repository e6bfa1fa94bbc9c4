"""Arguments and behaviour that several commands share."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from jaxcil.cli import terminal
from jaxcil.errors import UnreadableError, UsageError, some

if TYPE_CHECKING:
    from jaxcil.model.classifier import Classifier

SOURCES = "Class folders, a label table, a zip or tar file, Parquet files or tfds:NAME."

Model = Annotated[str, Argument(metavar="MODEL", help="The model's folder.")]
Source = Annotated[str, Argument(metavar="SOURCE", help=SOURCES)]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Method = Annotated[
    str | None, Option(metavar="NAME", help="analytic, vila, privilege or a baseline.", show_default="analytic")
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated.")
]
Weights = Annotated[
    list[str] | None,
    Option("--weights", metavar="NAME=PATH", help="Where weights that have moved are now. May be repeated."),
]
SkipUnreadable = Annotated[bool, Option("--skip-unreadable", help="Name unreadable images and go on without them.")]


@contextlib.contextmanager
def unreadable_policy(skip: bool) -> Iterator[Callable[[str], None] | None]:
    """Give the `on_unreadable` for a command that has `--skip-unreadable`."""
    try:
        yield (lambda fault: terminal.say(f"Skipped: {fault}", "yellow")) if skip else None
    except UnreadableError as error:
        terminal.complain(error, ", or pass --skip-unreadable")
        raise typer.Exit(1) from None


def open_model(path: str | Path, weights: list[str] | None) -> Classifier:
    from jaxcil.model.classifier import Classifier
    from jaxcil.store.model import read_manifest

    moved = dict(_move(pair, read_manifest(path).checkpoints) for pair in weights or [])
    return Classifier.load(path, checkpoints=moved)


@contextlib.contextmanager
def editing(
    path: str, weights: list[str] | None, create: Callable[[], Classifier] | None = None
) -> Iterator[Classifier]:
    """Load, change and save a model, while other writers wait their turn."""
    from jaxcil.store import index, snapshots
    from jaxcil.store.files import local_path
    from jaxcil.store.model import read_manifest

    folder = local_path(path).resolve()
    if create is None:
        read_manifest(path)  # Locking would make a folder out of a misspelt name.
    elif weights and not snapshots.latest(folder):
        raise UsageError("--weights is for a model whose weights have moved. Give a new one --set encoders=PATH.")
    index.require_room(folder)
    with snapshots.locked(folder):
        model = create() if create and not snapshots.latest(folder) else open_model(folder, weights)
        model.progress = terminal.progress
        yield model
        if model.change.happened or weights:  # The model keeps their new place.
            model.save(folder)
    terminal.show_change(model.change, model.classes)


def _move(pair: str, names: Collection[str]) -> tuple[str, str]:
    """Split NAME=PATH, in which either side may hold an equals sign."""
    for name in sorted(names, reverse=True):
        if pair.startswith(f"{name}="):
            return name, pair.removeprefix(f"{name}=")
    raise UsageError(f"--weights takes NAME=PATH, not {pair!r}. This model's names are: {some(list(names))}.")
