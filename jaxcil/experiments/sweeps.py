"""From a configuration file and the command line to the experiments that they describe.

A file may extend another and may hold a `sweep` of axes. Each combination of their values is an experiment.
"""

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxcil import methods, yaml_text
from jaxcil.errors import UsageError, some, suggest
from jaxcil.experiments.config import Experiment

Values = dict[str, Any]  # Keys of an experiment and of its method, side by side.
Axis = dict[str, Values]  # By label.

_PROTOCOLS = ({"tasks"}, {"base", "ways", "shots", "shot_lists"})
_HARMLESS = {"data", "seeds", "evaluate", "dtype", "attention"}  # Changing these leaves a setting the published one.
_MAX_POINTS = 1000


def build(
    file: Path | None,
    options: Mapping[str, Any],
    assignments: Iterable[str] = (),
    sweeps: Iterable[str] = (),
    only: Sequence[str] = (),
) -> dict[str, Experiment]:
    """Make experiments by folder, which is "" without a sweep. The command line overrides the file."""
    values, axes = _read(file) if file else ({}, {})
    given = {key: value for key, value in options.items() if value is not None} | yaml_text.assignments(assignments)
    varied = {key: _axis(key, listed) for key, listed in yaml_text.sweeps(sweeps).items()}
    axes = {name: axis for name, axis in axes.items() if name not in given} | varied
    if math.prod(map(len, axes.values())) > _MAX_POINTS:
        raise UsageError(f"A sweep may have {_MAX_POINTS} runs. Split this one.")
    labels = {label for axis in axes.values() for label in axis}
    if unknown := [label for label in only if label not in labels]:
        raise UsageError(f"The sweep has no {unknown[0]!r}. {suggest(unknown[0], labels) if labels else ''}".strip())

    def combinations(only: Sequence[str]) -> Iterator[tuple[str, Values, Values]]:
        for chosen in itertools.product(*([each for each in axis if each in only] or axis for axis in axes.values())):
            point, overrides = dict(values), dict(given)
            for (name, axis), label in zip(axes.items(), chosen, strict=True):
                (overrides if name in varied else point).update(axis[label])
            if row := point.get("published"):
                own = {f"${name}": label for name, label in zip(axes, chosen, strict=True)}  # $AXIS is the run's label.
                point["published"] = " ".join(own.get(word, word) for word in str(row).split())
            yield "/".join(chosen), point, overrides

    @functools.cache
    def is_setting(key: str) -> bool:
        """Whether some run's method has it. For a setting from the file, runs that `only` leaves out count too."""
        runs = combinations(only if key in chosen_keys else ())
        return any(key in _fields(point | overrides) for _, point, overrides in runs)

    chosen_keys = given.keys() | varied.keys()
    points = {label: _experiment(point, overrides, is_setting) for label, point, overrides in combinations(only)}
    if "data" in given and len(benchmarks := {point.benchmark for point in points.values()}) > 1:
        raise UsageError(f"--data cannot serve {some(sorted(map(str, benchmarks)))} at once. Choose one with --only.")
    narrowed = only or chosen_keys - Experiment.model_fields.keys()
    return _without_idle(points, lambda key: key in chosen_keys or not narrowed)


def _without_idle(points: Mapping[str, Experiment], must_act: Callable[[str], bool]) -> dict[str, Experiment]:
    """Drop each run's idle settings, where another run uses them or the command line has made them idle."""
    made = {label: methods.find(point.method).validated(point.settings) for label, point in points.items()}
    acting = {key for label, point in points.items() for key in point.settings.keys() - made[label].idle().keys()}
    trimmed = {}
    for label, point in points.items():
        spare = {key for key in made[label].needless(point.settings) if key in acting or not must_act(key)}
        settings = {key: value for key, value in point.settings.items() if key not in spare}
        trimmed[label] = point.model_copy(update={"settings": settings})
        trimmed[label].create_method()  # A mistake in the last run should not wait for the first.
    return trimmed


def _experiment(values: Values, overrides: Values, is_setting: Callable[[str], bool]) -> Experiment:
    if any(values.get(key) != value for key, value in overrides.items() if key not in _HARMLESS):
        values.pop("published", None)
    for chosen, other in (_PROTOCOLS, _PROTOCOLS[::-1]):  # A protocol given as flags replaces the file's.
        if overrides.keys() & chosen:
            values = {key: value for key, value in values.items() if key not in other}
    values |= overrides
    own = {key: value for key, value in values.items() if key in Experiment.model_fields and key != "settings"}
    fields = _fields(values)
    if unknown := [str(key) for key in values if key not in own and key not in fields and not is_setting(key)]:
        raise UsageError(
            f"There is no setting {unknown[0]!r}. {suggest(unknown[0], {*fields, *Experiment.model_fields})}"
        )
    return Experiment.parse(
        own | {"settings": {key: values[key] for key in values if key in fields and key not in own}}
    )


def _fields(values: Values) -> Mapping[str, Any]:
    return methods.find(str(values.get("method", methods.DEFAULT))).model_fields


def _read(file: Path, children: tuple[Path, ...] = ()) -> tuple[Values, dict[str, Axis]]:
    if file.resolve() in children:
        raise UsageError(f"{file} extends itself. Remove that `extends`.")
    content = yaml_text.load(file.read_bytes(), str(file))
    if not isinstance(content, dict):
        raise UsageError(f"{file} must hold `key: value` lines, such as `data: photos`.")
    settings, sweep = content.pop("settings", None) or {}, content.pop("sweep", None) or {}
    if not (isinstance(settings, dict) and isinstance(sweep, dict)):
        raise UsageError(f"`settings` and `sweep` in {file} must hold indented `key: value` lines.")
    parents = content.pop("extends", None) or []
    values: Values = {}
    axes: dict[str, Axis] = {}
    for parent in parents if isinstance(parents, list) else [parents]:
        inherited = _read(file.parent / str(parent), (*children, file.resolve()))
        values, axes = values | inherited[0], axes | inherited[1]
    values.pop("published", None)  # A file that changes another is no longer what that one claims to be.
    own = {str(name): _axis(str(name), axis) for name, axis in sweep.items()}
    still_open = {name: axis for name, axis in axes.items() if name not in content | settings}
    return values | content | settings, still_open | own


def _axis(name: str, axis: Any) -> Axis:
    """A list gives values for the key `name`, and a mapping gives labels to sets of values."""
    if isinstance(axis, list):
        entries = [
            (str(value) if name in ("method", "benchmark") else f"{name}-{value}", {name: value}) for value in axis
        ]
    elif isinstance(axis, dict) and all(isinstance(values, dict) for values in axis.values()):
        entries = [(str(label), values) for label, values in axis.items()]
    else:
        entries = []
    safe = {re.sub(r"[^\w.+-]+", "_", label).strip("._") or "_": values for label, values in entries}
    if not entries or len({label.casefold() for label in safe}) < len(entries):
        raise UsageError(f"The sweep's {name!r} must list distinct values, or hold `label: {{key: value}}` lines.")
    return safe
