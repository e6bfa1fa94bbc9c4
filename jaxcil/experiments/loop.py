"""The task loop. For each task: learn, save the model, measure, save the results."""

import dataclasses
import functools
import logging
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxcil import devices, hosts
from jaxcil.data.screening import require_openable
from jaxcil.experiments import cost, directory, metrics, plots
from jaxcil.experiments.benchmarks import BENCHMARKS
from jaxcil.experiments.config import Experiment
from jaxcil.experiments.inputs import Inputs, class_names, open_inputs, published_figures
from jaxcil.experiments.results import FIGURES, Results, Run, SplitRecord, versions
from jaxcil.experiments.tasks import Partition, Task, fingerprint, image_fingerprint, make_tasks, partition
from jaxcil.methods import Context
from jaxcil.methods.base import Workload
from jaxcil.model.classifier import Classifier
from jaxcil.progress import Progress, prefixed, silent
from jaxcil.provenance import UNKNOWN, source_digest
from jaxcil.store.files import write_atomically
from jaxcil.store.writer import Writer
from jaxcil.training.loop import Scratch

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Options:
    """Choices that cannot change the results, and so may differ when a run is resumed."""

    keep: int = 1  # How many tasks' models stay on disk.
    save_every: float = 60  # Seconds between saves during training.
    progress: Progress = silent
    after_task: Callable[[Run], None] = lambda run: None
    tensorboard: bool = False


def sweep(points: Mapping[str, Experiment], out: Path | str, options: Options) -> Iterator[tuple[str, Results]]:
    """Run each experiment in its folder under `out`. Neighbours with the same data open it once."""
    source, inputs = None, None
    for number, (label, experiment) in enumerate(points.items(), start=1):
        if label:
            _log.info("Run %d of %d: %s", number, len(points), label)
        if source != (experiment.data, experiment.benchmark):
            source, inputs = (experiment.data, experiment.benchmark), open_inputs(experiment)
        yield label, run(experiment, f"{str(out).rstrip('/')}/{label}" if label else out, options, inputs)


def run(
    experiment: Experiment, out: Path | str, options: Options | None = None, inputs: Inputs | None = None
) -> Results:
    """Run the experiment in `out`, or continue it there. `inputs` stand in for the data that it names."""
    options = options or Options()
    probe = Classifier(experiment.method, **experiment.create_method().model_dump())
    inputs = inputs or open_inputs(experiment)
    images = partition(inputs.dataset, experiment)
    streams = [make_tasks(images, experiment, seed) for seed in experiment.seeds]
    require_openable([example for tasks in streams for task in tasks for example in task.train + task.test])
    workload = _workload(streams)
    probe.check(workload)
    wanted = _describe(experiment, inputs.source, probe, images, streams)
    if wanted.split.learned:
        _log.warning(
            "%d of the test images are training images too, which flatters the accuracy.", wanted.split.learned
        )
    # The seeds share this context's weights and features.
    shared = dataclasses.replace(probe.context(), workload=workload)
    with directory.claimed(out) as (folder, writer):
        results = directory.open_results(wanted, experiment.settings, folder, out)
        hosts.require_same(repr((results.settings, results.split.fingerprint, [run.accuracy for run in results.runs])))
        if results is wanted:
            _save_results(results, folder, writer)
        else:
            shared = dataclasses.replace(shared, checkpoints=directory.open_checkpoints(results, wanted.checkpoints))
        for record, tasks in zip(results.runs, streams, strict=True):
            if not record.finished:
                _run_seed(results, record, tasks, shared, folder, writer, options)
        writer.submit(lambda: write_atomically(folder / "accuracy.png", plots.accuracy_png(results)))
    return results


def _run_seed(
    results: Results, record: Run, tasks: Sequence[Task], shared: Context, out: Path, writer: Writer, options: Options
) -> None:
    model, folder = directory.open_model(results, record, out), directory.seed_folder(out, record)
    shared.checkpoints.include(model.checkpoints)
    model.checkpoints = shared.checkpoints
    for index in range(len(record.accuracy), len(tasks)):
        scratch = Scratch(folder / "scratch" / f"task-{index + 1}", writer, options.save_every)
        progress = prefixed(options.progress, f"Task {index + 1}/{len(tasks)}")
        context = dataclasses.replace(shared, seed=record.seed, progress=progress, scratch=scratch)
        started, encoded = time.perf_counter(), context.encoded.total()
        if model.tasks == index:  # Otherwise it was saved, and the run stopped while measuring it.
            model.learn_task(tasks[index].train, context, results.names)
            writer.wait()
            if losses := scratch.saved_losses():  # They are written first, since a saved model ends the training.
                record.losses |= {f"task-{index + 1}/{phase}": means for phase, means in losses.items()}
                _save_results(results, out, writer)
            writer.submit(model.saver(folder / "model", keep=options.keep))
        writer.submit(functools.partial(shutil.rmtree, folder / "scratch", ignore_errors=True))
        measured = results.protocol["evaluate"] == "every" or index in (0, len(tasks) - 1)
        record.record(_measure(model, tasks[: index + 1], context) if measured else None)
        record.learned, results.cost = model.method.summary(model.state), cost.measure(model)
        results.checkpoints, results.origins = dict(model.checkpoints.identities), model.checkpoints.origins()
        record.encoded += context.encoded.total() - encoded
        record.peak_bytes = max(record.peak_bytes, devices.peak_memory())
        record.seconds += time.perf_counter() - started
        _save_results(results, out, writer)
        if options.tensorboard:
            writer.submit(functools.partial(_log_to_tensorboard, record.model_copy(deep=True), folder / "tensorboard"))
        options.after_task(record)
        if hosts.preempted():
            raise KeyboardInterrupt


def _save_results(results: Results, folder: Path, writer: Writer) -> None:
    writer.submit(functools.partial(results.model_copy(deep=True).write, folder / "results.json"))


def _log_to_tensorboard(record: Run, folder: Path) -> None:
    from tensorboardX import SummaryWriter

    with SummaryWriter(str(folder), filename_suffix=f".task-{len(record.accuracy)}") as events:
        for name in FIGURES:
            if (value := getattr(record, name)[-1]) is not None:
                events.add_scalar(name, value, len(record.accuracy))
        for phase, means in record.losses.items():
            for epoch, mean in enumerate(means if phase.startswith(f"task-{len(record.accuracy)}/") else [], start=1):
                events.add_scalar(f"loss/{phase}", mean, epoch)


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
        largest_task=max(len(task.train) for tasks in streams for task in tasks),
        tasks=len(streams[0]),
    )


def _describe(
    experiment: Experiment, source: str, model: Classifier, images: Partition, streams: Sequence[Sequence[Task]]
) -> Results:
    train, test = ([example for examples in side.values() for example in examples] for side in images[:2])
    papers = experiment.benchmark and BENCHMARKS[experiment.benchmark].is_papers(len(train), len(test))
    trained = {example.digest for tasks in streams for task in tasks for example in task.train}
    runtime = getattr(model.method, "runtime", None)
    code = source_digest(type(model.method))
    split = SplitRecord(
        fingerprint=fingerprint(streams),
        images=image_fingerprint(images),
        kind="own" if images.own_split else "paper" if papers else "source",
        classes=len(images.train),
        train_images=sum(len(task.train) for task in streams[0]),
        test_images=len(test),
        learned=sum(example.digest in trained for example in test),
        held_out=[example.name for example in test] if images.own_split else None,
    )
    return Results(
        method=experiment.method,
        data=source,
        protocol=experiment.protocol,
        settings=model.method.model_dump(mode="json"),
        names=class_names(experiment, list(images.train)),
        checkpoints=model.checkpoints.identities,
        origins=model.checkpoints.origins(),
        precision=runtime and runtime.dtype,
        runtime=runtime and dataclasses.asdict(runtime),
        source=None if code and code.startswith(UNKNOWN) else code,
        device=devices.describe(),
        versions=versions(),
        runs=[
            Run(seed=seed, tasks=[task.classes for task in tasks])
            for seed, tasks in zip(experiment.seeds, streams, strict=True)
        ],
        split=split,
        published=published_figures(experiment) if split.kind == "paper" else None,
    )
