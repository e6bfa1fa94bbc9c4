"""A run's directory: claiming it, and finding out how far an earlier sitting got.

DIR/results.json, DIR/accuracy.png
DIR/seed-1993/model/       the model after the latest task
DIR/seed-1993/scratch/     unfinished training
"""

import contextlib
import logging
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import filelock

from jaxcil import hosts
from jaxcil.encoders.checkpoints import Checkpoints
from jaxcil.errors import JaxcilError, UsageError
from jaxcil.experiments.results import Results, Run
from jaxcil.model import saving
from jaxcil.model.classifier import Classifier
from jaxcil.store import remote, snapshots
from jaxcil.store.files import local_path
from jaxcil.store.index import Index
from jaxcil.store.writer import Writer

_OURS = re.compile(r"results\.json|accuracy\.png|seed-\d+/.*")
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def claimed(out: Path | str) -> Iterator[tuple[Path, Writer]]:
    """Claim a run's directory. Yields the local folder to work in, and the writer that all changes go through."""
    with contextlib.ExitStack() as stack:
        if remote.is_remote(out):
            folder, push = stack.enter_context(remote.mirrored(str(out), lambda name: bool(_OURS.fullmatch(name))))
            writer = Writer(after=push)
        else:
            folder, writer = local_path(out), Writer()
            if folder.exists() and not folder.is_dir():
                raise UsageError(f"{out} is a file. Give --out a folder.")
            folder.mkdir(parents=True, exist_ok=True)
            try:
                if hosts.leads():
                    stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
            except filelock.Timeout:
                raise JaxcilError(f"Another run is working in {out}. Wait for it, or choose another --out.") from None
        stack.callback(writer.wait)
        yield folder, writer


def open_results(wanted: Results, given: Collection[str], folder: Path, out: object) -> Results:
    """Read the results so far, if they are of the experiment `wanted`.

    `given` are the settings that the user chose, and `out` is the folder as the user knows it.
    """
    if (path := folder / "results.json").exists():
        earlier = Results.read(path)
        # A run that saved nothing, perhaps because a setting was wrong, has nothing to protect.
        if any(record.accuracy or seed_folder(folder, record).exists() for record in earlier.runs):
            _require_same(earlier, wanted, given, out)
            earlier.split.learned = wanted.split.learned
            _log.info("%s %s.", "This run has already finished in" if earlier.finished else "Resuming", out)
            return earlier
    elif (folder / "accuracy.png").exists():
        raise UsageError(f"The accuracy.png in {out} belongs to no jaxcil run. Choose another --out.")
    if taken := [seed_folder(folder, record).name for record in wanted.runs if seed_folder(folder, record).exists()]:
        raise UsageError(
            f"{taken[0]} in {out} is left from a run whose results.json is gone. Remove it, or choose another --out."
        )
    return wanted


def open_checkpoints(results: Results, names: Collection[str]) -> Checkpoints:
    """Reopen the checkpoints that the run began with. Those in `names` are checked at once."""
    checkpoints = Checkpoints(results.checkpoints, origins=results.origins, cure="Restore it, or choose another --out.")
    for name in results.checkpoints.keys() & names:  # A default may have changed since.
        checkpoints[name]
    return checkpoints


def open_model(results: Results, record: Run, folder: Path) -> Classifier:
    path = seed_folder(folder, record) / "model"
    if snapshots.latest(path):
        model = Classifier.load(path)
    else:
        method = saving.stored_method(results.method, results.settings)
        model = Classifier(method.name, seed=record.seed, **method.model_dump())
        if path.is_dir() and hosts.leads():  # A kill in the first save left part of a snapshot. Work beside it.
            Index.read(path).write(path)
    learned = {name for classes in record.tasks[: model.tasks] for name in classes}
    if model.tasks - len(record.accuracy) not in (0, 1) or model.classes.keys() != learned:
        raise JaxcilError(f"{path} is not the model that this run left there. Restore it, or choose another --out.")
    hosts.require_same(f"{model.tasks} tasks")
    return model


def seed_folder(folder: Path, record: Run) -> Path:
    return folder / f"seed-{record.seed}"


def _require_same(earlier: Results, wanted: Results, given: Collection[str], out: object) -> None:
    # A run keeps the settings that it began with. Where a default has come or changed since, that is no conflict.
    method = saving.stored_method(earlier.method, earlier.settings)
    former = method.legacy if earlier.format == 1 else {}
    earlier.method = method.name
    compared = {
        key: value
        for key, value in method.model_dump(mode="json").items()
        if key in given or (key in earlier.settings and (key, value) not in former.items())
    }
    if differences := earlier.model_copy(update={"settings": compared}).differences(wanted):
        raise UsageError(
            f"{out} holds another experiment: {'; '.join(differences)}. "
            "Repeat its settings to resume it, or choose another --out."
        )
    if [(run.seed, run.tasks) for run in earlier.runs] != [(run.seed, run.tasks) for run in wanted.runs]:
        raise JaxcilError(f"The results.json in {out} lists other tasks. Restore it, or choose another --out.")
    if earlier.precision != wanted.precision and not earlier.finished:
        raise UsageError(
            f"The run in {out} began in {earlier.precision}, but dtype=auto means {wanted.precision} here. "
            "Resume it on the kind of machine that began it, or choose another --out."
        )
