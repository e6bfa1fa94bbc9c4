"""`jaxcil forget`."""

from typing import Annotated

from typer import Argument, Option

from jaxcil.cli.options import Model, Weights, editing
from jaxcil.errors import UsageError


def forget(
    path: Model,
    source: Annotated[
        str | None, Argument(metavar="[SOURCE]", help="The images: a source, a folder or one file.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        Option("--class", metavar="NAME", help="Retire a class whose images are gone. May be repeated."),
    ] = None,
    weights: Weights = None,
) -> None:
    """Remove images from a model exactly, as if it had never learned them."""
    if bool(source) == bool(classes):
        raise UsageError("Give either the images to forget or --class NAME.")
    with editing(path, weights) as model:
        if source:
            model.forget(source)
        else:
            model.retire(*classes or [])
