"""Opening what an experiment names: its images, its classes' names, and the published figures."""

import csv
from pathlib import Path
from typing import NamedTuple

from jaxcil import yaml_text
from jaxcil.data import Dataset, open_source
from jaxcil.data.examples import class_name
from jaxcil.errors import UsageError, some
from jaxcil.experiments.benchmarks import BENCHMARKS, TABLES
from jaxcil.experiments.config import Experiment
from jaxcil.experiments.results import Published


class Inputs(NamedTuple):
    source: str
    dataset: Dataset


def open_inputs(experiment: Experiment) -> Inputs:
    if experiment.benchmark is None:
        return Inputs(str(experiment.data), open_source(str(experiment.data)))
    benchmark = BENCHMARKS[experiment.benchmark]
    source = experiment.data or benchmark.locate()
    return Inputs(source, benchmark.open(source))


def class_names(experiment: Experiment, classes: list[str]) -> dict[str, str]:
    """Find what to call each class in a sentence, where that is not its own name."""
    if experiment.names:
        names = {class_name(key): name for key, name in yaml_text.names(Path(experiment.names).expanduser()).items()}
        if not names.keys() & set(classes):
            raise UsageError(f"None of the names in {experiment.names} belongs to a class, such as {some(classes)}.")
    else:
        names = BENCHMARKS[experiment.benchmark].names(classes) if experiment.benchmark else {}
    return {name: names[name] for name in classes if names.get(name, name) != name}


def published_figures(experiment: Experiment) -> Published | None:
    """Find the row of the papers' tables that an experiment reproduces."""
    wanted = [experiment.published, experiment.benchmark, str(experiment.protocol["tasks"] or "")]
    for row in csv.DictReader((TABLES / "published.csv").read_text("utf-8").splitlines()):
        if [row["row"], row["benchmark"], row["tasks"]] == wanted:
            return Published.model_validate({key: value for key, value in row.items() if value})
    return None
