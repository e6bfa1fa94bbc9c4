"""A method together with what it has learned."""

import collections
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float

from jaxcil import devices, methods
from jaxcil.data import Example, from_memory, open_source
from jaxcil.errors import JaxcilError, UsageError, some
from jaxcil.methods.base import Workload
from jaxcil.methods.context import Checkpoints, Context
from jaxcil.progress import Progress, silent
from jaxcil.settings import Seed, Settings
from jaxcil.store import snapshots
from jaxcil.store.features import FeatureCache
from jaxcil.store.files import local_path
from jaxcil.store.manifest import Manifest
from jaxcil.training.loop import Scratch

Source = str | os.PathLike[str]


class Candidate(NamedTuple):
    label: str
    score: float  # Higher is likelier. This is not a probability.


class Prediction(NamedTuple):
    label: str
    top: list[Candidate]


class Evaluation(NamedTuple):
    accuracy: float  # In percent.
    images: int
    per_class: dict[str, float]


class _Options(Settings):
    seed: Seed


class Classifier:
    """Learns classes task by task, keeping none of their images.

    model = Classifier("vila", epochs=5)
    model.learn("birds/january").learn("birds/february")
    model.predict(["photo.jpg"])
    """

    def __init__(self, method: str, *, seed: int = 1993, **settings: Any) -> None:
        self.method = methods.create(method, settings)
        self.seed = _Options.parse({"seed": seed}).seed
        self.classes: dict[str, int] = {}  # Name to image count, in order of arrival.
        self.tasks = 0
        self.state: Any = None
        self.progress: Progress = silent
        self.checkpoints = Checkpoints()
        self.cache = FeatureCache()
        self._totals: dict[str, Any] = {}

    def check(self, workload: Workload) -> None:
        """Refuse now, before any work, a job that cannot run or would not fit in memory."""
        devices.require_memory(self.method.prepare(workload, self._context(self.classes)))

    def announce(self, classes: int, tasks: int) -> None:
        """Tell the method the totals of an experiment that has passed `check`."""
        self._totals = {"total_classes": classes, "total_tasks": tasks}

    def learn(
        self,
        images: Source | Iterable[Any],
        labels: Iterable[object] | None = None,
        *,
        scratch: Scratch | None = None,
    ) -> Self:
        """Learn one task: a source's training split, or images with their labels. Classes may be new or known."""
        examples = _labelled(images, labels, test=False)
        self._require_whole()
        counts = collections.Counter(self.classes)
        counts.update(sorted(example.label for example in examples))
        if self.state is None and not self._totals:
            self.check(Workload(len(examples), len(examples), len(counts)))
        self.state = self.method.learn(self.state, examples, self._context(counts, scratch))
        self.classes, self.tasks = dict(counts), self.tasks + 1
        return self

    def scores(self, images: Iterable[Any]) -> Float[np.ndarray, "images classes"]:
        """A row per image (a path, a Pillow image or a uint8 array) and a column per class in `classes`."""
        self._require_learned()
        examples = _examples(images)
        if not examples:
            return np.zeros((0, len(self.classes)), np.float32)
        return self.method.scores(self.state, examples, self._context(self.classes))

    def predict(self, images: Iterable[Any], top: int = 5) -> list[Prediction]:
        if top < 1:
            raise UsageError(f"top must be at least 1, not {top}.")
        names = list(self.classes)
        ranked = (
            [Candidate(names[column], float(row[column])) for column in np.argsort(-row, kind="stable")[:top]]
            for row in self.scores(images)
        )
        return [Prediction(candidates[0].label, candidates) for candidates in ranked]

    def evaluate(self, images: Source | Iterable[Any], labels: Iterable[object] | None = None) -> Evaluation:
        """Score a source's test split (or all of it, if it has no splits), or images with their labels."""
        self._require_learned()
        examples = _labelled(images, labels, test=True)
        if unknown := sorted({example.label for example in examples} - self.classes.keys()):
            raise JaxcilError(f"The model has not learned {some(unknown)}. Learn those classes or leave them out.")
        hits = collections.defaultdict(list)
        for example, prediction in zip(examples, self.predict(examples, top=1), strict=True):
            hits[example.label].append(prediction.label == example.label)
        per_class = {name: 100 * sum(right) / len(right) for name, right in hits.items()}
        return Evaluation(100 * sum(map(sum, hits.values())) / len(examples), len(examples), per_class)

    def save(self, path: Source, *, keep: int = 1) -> None:
        """Write the model to a folder. A model already there stays whole until this one is."""
        self._require_learned()
        if keep < 1:
            raise UsageError(f"keep must be at least 1, not {keep}.")
        manifest = Manifest(
            method=self.method.name,
            settings=self.method.model_dump(mode="json"),
            seed=self.seed,
            tasks=self.tasks,
            classes=self.classes,
            checkpoints=self.checkpoints.identities,
        )
        snapshots.save(local_path(path), self.state, manifest.model_dump(), keep)

    @classmethod
    def load(cls, path: Source, *, checkpoints: Mapping[str, str] | None = None) -> Self:
        """Open a saved model. `checkpoints` maps the names it recorded to where those weights are now."""
        snapshot = snapshots.latest(local_path(path))
        if snapshot is None:
            raise JaxcilError(f"{path} holds no jaxcil model. Give a folder that `save` or `jaxcil run` wrote.")
        manifest = Manifest.read(snapshot)
        model = cls(manifest.method, seed=manifest.seed, **manifest.settings)
        model.classes, model.tasks = manifest.classes, manifest.tasks
        model.checkpoints = Checkpoints(manifest.checkpoints, checkpoints)
        with snapshots.reading(snapshot):
            model.state = model.method.restore(snapshots.read_arrays(snapshot))
        return model

    def _context(self, classes: Mapping[str, int], scratch: Scratch | None = None) -> Context:
        return Context(
            self.checkpoints,
            self.cache,
            self.seed,
            tuple(classes),
            np.array(list(classes.values())),
            scratch=scratch,
            progress=self.progress,
            **self._totals,
        )

    def _require_learned(self) -> None:
        if self.state is None:
            raise UsageError("This model has learned nothing yet. Call `learn` first.")
        self._require_whole()

    def _require_whole(self) -> None:
        if any(isinstance(leaf, jax.Array) and leaf.is_deleted() for leaf in jax.tree.leaves(self.state)):
            raise JaxcilError("An earlier `learn` stopped halfway through its update. Load the saved model again.")


def _examples(images: Any, labels: Iterable[object] | None = None) -> Sequence[Example]:
    ready = isinstance(images, Sequence) and labels is None and all(isinstance(item, Example) for item in images)
    return images if ready and not isinstance(images, str) else from_memory(images, labels)


def _labelled(images: Any, labels: Iterable[object] | None, *, test: bool) -> Sequence[Example]:
    if labels is None and isinstance(images, str | os.PathLike):
        dataset = open_source(images)
        return (dataset.test if test and dataset.test else dataset.train).examples
    examples = _examples(images, labels)
    if not examples or not all(example.label for example in examples):
        raise UsageError("Give a source, or at least one image and a label for each.")
    return examples
