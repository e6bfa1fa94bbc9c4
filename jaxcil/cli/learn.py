"""`jaxcil learn`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from jaxcil.cli.options import Assignments, Method, Model, SkipUnreadable, Source, Weights, editing, unreadable_policy
from jaxcil.errors import UsageError

if TYPE_CHECKING:
    from jaxcil.model.classifier import Classifier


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
    from jaxcil.store.files import local_path

    settings, readable = yaml_text.assignments(assignments or []), yaml_text.names(names) if names else None

    if "method" in settings:
        raise UsageError("The method is no setting. Choose it with --method.")

    def create() -> Classifier:
        return Classifier(method or methods.DEFAULT, **settings)

    if not snapshots.latest(local_path(path)):
        create()  # A wrong call should leave no folder behind.
    examples = given.labelled(source, None)
    with unreadable_policy(skip_unreadable) as on_unreadable, editing(path, weights, create) as model:
        _require_same(model, method, settings)
        model.learn(examples, names=readable, on_unreadable=on_unreadable)


def _require_same(model: "Classifier", method: str | None, settings: dict[str, Any]) -> None:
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
