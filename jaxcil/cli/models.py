"""The commands that work on one model: `learn`, `predict`, `eval`, `info` and `forget`."""

import contextlib
import json
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from jaxcil.cli import terminal
from jaxcil.cli.options import AsJson, Assignments, Method, Model, SkipUnreadable, Source, Weights
from jaxcil.errors import UnreadableError, UsageError, some
from jaxcil.store.files import local_path, write_atomically

if TYPE_CHECKING:
    from jaxcil.model.classifier import Classifier
    from jaxcil.model.outcomes import Evaluation

_LISTED_CONFUSIONS = 10


def learn(
    path: Model,
    source: Source,
    method: Method = None,
    assignments: Assignments = None,
    names: Annotated[
        Path | None, Option(metavar="FILE", exists=True, dir_okay=False, help="Lines of `class: readable name`.")
    ] = None,
    skip_unreadable: SkipUnreadable = False,
    weights: Weights = None,
) -> None:
    """Create a model from labelled images, or extend one. Images that it already knows are skipped."""
    from jaxcil import methods, yaml_text
    from jaxcil.data import given
    from jaxcil.model.classifier import Classifier
    from jaxcil.store import snapshots

    settings, readable = yaml_text.assignments(assignments or []), yaml_text.names(names) if names else None

    if "method" in settings:
        raise UsageError("The method is no setting. Choose it with --method.")

    def create() -> Classifier:
        return Classifier(method or methods.DEFAULT, **settings)

    if not snapshots.latest(local_path(path)):
        create()  # A wrong call should leave no folder behind.
    examples = given.labelled(source, None)
    with _unreadable_policy(skip_unreadable) as on_unreadable, _editing(path, weights, create) as model:
        _require_same(model, method, settings)
        model.learn(examples, names=readable, on_unreadable=on_unreadable)


def predict(
    path: Model,
    images: Annotated[list[str], Argument(metavar="PATH...", help="Image files, or folders of them.")],
    top: Annotated[
        int | None, Option(min=1, metavar="K", help="How many classes to list.", show_default="1, or 5 with --json")
    ] = None,
    as_json: AsJson = False,
    weights: Weights = None,
) -> None:
    """Classify images, one line each. Unreadable ones are reported, and make the exit status 1."""
    failed = False

    def report(fault: str) -> None:
        nonlocal failed
        failed = True
        terminal.say(f"Error: {fault}", "red")

    for prediction in _open_model(path, weights).stream(images, top or (5 if as_json else 1), on_unreadable=report):
        if as_json:
            line = json.dumps(prediction._asdict() | {"top": [candidate._asdict() for candidate in prediction.top]})
        else:
            fields = [text for label, confidence in prediction.top for text in (label, f"{100 * confidence:.1f} %")]
            line = "\t".join(map(terminal.one_line, [prediction.path, *fields]))
        print(line, flush=True)
    if failed:
        raise typer.Exit(1)


def evaluate(
    path: Model,
    source: Source,
    plot: Annotated[Path | None, Option(metavar="FILE.png", dir_okay=False, help="Write a confusion plot.")] = None,
    skip_unreadable: SkipUnreadable = False,
    as_json: AsJson = False,
    weights: Weights = None,
) -> None:
    """Measure a model on labelled images: accuracy by class, and the commonest confusions."""
    if plot and (plot.suffix.lower() != ".png" or not plot.parent.is_dir()):
        raise UsageError(f"--plot takes a .png file in a folder that exists, not {plot}.")

    model = _open_model(path, weights)
    model.progress = terminal.progress
    with _unreadable_policy(skip_unreadable) as on_unreadable:
        result = model.evaluate(source, on_unreadable=on_unreadable)
    if result.unknown:
        count, classes = sum(result.unknown.values()), some(list(result.unknown))
        terminal.say(f"Left out {count} images of classes that the model has not learned: {classes}.", "yellow")
    if result.learned:
        terminal.say(
            f"The model has learned {result.learned} of these {result.images} images, "
            "so its accuracy on new ones may be lower.",
            "yellow",
        )
    if as_json:
        print(json.dumps(result._asdict() | {"confusions": [confusion._asdict() for confusion in result.confusions]}))
    else:
        _show_evaluation(result)
    if plot:
        from jaxcil.experiments.plots import confusion_png

        write_atomically(plot, confusion_png(result))


def info(path: Model, as_json: AsJson = False) -> None:
    """Show a model's method, classes and weights. The JSON form holds every setting too."""
    from jaxcil.store.ledger import is_retired
    from jaxcil.store.model import read_manifest

    manifest = read_manifest(path)
    retired = sum(count for name, count in manifest.classes.items() if is_retired(name))
    manifest.classes = {name: count for name, count in manifest.classes.items() if not is_retired(name)}
    if as_json:
        print(json.dumps(manifest.model_dump() | {"retired_images": retired}))
        return
    classes = [
        [f"{name} ({manifest.names[name]})" if name in manifest.names else name, str(count)]
        for name, count in sorted(manifest.classes.items())
    ]
    terminal.out.print(terminal.table(["Class", "Images"], classes, names=1))
    facts = [
        f"{len(manifest.classes)} classes, {sum(manifest.classes.values())} images",
        *([f"Images of retired classes: {retired}"] if retired else []),
        f"Method: {manifest.method} (format {manifest.format})",
        *(f"Weights: {name} (SHA-256 {identity[:12]})" for name, identity in manifest.checkpoints.items()),
        *(f"{key.replace('_', ' ').capitalize()}: {value:.3g}" for key, value in manifest.summary.items()),
    ]
    print(*map(terminal.one_line, facts), sep="\n")


def forget(
    path: Model,
    source: Annotated[
        str | None, Argument(metavar="[SOURCE]", help="The images: a source, a folder or one file.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        Option("--class", metavar="NAME", help="Retire a class whose images are gone. May be repeated."),
    ] = None,
    skip_unreadable: SkipUnreadable = False,
    weights: Weights = None,
) -> None:
    """Erase images from a model and from the feature cache, whichever call learned them."""
    if bool(source) == bool(classes):
        raise UsageError("Give either the images to forget or --class NAME.")
    with _unreadable_policy(skip_unreadable) as on_unreadable, _editing(path, weights) as model:
        if source:
            model.forget(source, on_unreadable=on_unreadable)
        else:
            model.retire(*classes or [])


@contextlib.contextmanager
def _unreadable_policy(skip: bool) -> Iterator[Callable[[str], None] | None]:
    """Give the `on_unreadable` for a command that has `--skip-unreadable`."""
    try:
        yield (lambda fault: terminal.say(f"Skipped: {fault}", "yellow")) if skip else None
    except UnreadableError as error:
        terminal.complain(error, ", or pass --skip-unreadable")
        raise typer.Exit(1) from None


def _open_model(path: str | Path, weights: list[str] | None) -> Classifier:
    from jaxcil.model.classifier import Classifier
    from jaxcil.store.model import read_manifest

    moved = dict(_move(pair, read_manifest(path).checkpoints) for pair in weights or [])
    return Classifier.load(path, checkpoints=moved)


@contextlib.contextmanager
def _editing(
    path: str, weights: list[str] | None, create: Callable[[], Classifier] | None = None
) -> Iterator[Classifier]:
    """Load, change and save a model, while other writers wait their turn."""
    from jaxcil.store import index, snapshots
    from jaxcil.store.model import read_manifest

    folder = local_path(path).resolve()
    if create is None:
        read_manifest(path)  # Locking would make a folder out of a misspelt name.
    elif weights and not snapshots.latest(folder):
        raise UsageError("--weights is for a model whose weights have moved. Give a new one --set encoders=PATH.")
    index.require_room(folder)
    with snapshots.locked(folder):
        model = create() if create and not snapshots.latest(folder) else _open_model(folder, weights)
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


def _require_same(model: Classifier, method: str | None, settings: dict[str, Any]) -> None:
    """Repeating a model's own settings is fine, so that one command can both create and extend it."""
    current = {"seed": model.seed} | model.method.model_dump(mode="json")
    if method not in (None, model.method.name):
        differences = [f"its method is {model.method.name}"]
    else:
        other = type(model)(model.method.name, **current | settings)
        wanted = {"seed": other.seed} | other.method.model_dump(mode="json")
        differences = [f"its {key} is {value}" for key, value in current.items() if wanted[key] != value]
    if differences:
        raise UsageError(
            f"This model's settings are fixed: {'; '.join(differences)}. Leave them out, or start a new one."
        )


def _show_evaluation(result: Evaluation) -> None:
    classes = [[name, str(result.counts[name]), f"{accuracy:.1f}"] for name, accuracy in result.per_class.items()]
    terminal.out.print(terminal.table(["Class", "Images", "Accuracy"], classes, names=1))
    if confusions := [list(map(str, confusion)) for confusion in result.confusions[:_LISTED_CONFUSIONS]]:
        terminal.out.print(terminal.table(["Class", "Taken for", "Images"], confusions, names=2))
    print(
        f"Accuracy {result.accuracy:.2f} % on {result.images} images; calibration error {result.calibration_error:.1f}."
    )
