"""VILA: Advancing Analytic Class-Incremental Learning through Vision-Language Calibration (arXiv 2602.13670).

Tune the first encoder on the first task and freeze it. Join its feature with those of other frozen
encoders (UGC), fit a ridge head task by task, and add text similarity to the best few classes (CSE).
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from jaxtyping import Int
from pydantic import Field

from jaxcil.data import Example
from jaxcil.devices import Need
from jaxcil.encoders import prompts
from jaxcil.encoders.image import ImageEncoder
from jaxcil.encoders.transformer import Additions
from jaxcil.errors import UsageError
from jaxcil.heads import buffered, calibration, fusion, means
from jaxcil.methods import branches, tuning
from jaxcil.methods.base import Method, Workload
from jaxcil.methods.context import Context
from jaxcil.settings import OneOrMore


class VilaState(NamedTuple):
    additions: Additions | None
    head: buffered.RidgeHead | means.Means
    texts: branches.Texts | None
    first_classes: Int[np.ndarray, ""]  # How many classes the first task had.


class Vila(buffered.RidgeSettings, tuning.TuningSettings, branches.BranchSettings, Method[VilaState]):
    name: ClassVar[str] = "vila"
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "authors": {
            "ridge": "hold-out",
            "first_task_scale": 0.9,
            "fit_view": "augmented",
            "resize": "crop",
            "pixel_scale": "unit",
        },
        "paper": {
            "optimizer": "adamw",
            "ridge": "leave-one-out",
            "max_ridge": 1.0,
            "buffer": "gaussian",
            "text_weight": 1.0,
            "top_k": 5,
            "text_average": "raw",
        },
    }

    fit_view: Literal["evaluation", "augmented"] = "evaluation"
    """`augmented` fits the head on one random crop of each image for the first encoder."""
    dual_branch: bool = True
    """Join the features of all encoders. Otherwise the others serve CSE alone."""
    untuned_branch: bool = False
    """Also join the first encoder's feature as it was before tuning."""
    ugc: bool = True
    """Scale each encoder's feature to unit length before joining."""
    head: Literal["rls", "means"] = "rls"
    """`means` replaces the buffer and the ridge head with the cosine to class means."""
    logits: Literal["dot", "cosine"] = "dot"
    """How the ridge head's features meet its weights."""
    first_task_scale: float = Field(1.0, gt=0)
    """Multiplies the scores of the first task's classes."""
    cse: bool | Literal["auto"] = "auto"
    """Rescore with class names. `auto` does so if one of the encoders has a text tower."""
    top_k: int = Field(6, ge=1)
    """How many of the best classes are rescored."""
    text_weight: float = Field(0.25, ge=0)
    """Weight of the image-text cosine."""
    templates: OneOrMore[prompts.Template] = prompts.TEMPLATES
    """Sentences with `{}` for the class name. By default the paper's 19."""
    text_average: Literal["unit", "raw"] = "unit"
    """Whether the templates' features are scaled to unit length before averaging."""

    def learn(self, state: VilaState | None, examples: Sequence[Example], context: Context) -> VilaState:
        labels = context.labels(examples)
        additions = state.additions if state else self.tune(self.open_encoder(0, context), examples, context)
        features = self._features(examples, context, additions, fitting=True)
        texts = self._texts(state.texts if state else None, context)
        head: Any = state.head if state else None
        if self.head == "means":
            head = means.update(head, context.counts, features, labels)
        else:
            head = buffered.learn(self, head, features, labels, context)
        return VilaState(additions, head, texts, state.first_classes if state else np.array(len(context.classes)))

    def forget(self, state: VilaState, examples: Sequence[Example], context: Context) -> VilaState:
        features, labels = self.learned_features(state, examples, context), context.labels(examples)
        if isinstance(state.head, buffered.RidgeHead):
            return state._replace(head=buffered.forget(state.head, features, labels, context))
        return state._replace(head=means.update(state.head, context.counts, features, labels, sign=-1))

    def scores(self, state: VilaState, examples: Sequence[Example], context: Context) -> np.ndarray:
        features = self._features(examples, context, state.additions)
        if isinstance(state.head, buffered.RidgeHead):
            scores = buffered.scores(state.head.buffer, state.head.solver.weights, features, self.logits == "cosine")
        else:
            scores = means.scores(state.head, features)
        scores = calibration.balance(scores[:, : len(context.classes)], context.counts, self.balance)
        scores[:, : state.first_classes] *= self.first_task_scale
        if state.texts is None or (reader := self._reader(context)) is None:
            return scores
        cosines = branches.class_cosines(reader, state.texts, examples, context)
        return fusion.rescore(scores, cosines, top_k=self.top_k, weight=self.text_weight)

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        if self.head == "rls":
            return calibration.confidences(scores)
        return super().confidences(means.COSINE_SCALE * scores)

    def learned_features(self, state: VilaState, examples: Sequence[Example], context: Context) -> np.ndarray:
        return self._features(examples, context, state.additions, fitting=True)

    def why_permanent(self, task: int) -> str | None:
        if task == 0 and self.epochs:
            return "the first task's images tuned the encoder"
        return buffered.why_permanent(self, task) if self.head == "rls" else None

    def keep_classes(self, state: VilaState, kept: np.ndarray) -> VilaState:
        head = state.head
        head = buffered.keep_classes(self, head, kept) if isinstance(head, buffered.RidgeHead) else head[kept]
        texts = None if state.texts is None else state.texts[kept]
        return VilaState(state.additions, head, texts, np.array(kept[: state.first_classes].sum()))

    def rename(self, state: VilaState, context: Context) -> VilaState:
        return state._replace(texts=self._texts(None, context))

    def restore(self, saved: Mapping[str, Any]) -> VilaState:
        state = VilaState(**saved)
        return state._replace(head=buffered.restore(self, saved["head"])) if self.head == "rls" else state

    def prepare(self, workload: Workload, context: Context) -> list[Need]:
        joined = self._joined(context)
        needs = branches.memory(joined, self._reader(context), workload)
        if self.head == "rls":
            dim = sum(encoder.tower.dim for encoder in joined)
            needs += buffered.memory(self, dim, workload.classes, workload.first_images)
        return needs + self.tuning_memory(joined[0], workload)

    def passes(self, state: VilaState, context: Context) -> list[ImageEncoder]:
        (first, *others), reader = self._joined(context), self._reader(context)
        joined = [dataclasses.replace(first, additions=state.additions), *others]
        return joined + ([reader] if reader and all(reader.key != each.key for each in joined) else [])

    def summary(self, state: VilaState) -> dict[str, Any]:
        return buffered.summary(state.head) if isinstance(state.head, buffered.RidgeHead) else {}

    def _joined(self, context: Context) -> list[ImageEncoder]:
        first, *others = self.open_encoders(context) if self.dual_branch else [self.open_encoder(0, context)]
        return [first, *([first] if self.untuned_branch else []), *others]

    def _reader(self, context: Context) -> ImageEncoder | None:
        reader = self.open_reader(context) if self.cse else None
        if self.cse is True and reader is None:
            raise UsageError("cse=true needs a CLIP or SigLIP checkpoint among `encoders`. Add one, or set cse=false.")
        return reader

    def _features(
        self, examples: Sequence[Example], context: Context, additions: Additions | None, fitting: bool = False
    ) -> np.ndarray:
        first, *others = self._joined(context)
        draw = (self.random_view, context.seed) if fitting and self.fit_view == "augmented" else None
        encoders = [dataclasses.replace(first, additions=additions, draw=draw), *others]
        return fusion.join([context.features(encoder, examples) for encoder in encoders], calibrate=self.ugc)

    def _texts(self, known: branches.Texts | None, context: Context) -> branches.Texts | None:
        return branches.class_texts(known, self._reader(context), self.templates, context, self.text_average == "unit")
