"""The task loop. For each task: learn, save the model, measure, save the results.

DIR/results.json, DIR/accuracy.png
DIR/seed-1993/model/       the model after the latest task
DIR/seed-1993/scratch/     unfinished training
"""

import contextlib
import dataclasses
import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import filelock
import numpy as np

from jaxcil import devices
from jaxcil.classifier import Classifier
from jaxcil.data import Dataset, open_source
from jaxcil.data.screening import require_openable
from jaxcil.errors import JaxcilError, UsageError
from jaxcil.experiments import metrics, plots
from jaxcil.experiments.config import Experiment
from jaxcil.experiments.results import Results, Run, SplitRecord, versions
from jaxcil.experiments.tasks import Partition, Task, fingerprint, make_tasks, partition
from jaxcil.methods import Context, create
from jaxcil.methods.base import Workload
from jaxcil.progress import Progress, prefixed, silent
from jaxcil.store import snapshots
from jaxcil.store.files import write_atomically
from jaxcil.training.loop import Scratch

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Options:
    """Choices that cannot change the results, and so may differ when a run is resumed."""

    keep: int = 1  # How many tasks' models stay on disk.
    save_every: float = 60  # Seconds between saves during training.
    progress: Progress = silent
    after_task: Callable[[Run], None] = lambda run: None


def run(experiment: Experiment, out: Path, options: Options | None = None, dataset: Dataset | None = None) -> Results:
    """Run the experiment in `out`, or continue it there. A `dataset` stands in for `experiment.data`."""
    options = options or Options()
    method = create(experiment.method, experiment.settings)  # A misspelt setting should not wait for the data.
    images = partition(dataset or open_source(experiment.data), experiment)
    streams = [make_tasks(images, experiment, seed) for seed in experiment.seeds]
    require_openable([example for tasks in streams for task in tasks for example in task.train + task.test])
    probe, workload = Classifier(experiment.method, **method.model_dump()), _workload(streams)
    probe.check(workload)
    # The seeds share this context's weights and features.
    shared = dataclasses.replace(probe.context(), total_classes=workload.classes, total_tasks=len(streams[0]))
    with _exclusive(out):
        results = _open_results(_describe(experiment, probe, images, streams), out)
        for record, tasks in zip(results.runs, streams, strict=True):
            if record.finished:
                continue
            model, folder = _open_model(results, record, out), _seed_folder(out, record)
            model.checkpoints = shared.checkpoints
            for index in range(len(record.accuracy), len(tasks)):
                context = dataclasses.replace(
                    shared,
                    seed=record.seed,
                    progress=prefixed(options.progress, f"Task {index + 1}/{len(tasks)}"),
                    scratch=Scratch(folder / "scratch" / f"task-{index + 1}", options.save_every),
                )
                started, computed = time.perf_counter(), context.cache.computed
                if model.tasks == index:  # Otherwise it was saved, and the run stopped while measuring it.
                    model.learn_task(tasks[index].train, context)
                    model.save(folder / "model", keep=options.keep)
                shutil.rmtree(folder / "scratch", ignore_errors=True)
                measured = experiment.evaluate == "every" or index in (0, len(tasks) - 1)
                record.record(_measure(model, tasks[: index + 1], context) if measured else None)
                record.learned = model.method.summary(model.state)
                record.encoded += context.cache.computed - computed
                record.seconds += time.perf_counter() - started
                results.write(out / "results.json")
                options.after_task(record)
            del model  # The next seed needs its memory.
        write_atomically(out / "accuracy.png", plots.accuracy_png(results))
    return results


def _measure(model: Classifier, seen: Sequence[Task], context: Context) -> metrics.Measurement:
    examples = [example for task in seen for example in task.test]
    column = {name: index for index, name in enumerate(model.classes)}
    labels = np.array([column[example.label] for example in examples])
    return metrics.measure(model.scores(examples, context), labels, [len(task.test) for task in seen])


def _workload(streams: Sequence[Sequence[Task]]) -> Workload:
    return Workload(
        first_images=max(len(tasks[0].train) for tasks in streams),
        images=sum(len(task.train) + len(task.test) for task in streams[0]),
        classes=sum(len(task.classes) for task in streams[0]),
    )


def _describe(
    experiment: Experiment, model: Classifier, images: Partition, streams: Sequence[Sequence[Task]]
) -> Results:
    test = [example for examples in images.test.values() for example in examples]
    return Results(
        method=experiment.method,
        data=experiment.data,
        protocol=experiment.protocol,
        settings=model.method.model_dump(mode="json"),
        checkpoints=model.checkpoints.identities,
        device=devices.describe(),
        versions=versions(),
        runs=[
            Run(seed=seed, tasks=[task.classes for task in tasks])
            for seed, tasks in zip(experiment.seeds, streams, strict=True)
        ],
        split=SplitRecord(
            fingerprint=fingerprint(streams),
            classes=len(images.train),
            train_images=sum(len(task.train) for task in streams[0]),
            test_images=len(test),
            held_out=[example.name for example in test] if images.own_split else None,
        ),
    )


def _open_results(wanted: Results, out: Path) -> Results:
    path = out / "results.json"
    if path.exists():
        earlier = Results.read(path)
        # A run that saved nothing, perhaps because a setting was wrong, has nothing to protect.
        if any(record.accuracy or _seed_folder(out, record).exists() for record in earlier.runs):
            earlier.settings = create(earlier.method, earlier.settings).model_dump(mode="json")  # Adds newer ones.
            if differences := earlier.differences(wanted):
                raise UsageError(
                    f"{out} holds another experiment: {'; '.join(differences)}. "
                    "Repeat its settings to resume it, or choose another --out."
                )
            _log.info("%s %s.", "This run has already finished in" if earlier.finished else "Resuming", out)
            return earlier
    elif (out / "accuracy.png").exists():
        raise UsageError(f"{out / 'accuracy.png'} belongs to no jaxcil run. Choose another --out.")
    if taken := [folder for record in wanted.runs if (folder := _seed_folder(out, record)).exists()]:
        raise UsageError(
            f"{taken[0]} is left from a run whose results.json is gone. Remove it, or choose another --out."
        )
    wanted.write(path)
    return wanted


def _open_model(results: Results, record: Run, out: Path) -> Classifier:
    folder = _seed_folder(out, record) / "model"
    if snapshots.latest(folder):
        model = Classifier.load(folder)
    else:
        model = Classifier(results.method, seed=record.seed, **results.settings)
    learned = {name for classes in record.tasks[: model.tasks] for name in classes}
    if model.tasks - len(record.accuracy) not in (0, 1) or model.classes.keys() != learned:
        raise JaxcilError(f"{folder} is not the model that this run left there. Restore it, or choose another --out.")
    return model


def _seed_folder(out: Path, record: Run) -> Path:
    return out / f"seed-{record.seed}"


@contextlib.contextmanager
def _exclusive(out: Path) -> Iterator[None]:
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file. Give --out a folder.")
    out.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(out / ".lock", timeout=0):
            yield
    except filelock.Timeout:
        raise JaxcilError(f"Another run is working in {out}. Wait for it, or choose another --out.") from None
