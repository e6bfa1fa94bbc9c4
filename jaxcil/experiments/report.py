"""Comparing runs: a table for each split and protocol, with a row for each method and its settings."""

import itertools
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxcil.errors import JaxcilError, UsageError
from jaxcil.experiments.results import Results
from jaxcil.store import remote

FIGURES = {"base": "Base", "last": "Last", "average": "Average", "new_classes": "New", "forgetting": "Forgetting"}
COSTS = ("Minutes", "Peak GiB", "Model MB", "Parameters (M)", "GFLOPs")
NOTE = (
    "Accuracies are in percent, as mean ± standard deviation over seeds. Base is after the first task, and New is on "
    "all later classes. Minutes are per seed, and leave out what the cache already held. Peak memory is the process's, "
    "so it includes a sweep's earlier runs. GFLOPs count multiply-adds."
)

_SPLITS = {"paper": "the paper's split", "source": "not a paper's split", "own": "our own split"}


class Row(NamedTuple):
    label: str
    results: Results  # With the finished seeds of every folder that ran this experiment.

    def figure(self, name: str) -> tuple[float | None, float | None]:
        """Give the mean over seeds, and the standard deviation if there are several."""
        values = [value for run in self.results.runs if (value := run.headline[name]) is not None]
        if len(values) < len(self.results.runs):
            return None, None
        return statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None

    def published(self, name: str) -> float | None:
        return getattr(self.results.published, name, None)

    @property
    def costs(self) -> list[float]:
        runs, cost = self.results.runs, self.results.cost
        assert cost
        effort = [statistics.fmean(run.seconds for run in runs) / 60, max(run.peak_bytes for run in runs) / 2**30]
        return [*effort, cost.model_bytes / 1e6, cost.parameters / 1e6, cost.multiply_adds / 1e9]


class Table(NamedTuple):
    title: str
    rows: list[Row]

    def cells(self) -> tuple[list[str], list[list[str]]]:
        """Give headings and rows as text. A published figure stands beside ours, if any row has one."""
        columns = {"Run": [row.label for row in self.rows], "Seeds": [str(len(row.results.runs)) for row in self.rows]}
        for name, heading in FIGURES.items():
            columns[heading] = [_spread(*row.figure(name)) for row in self.rows]
            if any(row.published(name) for row in self.rows):
                columns[f"Published {heading.lower()}"] = [_spread(row.published(name)) for row in self.rows]
        for at, heading in enumerate(COSTS):
            columns[heading] = [f"{row.costs[at]:.1f}" for row in self.rows]
        return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def read(places: Sequence[str]) -> dict[str, Results]:
    """Read the results in or under each place, by the part of their folder's path that tells them apart."""
    found: dict[str, Results] = {}
    for place in places:
        if not (files := remote.find(place, "results.json")):
            raise UsageError(f"{place} holds no results.json. Give the --out folder of a run or a sweep.")
        found |= {str(file).removesuffix("/results.json"): Results.read(file) for file in files}
    paths = [folder.split("/") for folder in found]
    levels = zip(*(path[:-1] for path in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda parts: len(set(parts)) == 1, levels)))
    return {"/".join(path[shared:]): results for path, results in zip(paths, found.values(), strict=True)}


def tables(found: dict[str, Results]) -> list[Table]:
    """Group runs into a table for each split. Folders of one experiment merge into a row if their seeds differ."""
    groups: dict[str, list[Row]] = {}
    for label, results in found.items():
        if not (runs := [run for run in results.runs if run.finished]):
            continue
        rows, seeds = groups.setdefault(_split(results), []), {run.seed for run in runs}
        for at, (earlier, merged) in enumerate(rows):
            if _method(merged) == _method(results) and seeds.isdisjoint(run.seed for run in merged.runs):
                rows[at] = Row(f"{earlier}, {label}", merged.model_copy(update={"runs": merged.runs + runs}))
                break
        else:
            rows.append(Row(label, results.model_copy(update={"runs": runs})))
    if not groups:
        raise JaxcilError("None of these runs has finished a seed yet. Let them run on.")
    return [Table(_title(rows[0].results), rows) for rows in groups.values()]


def _split(results: Results) -> str:
    protocol = {key: value for key, value in results.protocol.items() if key not in ("seeds", "evaluate")}
    return json.dumps([results.split.images, protocol], sort_keys=True)


def _method(results: Results) -> object:
    return results.method, results.settings, results.names, results.checkpoints, results.protocol["evaluate"]


def _title(results: Results) -> str:
    split, protocol = results.split, results.protocol
    tasks = "{base} base classes, then {ways}-way {shots}-shot" if protocol["base"] else "{tasks} tasks"
    return (
        f"{protocol['benchmark'] or Path(results.data).name}, {tasks.format(**protocol)}: {split.classes} classes, "
        f"{split.train_images} training and {split.test_images} test images ({_SPLITS[split.kind]}, {split.images[:8]})"
    )


def _spread(mean: float | None, deviation: float | None = None) -> str:
    return "-" if mean is None else f"{mean:.2f}" + ("" if deviation is None else f" ± {deviation:.2f}")
