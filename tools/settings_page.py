"""Print docs/settings.md from the settings' own descriptions.

python tools/settings_page.py > docs/settings.md
"""

import json
import textwrap
from collections.abc import Iterable
from typing import Any

from pydantic_core import to_jsonable_python

from jaxcil import methods
from jaxcil.encoders.image import InputSettings
from jaxcil.experiments.config import Experiment
from jaxcil.heads.buffered import RidgeSettings
from jaxcil.methods.closed_form import ClosedForm, Tuned
from jaxcil.settings import Settings
from jaxcil.training.recipe import Recipe

INTRODUCTION = """# Settings

Give a setting as `--set KEY=VALUE`, as a line of a configuration file, or as a keyword of `Classifier`. A misspelt key
is refused, with the nearest right one. So is a changed setting that the others leave without effect, such as
`max_ridge` beside a fixed `ridge`. `tools/settings_page.py` writes this page."""

GROUPS: dict[str, type[Settings]] = {
    "Input": InputSettings,
    "Closed form": ClosedForm,
    "Ridge head": RidgeSettings,
    "Training": Recipe,
    "First-task tuning": Tuned,
}


def shown(value: Any) -> str:
    value = to_jsonable_python(value)
    if isinstance(value, list):
        return f"{len(value)} of them" if len(value) > 2 else " and ".join(map(shown, value))
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def defaults(kind: type[Settings]) -> dict[str, Any]:
    """List the defaults by key. A method names its presets apart."""
    fields = {key: field for key, field in kind.model_fields.items() if key != "preset"}
    own = {
        key: None if field.is_required() else field.get_default(call_default_factory=True)
        for key, field in fields.items()
    }
    return own | dict(getattr(kind, "defaults", {}))


def table(kind: type[Settings], keys: Iterable[str]) -> str:
    rows = [f"| `{key}` | {shown(defaults(kind)[key])} | {kind.model_fields[key].description} |" for key in keys]
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows]) if rows else ""


def shared(kind: type[Settings]) -> dict[str, str]:
    """Find the title of the first group that describes each key."""
    groups = [(title, group) for title, group in GROUPS.items() if issubclass(kind, group)]
    return {key: title for title, group in reversed(groups) for key in defaults(group)}


def method_section(method: type[methods.Method[Any]]) -> list[str]:
    homes, values = shared(method), defaults(method)
    links = [f"[{title.lower()}](#{title.lower().replace(' ', '-')})" for title in GROUPS if title in homes.values()]
    changed = [key for key, title in homes.items() if values[key] != defaults(GROUPS[title])[key]]
    text = f"Groups: {', '.join(links)}."
    if changed:
        text += f" Other defaults: {', '.join(f'`{key}`={shown(values[key])}' for key in sorted(changed))}."
    if method.presets:
        text += f" `preset` may be {' or '.join(map(shown, method.presets))}; settings given beside it win."
    wrapped = textwrap.fill(text.replace("`=`", "="), 120, break_on_hyphens=False)
    return [f"### `{method.name}`", wrapped, table(method, [key for key in values if key not in homes])]


def main() -> None:
    parts = [INTRODUCTION, "## Experiments", table(Experiment, Experiment.model_fields), "## Methods"]
    parts += [part for method in methods.BUILT_IN for part in method_section(method)]
    parts += ["## Shared groups"]
    for title, group in GROUPS.items():
        parts += [f"### {title}", table(group, [key for key, home in shared(group).items() if home == title])]
    print("\n\n".join(filter(None, parts)))


if __name__ == "__main__":
    main()
