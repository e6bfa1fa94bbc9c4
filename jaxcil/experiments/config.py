"""What an experiment is, and reading it from YAML and the command line."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

import pydantic
from pydantic import Field

from jaxcil import yaml_text
from jaxcil.errors import UsageError
from jaxcil.settings import OneOrMore, Seed, Settings

_PROTOCOLS = ({"tasks"}, {"base", "ways", "shots", "shot_lists"})


class Experiment(Settings):
    data: str
    """Class folders, Parquet, a folder of splits, or `tfds:NAME`."""
    method: str = "analytic"
    """The method's name."""
    tasks: int | None = Field(None, ge=1)
    """How many tasks the classes are dealt into: 10, unless the few-shot protocol is chosen."""
    base: int | None = Field(None, ge=1)
    """Few-shot protocol: how many classes the first task has, with all their images."""
    ways: int | None = Field(None, ge=1)
    """Few-shot protocol: how many classes each later task has."""
    shots: int | None = Field(None, ge=1)
    """Few-shot protocol: how many training images each of those has."""
    shot_lists: str | None = None
    """`cifar100`, or a folder with `session_2.txt` and so on. By default the seed draws the shots."""
    seeds: OneOrMore[Seed] = (1993,)
    """One run for each. A seed sets the class order and everything else that is random."""
    shuffle: bool | None = None
    """Whether the seed shuffles the classes. By default it does, except in the few-shot protocol."""
    evaluate: Literal["every", "ends"] = "every"
    """`ends` measures only after the first and the last task, which leaves no average accuracy."""
    train_per_class: int | None = Field(None, ge=1)
    """Use only the first so many training images of each class."""
    test_per_class: int | None = Field(None, ge=1)
    """Likewise for the test images."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """The method's settings."""

    @pydantic.field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("each seed may appear once")
        return seeds

    @pydantic.model_validator(mode="after")
    def _one_protocol(self) -> Self:
        if self.base or self.ways or self.shots or self.shot_lists:
            if self.tasks:
                raise ValueError("Give either --tasks, or --base, --ways and --shots, but not both.")
            if not (self.base and self.ways and self.shots):
                raise ValueError("The few-shot protocol needs all of --base, --ways and --shots.")
        if self.shot_lists and self.shuffle:
            raise ValueError("Shot lists assume the source's class order. Leave `shuffle` off.")
        return self

    @property
    def protocol(self) -> dict[str, Any]:
        """The values that decide the tasks, with the defaults that depend on each other filled in."""
        values = self.model_dump(mode="json", exclude={"data", "method", "settings"})
        shuffle = not self.base if self.shuffle is None else self.shuffle
        return values | {"tasks": None if self.base else self.tasks or 10, "shuffle": shuffle}


def build(file: Path | None, options: Mapping[str, Any], assignments: Iterable[str]) -> Experiment:
    """The file's values, overridden by `options`, and then by `KEY=VALUE` assignments of either level."""
    values, options = _read(file) if file else {}, {key: value for key, value in options.items() if value is not None}
    for chosen, other in (_PROTOCOLS, _PROTOCOLS[::-1]):  # A protocol given as flags replaces the file's.
        if options.keys() & chosen:
            values = {key: value for key, value in values.items() if key not in other}
    values |= options
    settings = values.get("settings") or {}
    if not isinstance(settings, dict):
        raise UsageError(f"`settings` in {file} must hold indented `key: value` lines.")
    for key, value in yaml_text.assignments(assignments).items():
        (values if key in Experiment.model_fields and key != "settings" else settings)[key] = value
    if "data" not in values:
        raise UsageError("No data given. Pass --data SOURCE, or a configuration file with `data:`.")
    return Experiment.parse(values | {"settings": settings})


def _read(file: Path) -> dict[str, Any]:
    values = yaml_text.load(file.read_bytes(), str(file))
    if not isinstance(values, dict):
        raise UsageError(f"{file} must hold `key: value` lines, such as `data: photos`.")
    return values
