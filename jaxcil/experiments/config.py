"""What an experiment is, and reading it from YAML and the command line."""

import re
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

import pydantic
import yaml
from pydantic import Field

from jaxcil.errors import UsageError
from jaxcil.settings import OneOrMore, Seed, Settings

_PROTOCOLS = ({"tasks"}, {"base", "ways", "shots", "shot_lists"})


class Experiment(Settings):
    data: str
    """Class folders, Parquet, a folder of splits, or `tfds:NAME`."""
    method: str = "vila"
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
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise UsageError(f"--set takes KEY=VALUE, such as epochs=3, not {assignment!r}.")
        (values if key in Experiment.model_fields and key != "settings" else settings)[key] = _value(key, text)
    if "data" not in values:
        raise UsageError("No data given. Pass --data SOURCE, or a configuration file with `data:`.")
    return Experiment.parse(values | {"settings": settings})


def _read(file: Path) -> dict[str, Any]:
    values = _load(file.read_bytes(), str(file))
    if not isinstance(values, dict):
        raise UsageError(f"{file} must hold `key: value` lines, such as `data: photos`.")
    return values


def _value(key: str, text: str) -> Any:
    """Lists are written `[a, b]` or `a,b`. A template is a sentence, and so is neither YAML nor a list."""
    if "{}" in text and not text.startswith(("[", '"', "'")):
        return text
    several = key in ("encoders", "seeds") and not text.startswith("[")
    return _load(f"[{text}]" if several else text, f"The value of {key}")


def _load(content: bytes | str, where: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.YAMLError as error:
        raise UsageError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys, and reads numbers in decimal: YAML 1.1 takes 010 for 8 and 1:30 for 90."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if re.fullmatch(r"[-+]?\d+(_\d+)*", node.value) else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
