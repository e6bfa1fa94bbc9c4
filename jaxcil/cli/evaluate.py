"""`jaxcil eval`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from jaxcil.cli import terminal
from jaxcil.cli.options import AsJson, Model, SkipUnreadable, Source, Weights, open_model, unreadable_policy
from jaxcil.errors import UsageError, some

if TYPE_CHECKING:
    from jaxcil.model.outcomes import Evaluation

_LISTED_CONFUSIONS = 10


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

    model = open_model(path, weights)
    model.progress = terminal.progress
    with unreadable_policy(skip_unreadable) as on_unreadable:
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
        _show(result)
    if plot:
        from jaxcil.experiments.plots import confusion_png
        from jaxcil.store.files import write_atomically

        write_atomically(plot, confusion_png(result))


def _show(result: "Evaluation") -> None:
    classes = [[name, str(result.counts[name]), f"{accuracy:.1f}"] for name, accuracy in result.per_class.items()]
    terminal.out.print(terminal.table(["Class", "Images", "Accuracy"], classes, names=1))
    if confusions := [list(map(str, confusion)) for confusion in result.confusions[:_LISTED_CONFUSIONS]]:
        terminal.out.print(terminal.table(["Class", "Taken for", "Images"], confusions, names=2))
    print(
        f"Accuracy {result.accuracy:.2f} % on {result.images} images; calibration error {result.calibration_error:.1f}."
    )
