"""The figures that the papers print."""

import csv

from jaxcil.experiments.benchmarks import TABLES
from jaxcil.experiments.config import Experiment
from jaxcil.experiments.results import Published


def look_up(experiment: Experiment) -> Published | None:
    wanted = [experiment.published, experiment.benchmark, str(experiment.protocol["tasks"] or "")]
    with (TABLES / "published.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if [row["row"], row["benchmark"], row["tasks"]] == wanted:
                return Published.model_validate({key: value for key, value in row.items() if value})
    return None
