"""The field's standard few-shot lists, which fix the training images of every task after the first."""

import collections
import functools
from collections.abc import Sequence
from pathlib import Path, PurePath, PureWindowsPath

from jaxcil import yaml_text
from jaxcil.data import Example
from jaxcil.data.examples import class_name
from jaxcil.errors import JaxcilError, UsageError, some
from jaxcil.experiments.benchmarks import TABLES


@functools.cache
def standard() -> dict[str, list[list[str]]]:
    """Read the lists of each benchmark that has them: the entries of the second task, the third, and so on."""
    table = yaml_text.load((TABLES / "shots.yaml").read_bytes(), "shots.yaml")
    return {name: [task.split() for task in tasks] for name, tasks in table.items()}


def listed(lists: str, task: int, source: Sequence[Example], classes: Sequence[str], shots: int) -> list[Example]:
    """Find the images that `lists` gives a task, counted from 1. They must be `shots` of each of its `classes`.

    `lists` is a folder, or the name of a benchmark.
    """
    by_name = collections.defaultdict(list)
    for example in source:
        if example.label in classes:
            by_name[class_name(PurePath(example.name).stem)].append(example)

    def find(entry: str) -> Example:
        path = PureWindowsPath(class_name(entry))  # This kind takes both slashes.
        found = source[int(entry) : int(entry) + 1] if entry.isdecimal() else by_name[path.stem]
        if len(found) > 1 and path.parent.name:
            found = [each for each in found if class_name(PurePath(each.name).parent.name) == path.parent.name]
        if len(found) != 1:
            raise JaxcilError(
                f"{entry!r}, listed for task {task} in {lists}, matches {len(found)} training images of "
                f"{some(classes)}. Check --base and --ways, and that the data is the set that the lists were made for."
            )
        return found[0]

    chosen = [find(entry) for entry in dict.fromkeys(_entries(lists, task))]
    if collections.Counter(example.label for example in chosen) != dict.fromkeys(classes, shots):
        raise JaxcilError(
            f"The images listed for task {task} in {lists} are not {shots} each of {some(classes)}. Check --base, "
            "--ways and --shots. Lists of positions also need the data in its original order."
        )
    return chosen


def _entries(lists: str, task: int) -> list[str]:
    if task - 2 < len(standard().get(lists, ())):
        return standard()[lists][task - 2]
    path = Path(lists).expanduser() / f"session_{task}.txt"
    if not path.is_file():
        raise UsageError(f"{lists} has no list for task {task} ({path.name}). Check `shot_lists`, --base and --ways.")
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise JaxcilError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
