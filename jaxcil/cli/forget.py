"""`jaxcil forget`."""

from typing import Annotated

from typer import Argument, Option

from jaxcil.cli.options import Model, SkipUnreadable, Weights, editing, unreadable_policy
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
    skip_unreadable: SkipUnreadable = False,
    weights: Weights = None,
) -> None:
    """Erase images from a model and from the feature cache, whichever call learned them."""
    if bool(source) == bool(classes):
        raise UsageError("Give either the images to forget or --class NAME.")
    with unreadable_policy(skip_unreadable) as on_unreadable, editing(path, weights) as model:
        if source:
            model.forget(source, on_unreadable=on_unreadable)
        else:
            model.retire(*classes or [])
