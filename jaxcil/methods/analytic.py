"""The default method: frozen features, a ridge head, a multiplier for small classes, and names where they help.

It takes no gradient step, and its model is the same whatever the order or grouping of the images.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from jaxcil.data import Example
from jaxcil.devices import Need
from jaxcil.encoders import prompts
from jaxcil.encoders.image import ImageEncoder
from jaxcil.heads import buffered, calibration, fusion, means
from jaxcil.methods import branches
from jaxcil.methods.base import Method, Workload
from jaxcil.methods.context import Context
from jaxcil.settings import OneOrMore


class AnalyticState(NamedTuple):
    head: buffered.RidgeHead
    texts: branches.Texts | None
    centres: means.Means | None  # Each class's mean image in the texts' space, by which names are judged.


class Analytic(buffered.RidgeSettings, branches.BranchSettings, Method[AnalyticState]):
    name: ClassVar[str] = "analytic"
    # A search would tie the ridge to whichever images came first.
    defaults: ClassVar = {"resize": "squash", "width": 8192, "solver": "gram", "ridge": 0.15, "balance": 0.55}
    legacy: ClassVar = {"guard_names": False}

    text_weight: float = Field(1.0, ge=0)
    """Weight of the class names, once they have earned trust. 0 ignores them."""
    guard_names: bool = True
    """Names settle only close calls, between classes that they tell apart. Without this they gain more, or lose."""
    templates: OneOrMore[prompts.Template] = ("a photo of a {}.", "a blurry photo of a {}.")
    """Sentences with `{}` for the class name."""

    def learn(self, state: AnalyticState | None, examples: Sequence[Example], context: Context) -> AnalyticState:
        features = self.learned_features(state, examples, context)
        texts = branches.class_texts(state.texts if state else None, self._reader(context), self.templates, context)
        centres = self._centres(state, examples, context, sign=1)
        head = buffered.learn(self, state.head if state else None, features, context.labels(examples), context)
        return AnalyticState(head, texts, centres)

    def forget(self, state: AnalyticState, examples: Sequence[Example], context: Context) -> AnalyticState:
        features = self.learned_features(state, examples, context)
        centres = self._centres(state, examples, context, sign=-1)
        return AnalyticState(
            buffered.forget(state.head, features, context.labels(examples), context), state.texts, centres
        )

    def scores(self, state: AnalyticState, examples: Sequence[Example], context: Context) -> np.ndarray:
        features = self.learned_features(state, examples, context)
        scores = buffered.scores(state.head.buffer, state.head.solver.weights, features)[:, : len(context.classes)]
        scores = calibration.balance(scores, context.counts, self.balance)
        if state.texts is None or (reader := self._reader(context)) is None:
            return scores
        cosines = branches.class_cosines(reader, state.texts, examples, context)
        affinity = state.centres @ state.texts.T
        return calibration.add_names(
            scores, cosines, affinity, context.counts, self.text_weight, guard=self.guard_names
        )

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        return calibration.confidences(scores)

    def learned_features(
        self, state: AnalyticState | None, examples: Sequence[Example], context: Context
    ) -> np.ndarray:
        return fusion.join([context.features(each, examples) for each in self.open_encoders(context)], calibrate=True)

    def why_permanent(self, task: int) -> str | None:
        return buffered.why_permanent(self, task)

    def keep_classes(self, state: AnalyticState, kept: np.ndarray) -> AnalyticState:
        texts, centres = (None if table is None else table[kept] for table in (state.texts, state.centres))
        return AnalyticState(buffered.keep_classes(self, state.head, kept), texts, centres)

    def rename(self, state: AnalyticState, context: Context) -> AnalyticState:
        return state._replace(texts=branches.class_texts(None, self._reader(context), self.templates, context))

    def restore(self, saved: Mapping[str, Any]) -> AnalyticState:
        return AnalyticState(**saved)._replace(head=buffered.restore(self, saved["head"]))

    def prepare(self, workload: Workload, context: Context) -> list[Need]:
        encoders = self.open_encoders(context)
        head = buffered.memory(self, sum(each.tower.dim for each in encoders), workload.classes, workload.first_images)
        return branches.memory(encoders, self._reader(context), workload) + head

    def passes(self, state: AnalyticState, context: Context) -> list[ImageEncoder]:
        return self.open_encoders(context)

    def summary(self, state: AnalyticState) -> dict[str, Any]:
        trust = {} if state.texts is None else {"name_trust": calibration.name_trust(state.centres @ state.texts.T)}
        return buffered.summary(state.head) | trust

    def _reader(self, context: Context) -> ImageEncoder | None:
        return self.open_reader(context) if self.text_weight else None

    def _centres(
        self, state: AnalyticState | None, examples: Sequence[Example], context: Context, sign: int
    ) -> means.Means | None:
        if (reader := self._reader(context)) is None:
            return None
        features = fusion.unit(context.features(reader, examples))
        return means.update(state.centres if state else None, context.counts, features, context.labels(examples), sign)
