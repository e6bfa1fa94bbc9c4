"""Print docs/settings.md from the settings' own descriptions.

python tools/settings_page.py > docs/settings.md
"""

import collections
import json
from typing import Any

from jaxcil import methods
from jaxcil.experiments.config import Experiment

INTRODUCTION = """# Settings

Give a setting as `--set KEY=VALUE`, as a line of a configuration file, or as a keyword of `Classifier`. A misspelt key
is refused, with the nearest right one. `tools/settings_page.py` writes this page.
"""


def shown(value: Any) -> str:
    if isinstance(value, list):
        return f"{len(value)} of them" if len(value) > 2 else " and ".join(map(shown, value))
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def main() -> None:
    print(INTRODUCTION, "## Experiments\n", "| Key | Default | Meaning |", "|---|---|---|", sep="\n")
    defaults = Experiment(data="").model_dump(mode="json") | {"data": None}
    for key, field in Experiment.model_fields.items():
        print(f"| `{key}` | {shown(defaults[key])} | {field.description} |")

    # Methods that give a key one meaning share its row.
    rows: dict[tuple[str, Any], dict[str, list[str]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for method in methods.BUILT_IN:
        for key, value in method.parse({}).model_dump(mode="json").items():
            rows[key, method.model_fields[key].description][shown(value)].append(method.name)
    print("\n## Methods\n", "| Key | Default | Meaning |", "|---|---|---|", sep="\n")
    for (key, meaning), by_default in sorted(rows.items()):
        listed = (
            f"{value} ({'all' if len(names) == len(methods.BUILT_IN) else ', '.join(names)})"
            for value, names in by_default.items()
        )
        print(f"| `{key}` | {'<br>'.join(listed)} | {meaning} |")


if __name__ == "__main__":
    main()
