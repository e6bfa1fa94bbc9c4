"""The model that users hold: it learns, forgets, predicts, and is saved."""

import collections
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float

from jaxcil import devices, hosts, methods, trees
from jaxcil.data import Example, given
from jaxcil.data.examples import class_name
from jaxcil.data.names import require_distinct
from jaxcil.data.screening import OnUnreadable, screened
from jaxcil.encoders.checkpoints import Checkpoints
from jaxcil.errors import JaxcilError, UnreadableError, UsageError, some, suggest
from jaxcil.methods.base import Workload
from jaxcil.methods.context import TEXTS, Context
from jaxcil.methods.predictor import Predictor
from jaxcil.model import concurrency, editing, identity, saving
from jaxcil.model.learner import Learner
from jaxcil.model.outcomes import Candidate, Change, Evaluation, Prediction
from jaxcil.progress import Progress, silent
from jaxcil.settings import Seed, Settings
from jaxcil.store import features
from jaxcil.store import model as stored
from jaxcil.store.features import FeatureCache
from jaxcil.store.files import local_path

Source = str | os.PathLike[str]
Images = Any  # Paths, Pillow images or uint8 arrays: one, or any number.

_FIRST_CHUNK = 4
_CPU_CHUNK, _ACCELERATOR_CHUNK = 256, 1024  # The most images that are classified at a time.
_BYTES_PER_IMAGE = 250_000  # A chunk of larger frames in memory is cut short.


class _Options(Settings):
    seed: Seed


class Classifier:
    """Learns classes a few at a time, and keeps none of their images.

    An unreadable image stops any method before it changes anything, unless `on_unreadable` is given: that
    is called with a message for each such image, and the rest go ahead.

    Threads may share a model. Changes take turns, and each takes effect at once as it ends, or not at all.
    """

    def __init__(self, method: str = methods.DEFAULT, *, seed: int = 1993, **settings: Any) -> None:
        self.seed = _Options.parse({"seed": seed}).seed
        self.progress: Progress = silent
        self.checkpoints = Checkpoints()
        self.change = Change()
        self._learner = Learner(methods.create(method, settings))
        self._unread: stored.Saved | None = None  # What only learning needs stays on disk until then.
        self._revisions: list[str] = []  # What it has been saved as, oldest first. Saving may replace any of them.
        self._changing, self._reading = concurrency.Lock(), concurrency.Lock()

    @property
    def method(self) -> methods.Method[Any]:
        return self._learner.method

    @property
    def classes(self) -> dict[str, int]:
        """Name to image count, in the order of the score columns."""
        return self._learner.active_classes

    @property
    def tasks(self) -> int:
        return self._learner.tasks

    @property
    def state(self) -> Any:
        return self._whole().active.state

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
        base, examples = self.context(), given.labelled(images, labels)
        readable = {class_name(key): str(name) for key, name in (names or {}).items()}
        if readable and not readable.keys() & {*self.classes, *(example.label for example in examples)}:
            raise UsageError(f"None of the names belongs to a class: they are for {some(list(readable))}.")
        with self._changing:
            work = functools.partial(editing.learn, self._whole(), names=readable, base=base, check=self.check)
            self._become(*screened(work, examples, on_unreadable))
        return self

    def learn_task(self, examples: Sequence[Example], base: Context, names: Mapping[str, str] | None = None) -> None:
        """Learn examples exactly as they are, duplicates included, as an experiment does.

        The head is updated in place, to save memory, so nothing else may use the model meanwhile.
        """
        with self._changing:
            self._become(self._whole().rename({}, names or {}, base).learn(examples, base), Change(len(examples)))

    def forget(
        self,
        images: Source | Images,
        labels: Iterable[object] | None = None,
        *,
        on_unreadable: OnUnreadable | None = None,
    ) -> Self:
        """Erase images from the model and the feature cache. A class with no images left is gone, with its name."""
        with self._changing:
            before, base = _learned(self._whole()), self.context(FeatureCache(writes=False))
            self._become(*editing.forget(before, given.to_forget(images, labels), base, on_unreadable))
        return self

    def retire(self, *classes: object) -> Self:
        """Stop predicting these classes, until they are learned again. Their images stay until they are forgotten."""
        with self._changing:
            before, retired = _learned(self._whole()), sorted({class_name(name) for name in classes})
            if unknown := [name for name in retired if name not in self.classes]:
                raise UsageError(f"The model has no class {unknown[0]!r}. {suggest(unknown[0], self.classes)}")
            after = before.retire(retired)
            features.erase([TEXTS])
            self._become(after, Change())
        return self

    def predict(self, images: Images, top: int = 5, *, on_unreadable: OnUnreadable | None = None) -> list[Prediction]:
        """Classify each image, in order. A folder stands for all the images under it."""
        faults: list[str] = []
        learner = self._learner  # One model answers for all the images, whatever another thread learns meanwhile.
        predictions = list(self._stream(lambda: learner, images, top, on_unreadable or faults.append, ramp=False))
        if faults:
            raise UnreadableError(*faults)
        return predictions

    def stream(
        self, images: Images, top: int = 5, *, on_unreadable: OnUnreadable | None = None
    ) -> Iterator[Prediction]:
        """Classify any number of images in constant memory. No feature is written to disk."""
        return self._stream(lambda: self._learner, images, top, on_unreadable, ramp=True)

    def scores(self, images: Images, base: Context | None = None) -> Float[np.ndarray, "images classes"]:
        """Compute the method's own scores, with a column for each of `classes`."""
        return _scores(_learned(self._learner), given.from_memory(images), base or self.context())

    def predictor(self) -> Predictor:
        """Give the pure function from pixels to `scores`, with its arrays."""
        learner = _learned(self._learner).active
        if (predictor := self.method.predictor(learner.state, learner.context(self.context()))) is None:
            raise UsageError(f"The method {self.method.name} has no predictor. Use `scores`.")
        return predictor

    def evaluate(
        self,
        images: Source | Images,
        labels: Iterable[object] | None = None,
        *,
        on_unreadable: OnUnreadable | None = None,
    ) -> Evaluation:
        """Score a source's test split (all of it, if it has no splits), or images with their labels."""
        learner, base = _learned(self._with_ledger()), self.context()
        classes, known = learner.active_classes, learner.ledger.rows_by_digest()
        examples = given.labelled(images, labels, test=True)
        require_distinct(dict.fromkeys(example.label for example in examples), classes)
        unknown = dict(collections.Counter(example.label for example in examples if example.label not in classes))

        def work(examples: Sequence[Example]) -> Evaluation:
            if not examples:
                others = f", only of {some(list(unknown))}" if unknown else ""
                raise JaxcilError(f"There are no readable images of the model's classes{others}.")
            observer, encode = identity.Observer(), functools.partial(learner.features, base=base)
            predictions = _predict(learner, observer.watching(examples), 1, base)
            identified, _ = identity.identify(learner.ledger, examples, base, encode, observer)
            learned = sum(example.digest in known for example in identified)
            return Evaluation.of([example.label for example in examples], predictions, unknown, learned)

        return screened(work, [example for example in examples if example.label in classes], on_unreadable)

    def save(self, path: Source, *, keep: int = 1, overwrite: bool = False) -> None:
        """Write the model to a folder. Only with `overwrite` does it replace another model than its own past self."""
        write = self.saver(path, keep=keep, overwrite=overwrite)
        if hosts.leads():
            write()
        hosts.anywhere(False)  # So that no host looks for the model too early.

    def saver(self, path: Source, *, keep: int = 1, overwrite: bool = False) -> Callable[[], None]:
        """Copy the model as it is now, and return the rest of `save`, which may run on another thread."""
        folder = local_path(path).resolve()
        if keep < 1:
            raise UsageError(f"keep must be at least 1, not {keep}.")
        with self._changing:
            learner = _learned(self._whole())
            manifest = stored.Manifest(
                method=self.method.name,
                settings=self.method.model_dump(mode="json"),
                seed=self.seed,
                tasks=learner.tasks,
                classes=dict(learner.classes),
                names=dict(learner.names),
                checkpoints=self.checkpoints.identities,
                origins={name: origin.seen_from(folder) for name, origin in self.checkpoints.origins().items()},
                summary=self.method.summary(learner.active.state),
                ancestors=self._revisions,
            )
            self._revisions.append(manifest.revision)
            state = hosts.gather(trees.pack(learner.state))
        return functools.partial(stored.save, folder, manifest, state, learner.ledger, keep=keep, overwrite=overwrite)

    @classmethod
    def load(cls, path: Source, *, checkpoints: Mapping[str, str] | None = None) -> Self:
        """Open a saved model. `checkpoints` maps the names it recorded to where those weights are now."""
        concurrency.require_unforked()
        saved = stored.load(path)
        manifest, learner = saved.manifest, saving.learner_of(saved, whole=False)
        model = cls(learner.method.name, seed=manifest.seed, **learner.method.model_dump())
        model._learner, model._unread, model._revisions = learner, saved, [*manifest.ancestors, manifest.revision]
        origins = {name: origin.beside(saved.folder) for name, origin in manifest.origins.items()}
        model.checkpoints = Checkpoints(manifest.checkpoints, checkpoints, origins)
        return model

    def check(self, workload: Workload) -> None:
        """Refuse now, before any work, a job that cannot run or would not fit in memory."""
        held = sum(leaf.nbytes for leaf in jax.tree.leaves(self._learner.state) if isinstance(leaf, jax.Array))
        copy = devices.Need("the model that answers meanwhile", held, "start a model with a lower `width`")
        devices.require_memory([*self.method.prepare(workload, self.context()), *([copy] if held else [])])

    def context(self, cache: FeatureCache | None = None) -> Context:
        """Make the surroundings for one job. The features that it computes stay in memory as long as it does."""
        concurrency.require_unforked()
        return Context(self.checkpoints, cache or FeatureCache(), self.seed, progress=self.progress)

    def _stream(
        self, current: Callable[[], Learner], images: Images, top: int, on_unreadable: OnUnreadable | None, ramp: bool
    ) -> Iterator[Prediction]:
        concurrency.require_unforked()
        _learned(current())
        if top < 1:
            raise UsageError(f"top must be at least 1, not {top}.")
        most = _CPU_CHUNK if devices.on_cpu() else _ACCELERATOR_CHUNK
        for number, chunk in enumerate(_chunks(given.stream(images), _FIRST_CHUNK if ramp else most, most)):
            unbatched = number == 0 and len(chunk) == 1  # Later on, the code for whole batches is already compiled.
            base = Context(self.checkpoints, FeatureCache(reads=False, writes=False), self.seed, unbatched=unbatched)
            yield from screened(functools.partial(_predict, current(), top=top, base=base), chunk, on_unreadable)
            chunk.clear()  # Its frames go before the next ones come.

    def _become(self, after: Learner, change: Change) -> None:
        before, classes = self._learner, self.classes
        change = change._replace(
            new_classes=[name for name in after.active_classes if name not in classes],
            removed_classes=[name for name in classes if name not in after.classes],
            renamed=not after.names.items() <= before.names.items(),
        )
        self._learner, self.change = after, change

    def _with_ledger(self) -> Learner:
        """Enough to score with and to know images by, without reading the head's large matrix."""
        with self._reading:
            return dataclasses.replace(self._learner, ledger=self._unread.ledger()) if self._unread else self._learner

    def _whole(self) -> Learner:
        with self._reading:
            if self._unread:
                self._learner, self._unread = saving.learner_of(self._unread, whole=True), None
        return _intact(self._learner)


def _chunks(examples: Iterable[Example], size: int, most: int) -> Iterator[list[Example]]:
    """Lists that double in length up to `most`, so that the first answers come early and the later ones cheaply."""
    chunk: list[Example] = []
    held = 0
    for example in examples:
        chunk.append(example)
        held += example.held_bytes
        if len(chunk) == size or (len(chunk) % _FIRST_CHUNK == 0 and held > most * _BYTES_PER_IMAGE):
            yield chunk
            chunk, held, size = [], 0, min(2 * size, most)
    if chunk:
        yield chunk


def _scores(learner: Learner, examples: Sequence[Example], base: Context) -> np.ndarray:
    if not examples:
        return np.zeros((0, len(learner.active_classes)), np.float32)
    return learner.method.scores(learner.active.state, examples, learner.active.context(base))


def _predict(learner: Learner, examples: Sequence[Example], top: int, base: Context) -> list[Prediction]:
    names, scores = list(learner.active_classes), _scores(learner, examples, dataclasses.replace(base, predicting=True))
    predictions = []
    for example, row, confidences in zip(examples, scores, learner.method.confidences(scores), strict=True):
        best = [Candidate(names[at], float(confidences[at])) for at in np.argsort(-row, kind="stable")[:top]]
        predictions.append(Prediction(example.name, *best[0], best))
    return predictions


def _learned(learner: Learner) -> Learner:
    if learner.state is None:
        raise UsageError("This model has learned nothing yet. Call `learn` first.")
    return _intact(learner)


def _intact(learner: Learner) -> Learner:
    if any(isinstance(leaf, jax.Array) and leaf.is_deleted() for leaf in jax.tree.leaves(learner.state)):
        raise JaxcilError("An earlier step stopped halfway through its update. Load the saved model again.")
    return learner
