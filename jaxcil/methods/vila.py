"""VILA: Advancing Analytic Class-Incremental Learning through Vision-Language Calibration (arXiv 2602.13670).

Tune the first encoder on the first task and freeze it. Join its feature with those of other frozen
encoders (UGC), fit a ridge head task by task, and add text similarity to the best few classes (CSE).
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field

from jaxcil.data import Example
from jaxcil.devices import Need
from jaxcil.encoders import footprint, prompts
from jaxcil.encoders.image import ImageEncoder, InputSettings
from jaxcil.encoders.text import TextEncoder
from jaxcil.encoders.transformer import Additions
from jaxcil.encoders.views import Resize
from jaxcil.errors import UsageError
from jaxcil.heads import analytic, fusion, means
from jaxcil.methods.base import DEFAULT_VIT, CheckpointName, Method, Workload
from jaxcil.methods.context import Context
from jaxcil.settings import OneOrMore
from jaxcil.training import budget, tuning


class VilaState(NamedTuple):
    additions: Additions | None
    head: analytic.AnalyticHead | means.Means
    texts: Float[np.ndarray, "classes dim"] | None
    first_classes: Int[np.ndarray, ""]  # How many classes the first task had.


class Vila(analytic.AnalyticSettings, tuning.TuningSettings, InputSettings, Method[VilaState]):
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

    encoders: OneOrMore[CheckpointName] = (
        DEFAULT_VIT,
        "google/siglip-base-patch16-224",
    )
    """Hub names or folders. The first is tuned and the others stay frozen."""
    frozen_resize: Resize = "squash"
    """As `resize`, for the other encoders."""
    fit_view: Literal["evaluation", "augmented"] = "evaluation"
    """`augmented` fits the head on one random crop of each image for the first encoder."""
    dual_branch: bool = True
    """Join the features of all encoders. Otherwise the others serve CSE alone."""
    ugc: bool = True
    """Scale each encoder's feature to unit length before joining."""
    head: Literal["rls", "means"] = "rls"
    """`means` replaces the buffer and the ridge head with the cosine to class means."""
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
        labels, classes = context.labels(examples), len(context.classes)
        additions = state.additions if state else self._tune(examples, labels, context)
        features = self._features(examples, context, additions, augmented=self.fit_view == "augmented")
        texts = self._texts(state.texts if state else None, context)
        # The head comes last because its update consumes the old state, and so nothing may fail after it.
        head: Any = state.head if state else None
        if self.head == "means":
            head = means.update(head, context.counts, features, labels)
        else:
            head = head or analytic.init(self, features, labels, seed=context.seed, progress=context.progress)
            room = max(classes, context.total_classes or 0)
            head = analytic.fit(head, features, labels, classes=room, progress=context.progress)
        return VilaState(additions, head, texts, state.first_classes if state else np.array(classes))

    def scores(self, state: VilaState, examples: Sequence[Example], context: Context) -> np.ndarray:
        features = self._features(examples, context, state.additions)
        if isinstance(state.head, analytic.AnalyticHead):
            scores = analytic.scores(state.head, features, len(context.classes))
        else:
            scores = means.scores(state.head, features)
        scores[:, : state.first_classes] *= self.first_task_scale
        if state.texts is None or (reader := self._reader(context)) is None:
            return scores
        cosines = fusion.unit(context.features(reader, examples)) @ state.texts.T
        return fusion.rescore(scores, cosines, top_k=self.top_k, weight=self.text_weight)

    def restore(self, saved: Mapping[str, Any]) -> VilaState:
        state = VilaState(**saved)
        return state._replace(head=analytic.restore(saved["head"])) if self.head == "rls" else state

    def prepare(self, workload: Workload, context: Context) -> list[Need]:
        branches = self._branches(context)
        dim = sum(branch.tower.dim for branch in branches)
        towers: list[ImageEncoder | TextEncoder] = [*branches]
        if reader := self._reader(context):
            towers += [reader, TextEncoder(reader.checkpoint, self.dtype)]
        # The cache holds each feature, and scoring makes two more copies.
        needs = [Need("the features", 12 * dim * workload.images, "use fewer images", on_host=True)]
        needs += footprint.memory(towers)
        if self.head == "rls":
            needs += analytic.memory(self, dim, workload.classes, workload.first_images)
        return needs + (budget.memory(branches[0].tower, self.batch_size) if self.epochs else [])

    def summary(self, state: VilaState) -> dict[str, Any]:
        return {"ridge": float(state.head.solver.ridge)} if isinstance(state.head, analytic.AnalyticHead) else {}

    def _encoders(self, context: Context) -> list[ImageEncoder]:
        first, *others = (context.checkpoints[name] for name in self.encoders)
        frozen = InputSettings(image_size=self.image_size, resize=self.frozen_resize, dtype=self.dtype)
        return [ImageEncoder.of(first, self), *(ImageEncoder.of(other, frozen) for other in others)]

    def _branches(self, context: Context) -> list[ImageEncoder]:
        return self._encoders(context)[: None if self.dual_branch else 1]

    def _reader(self, context: Context) -> ImageEncoder | None:
        """The frozen image tower whose features CSE compares with text. One that is frozen anyway is free."""
        first, *others = self._encoders(context)
        reader = next((encoder for encoder in [*others, first] if encoder.checkpoint.text), None)
        if self.cse is True and reader is None:
            raise UsageError("cse=true needs a CLIP or SigLIP checkpoint among `encoders`. Add one, or set cse=false.")
        return reader if self.cse else None

    def _tune(self, examples: Sequence[Example], labels: np.ndarray, context: Context) -> Additions | None:
        if not self.epochs:
            return None
        encoder = self._encoders(context)[0]
        return tuning.tune(
            self,
            encoder,
            examples,
            labels,
            seed=context.seed,
            scratch=context.scratch,
            progress=context.progress,
        )

    def _features(
        self,
        examples: Sequence[Example],
        context: Context,
        additions: Additions | None,
        augmented: bool = False,
    ) -> np.ndarray:
        first, *others = self._branches(context)
        draw = (tuning.AUGMENTATION, context.seed) if augmented else None
        branches = [dataclasses.replace(first, additions=additions, draw=draw), *others]
        return fusion.join([context.features(branch, examples) for branch in branches], calibrate=self.ugc)

    def _texts(self, known: np.ndarray | None, context: Context) -> np.ndarray | None:
        """The table of class texts, with a row added for each new class."""
        names = context.classes[0 if known is None else len(known) :]
        if not names or (reader := self._reader(context)) is None:
            return known
        encoder = TextEncoder(reader.checkpoint, self.dtype)
        features = context.text_features(encoder, prompts.prompts(names, self.templates))
        rows = fusion.class_texts(
            features.reshape(len(names), len(self.templates), -1), unit_first=self.text_average == "unit"
        )
        return rows if known is None else np.concatenate([known, rows])
