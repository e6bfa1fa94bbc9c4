"""The model that users hold: it learns, forgets, predicts, and is saved."""

import collections
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float

from jaxcil import devices, hosts, methods, reconcile, saving
from jaxcil.data import Example, given
from jaxcil.data.examples import class_name
from jaxcil.data.screening import OnUnreadable, screened
from jaxcil.encoders.checkpoints import Checkpoints
from jaxcil.errors import JaxcilError, UnreadableError, UsageError, some, suggest
from jaxcil.learner import Learner
from jaxcil.methods.base import Workload
from jaxcil.methods.context import Context
from jaxcil.outcomes import Candidate, Change, Evaluation, Prediction
from jaxcil.progress import Progress, silent
from jaxcil.settings import Seed, Settings
from jaxcil.store.features import FeatureCache

Source = str | os.PathLike[str]
Images = Any  # Paths, Pillow images or uint8 arrays: one, or any number.

_CHUNK = 256  # Predictions stream this many images at a time.


class _Options(Settings):
    seed: Seed


class Classifier:
    """Learns classes a few at a time, and keeps none of their images.

    An unreadable image stops any method before it changes anything, unless `on_unreadable` is given: that
    is called with a message for each such image, and the rest go ahead.
    """

    def __init__(self, method: str = methods.DEFAULT, *, seed: int = 1993, **settings: Any) -> None:
        self.seed = _Options.parse({"seed": seed}).seed
        devices.keep_compilations()
        self.progress: Progress = silent
        self.checkpoints = Checkpoints()
        self.change = Change()
        self._learner = Learner(methods.create(method, settings))
        self._unread: Callable[[], Learner] | None = None  # What only learning needs stays on disk until then.
        self._history = saving.History()

    @property
    def method(self) -> methods.Method[Any]:
        return self._learner.method

    @property
    def classes(self) -> dict[str, int]:
        """Name to image count, in the order of the score columns."""
        return dict(self._learner.classes)

    @property
    def tasks(self) -> int:
        return self._learner.tasks

    @property
    def state(self) -> Any:
        return self._whole().state

    def learn(
        self,
        images: Source | Images,
        labels: Iterable[object] | None = None,
        *,
        names: Mapping[Any, str] | None = None,
        on_unreadable: OnUnreadable | None = None,
    ) -> Self:
        """Learn a source's training split, or images with their labels. `names` gives classes readable names.

        Only what is new is learned, and an image that now has another label is relabelled.
        """
        examples, before, base = given.labelled(images, labels), self._whole(), self.context()
        readable = {class_name(key): str(name) for key, name in (names or {}).items()}
        if readable and not readable.keys() & {*before.classes, *(example.label for example in examples)}:
            raise UsageError(f"None of the names belongs to a class: they are for {some(list(readable))}.")
        reconcile.report_shared([example for example in examples if not example.fault])

        def work(examples: Sequence[Example]) -> tuple[Learner, Change]:
            additions, removals, new, moved = reconcile.to_learn(before, examples)
            if additions:
                classes = len({*before.classes, *(example.label for example in additions)})
                count = len(additions)
                self.check(Workload(0 if before.tasks else count, images=count, classes=classes, largest_task=count))
            elif not before.tasks:
                raise JaxcilError("None of the images can be read, so there is nothing to learn.")
            before.require_reversible(removals, base, "relabel")
            after = before.rename(readable, base)
            after = (after.learn(additions, base) if additions else after).forget(removals, base)
            return after, Change(new, moved, known=len({example.digest for example in examples}) - new - moved)

        self._become(*screened(work, examples, on_unreadable))
        return self

    def learn_task(self, examples: Sequence[Example], base: Context, names: Mapping[str, str] | None = None) -> None:
        """Learn examples exactly as they are, duplicates included, as an experiment does."""
        self._become(self._whole().rename(names or {}, base).learn(examples, base), Change(learned=len(examples)))

    def forget(self, images: Source | Images, labels: Iterable[object] | None = None) -> Self:
        """Remove images exactly, as if they had never been learned. A class with no images left is gone."""
        before, base = _learned(self._whole()), self.context()
        examples = given.to_forget(images, labels)

        def work(examples: Sequence[Example]) -> tuple[Learner, Change]:
            removals = reconcile.to_forget(before, examples)
            before.require_reversible(removals, base, "forget")
            return before.forget(removals, base), Change(forgotten=len({each.example.digest for each in removals}))

        self._become(*screened(work, examples, None))
        return self

    def retire(self, *classes: object) -> Self:
        """Never predict these classes again. Their images' effect on the others stays until they are forgotten."""
        before, retired = _learned(self._whole()), {class_name(name) for name in classes}
        if unknown := sorted(retired - before.classes.keys()):
            raise UsageError(f"The model has no class {unknown[0]!r}. {suggest(unknown[0], before.classes)}")
        self._become(before.keep_classes(np.array([name not in retired for name in before.classes])), Change())
        return self

    def predict(self, images: Images, top: int = 5, *, on_unreadable: OnUnreadable | None = None) -> list[Prediction]:
        """A prediction for each image, in order. A folder stands for all the images under it."""
        faults: list[str] = []
        predictions = list(self.stream(images, top, on_unreadable=on_unreadable or faults.append))
        if faults:
            raise UnreadableError(*faults)
        return predictions

    def stream(
        self, images: Images, top: int = 5, *, on_unreadable: OnUnreadable | None = None
    ) -> Iterator[Prediction]:
        """As `predict`, for any number of images in constant memory. No feature is written to disk."""
        _learned(self._learner)
        if top < 1:
            raise UsageError(f"top must be at least 1, not {top}.")
        for chunk in itertools.batched(given.stream(images), _CHUNK, strict=False):
            base = Context(self.checkpoints, FeatureCache(on_disk=False), self.seed, singly=len(chunk) == 1)
            yield from screened(functools.partial(self._predict, top=top, base=base), chunk, on_unreadable)

    def scores(self, images: Images, base: Context | None = None) -> Float[np.ndarray, "images classes"]:
        """The method's own scores, with a column for each of `classes`."""
        learner, examples = _learned(self._learner), given.from_memory(images)
        if not examples:
            return np.zeros((0, len(learner.classes)), np.float32)
        return self.method.scores(learner.state, examples, learner.context(base or self.context()))

    def evaluate(
        self,
        images: Source | Images,
        labels: Iterable[object] | None = None,
        *,
        on_unreadable: OnUnreadable | None = None,
    ) -> Evaluation:
        """Score a source's test split (all of it, if it has no splits), or images with their labels."""
        classes, base = _learned(self._learner).classes, self.context()
        examples = given.labelled(images, labels, test=True)
        unknown = dict(collections.Counter(example.label for example in examples if example.label not in classes))

        def work(examples: Sequence[Example]) -> Evaluation:
            if not examples:
                others = f", only of {some(list(unknown))}" if unknown else ""
                raise JaxcilError(f"There are no readable images of the model's classes{others}.")
            return Evaluation.of([example.label for example in examples], self._predict(examples, 1, base), unknown)

        return screened(work, [example for example in examples if example.label in classes], on_unreadable)

    def save(self, path: Source, *, keep: int = 1, overwrite: bool = False) -> None:
        """Write the model to a folder. Only with `overwrite` does it replace another model than its own past self."""
        write = self.saver(path, keep=keep, overwrite=overwrite)
        if hosts.leads():
            write()
        hosts.anywhere(False)  # So that no host looks for the model too early.

    def saver(self, path: Source, *, keep: int = 1, overwrite: bool = False) -> Callable[[], None]:
        """Copy the model as it is now, and return the rest of `save`, which may run on another thread."""
        learner = _learned(self._whole())
        return self._history.saver(path, learner, self.seed, self.checkpoints, keep=keep, overwrite=overwrite)

    @classmethod
    def load(cls, path: Source, *, checkpoints: Mapping[str, str] | None = None) -> Self:
        """Open a saved model. `checkpoints` maps the names it recorded to where those weights are now."""
        loaded = saving.load(path, checkpoints)
        model = cls(loaded.learner.method.name, seed=loaded.seed, **loaded.learner.method.model_dump())
        model._learner, model._unread = loaded.learner, loaded.complete
        model.checkpoints, model._history = loaded.checkpoints, loaded.history
        return model

    def check(self, workload: Workload) -> None:
        """Refuse now, before any work, a job that cannot run or would not fit in memory."""
        devices.require_memory(self.method.prepare(workload, self.context()))

    def context(self) -> Context:
        """Surroundings for one job. The features that it computes stay in memory as long as it does."""
        return Context(self.checkpoints, FeatureCache(), self.seed, progress=self.progress)

    def _predict(self, examples: Sequence[Example], top: int, base: Context) -> list[Prediction]:
        names, scores = list(self._learner.classes), self.scores(examples, base)
        predictions = []
        for example, row, confidences in zip(examples, scores, self.method.confidences(scores), strict=True):
            best = [Candidate(names[at], float(confidences[at])) for at in np.argsort(-row, kind="stable")[:top]]
            predictions.append(Prediction(example.name, *best[0], best))
        return predictions

    def _become(self, after: Learner, change: Change) -> None:
        before, self._learner = self._learner, after
        self.change = change._replace(
            new_classes=[name for name in after.classes if name not in before.classes],
            removed_classes=[name for name in before.classes if name not in after.classes],
            renamed=after.names != before.names,
        )

    def _whole(self) -> Learner:
        if self._unread:
            self._learner, self._unread = self._unread(), None
        return _intact(self._learner)


def _learned(learner: Learner) -> Learner:
    if learner.state is None:
        raise UsageError("This model has learned nothing yet. Call `learn` first.")
    return _intact(learner)


def _intact(learner: Learner) -> Learner:
    if any(isinstance(leaf, jax.Array) and leaf.is_deleted() for leaf in jax.tree.leaves(learner.state)):
        raise JaxcilError("An earlier step stopped halfway through its update. Load the saved model again.")
    return learner
