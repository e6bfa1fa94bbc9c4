"""What an experiment is, and reading it from YAML and the command line."""

import re
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pydantic
import yaml
from pydantic import Field

from jaxcil.errors import UsageError
from jaxcil.settings import OneOrMore, Seed, Settings


class Experiment(Settings):
    data: str
    """Class folders, Parquet, a folder of splits, or `tfds:NAME`."""
    method: str = "vila"
    """The method's name."""
    tasks: int = Field(10, ge=1)
    """How many tasks the classes are dealt into."""
    seeds: OneOrMore[Seed] = (1993,)
    """One run for each. A seed sets the class order and everything else that is random."""
    shuffle: bool = True
    """Whether the seed shuffles the classes. Otherwise they keep the source's order."""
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


def build(file: Path | None, options: Mapping[str, Any], assignments: Iterable[str]) -> Experiment:
    """The file's values, overridden by `options`, and then by `KEY=VALUE` assignments of either level."""
    values = (_read(file) if file else {}) | {key: value for key, value in options.items() if value is not None}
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
