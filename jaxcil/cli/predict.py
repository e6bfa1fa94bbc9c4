"""`jaxcil predict`."""

import json
from typing import Annotated

import typer
from typer import Argument, Option

from jaxcil.cli import terminal
from jaxcil.cli.options import AsJson, Model, Weights, open_model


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

    for prediction in open_model(path, weights).stream(images, top or (5 if as_json else 1), on_unreadable=report):
        if as_json:
            line = json.dumps(prediction._asdict() | {"top": [candidate._asdict() for candidate in prediction.top]})
        else:
            fields = [text for label, confidence in prediction.top for text in (label, f"{100 * confidence:.1f} %")]
            line = "\t".join(map(terminal.one_line, [prediction.path, *fields]))
        print(line, flush=True)
    if failed:
        raise typer.Exit(1)
