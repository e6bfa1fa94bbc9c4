"""What an experiment is."""

from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from jaxcil import methods
from jaxcil.experiments import benchmarks
from jaxcil.experiments.shots import standard
from jaxcil.settings import OneOrMore, Seed, Settings

_NOT_PROTOCOL = {"data", "benchmark_templates", "names", "method", "published", "settings"}


class Experiment(Settings):
    data: str | None = None
    """Class folders, Parquet, a folder of splits, or `tfds:NAME`. A benchmark has its own default."""
    benchmark: Annotated[str, pydantic.AfterValidator(benchmarks.known)] | None = None
    """One of the papers' data sets, whose class subset, order and names then apply."""
    benchmark_templates: bool = False
    """Give a method that reads names the benchmark's own templates, unless `templates` is set."""
    names: str | None = None
    """A file of `class: readable name` lines."""
    method: str = methods.DEFAULT
    """`analytic`, `vila`, `privilege`, a baseline, or one that another package adds."""
    tasks: int | None = Field(None, ge=1)
    """How many tasks the classes are dealt into: 10, unless the few-shot protocol is chosen."""
    base: int | None = Field(None, ge=1)
    """Few-shot protocol: how many classes the first task has, with all their images."""
    ways: int | None = Field(None, ge=1)
    """Few-shot protocol: how many classes each later task has."""
    shots: int | None = Field(None, ge=1)
    """Few-shot protocol: how many training images each of those has."""
    shot_lists: str | None = None
    """`standard`, or a folder with `session_2.txt` and so on. By default the seed draws the shots."""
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
    published: str | None = None
    """The row of the papers' tables that this reproduces. It is shown only for the paper's own split."""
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
        if self.data is None and self.benchmark is None:
            raise ValueError("No data given. Pass --data SOURCE, or a configuration file with `data` or `benchmark`.")
        if self.base or self.ways or self.shots or self.shot_lists:
            if self.tasks:
                raise ValueError("Give either --tasks, or --base, --ways and --shots, but not both.")
            if not (self.base and self.ways and self.shots):
                raise ValueError("The few-shot protocol needs all of --base, --ways and --shots.")
        if self.shot_lists == "standard" and self.benchmark not in standard():
            raise ValueError(f"Standard shot lists need a `benchmark` that has them: {', '.join(standard())}.")
        if self.shot_lists and self.shuffle:
            raise ValueError("Shot lists assume the source's class order. Leave `shuffle` off.")
        return self

    @property
    def protocol(self) -> dict[str, Any]:
        """The values that decide the tasks, with the defaults that depend on each other filled in."""
        values = self.model_dump(mode="json", exclude=_NOT_PROTOCOL)
        shuffle = not self.base if self.shuffle is None else self.shuffle
        return values | {"tasks": None if self.base else self.tasks or 10, "shuffle": shuffle}

    def create_method(self) -> methods.Method[Any]:
        method = methods.create(self.method, self.settings)
        if self.benchmark and self.benchmark_templates and "templates" in dict(method).keys() - method.idle().keys():
            return method.parse({"templates": benchmarks.BENCHMARKS[self.benchmark].templates} | self.settings)
        return method
