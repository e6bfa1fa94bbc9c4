"""The closed-form method: encoders, optional first-task tuning, a join, a head, and an optional text term."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from pydantic import Field, model_validator

from jaxcil.data import Example
from jaxcil.devices import Need, Tree
from jaxcil.encoders import footprint
from jaxcil.encoders.image import ImageEncoder, InputSettings, Side
from jaxcil.encoders.transformer import Additions
from jaxcil.encoders.views import Resize
from jaxcil.heads import calibration, fusion, means, pad_classes
from jaxcil.heads.base import Head, Workload
from jaxcil.heads.names import Table, TextTerm
from jaxcil.methods import texts
from jaxcil.methods.base import DEFAULT_VIT, CheckpointName, Method
from jaxcil.methods.context import Context
from jaxcil.methods.predictor import Predictor
from jaxcil.methods.tuning import TuningSettings
from jaxcil.settings import OneOrMore, idle_if


class ClosedFormState(NamedTuple):
    head: Any
    additions: Additions | None = None  # Of the first encoder.
    texts: Table | None = None
    centres: Table | None = None  # Each class's mean image in the texts' space, by which names are judged.
    first_classes: Int[np.ndarray, ""] | int = 0  # How many classes the first task had.


@dataclasses.dataclass(frozen=True)
class _Scorer:
    head: Head[Any]
    term: TextTerm | None
    calibrate: bool
    joined: int  # The first so many encoders feed the head,
    aligned: int  # and this one's features meet the texts.

    def __call__(self, parameters: Tree, features: Sequence[Array]) -> Array:
        scales = parameters["scales"]  # 0 past the last class.
        with jax.default_matmul_precision("highest"):
            scores = self.head.scores(
                parameters["head"], fusion.join(features[: self.joined], calibrate=self.calibrate)
            )
            scores = jnp.pad(scores, [(0, 0), (0, max(len(scales) - scores.shape[1], 0))])[:, : len(scales)]
            scores = jnp.where(scales > 0, scores * scales, -jnp.inf)
            if self.term is None:
                return scores
            cosines = fusion.unit(features[self.aligned]) @ parameters["texts"].T
        return self.term.add(parameters["term"], scores, jnp.where(scales > 0, cosines, -jnp.inf))


class ClosedForm(InputSettings, Method[ClosedFormState]):
    """A subclass makes the head. It can then forget, retire, rename and resume as far as that head allows."""

    encoders: OneOrMore[CheckpointName] = (DEFAULT_VIT,)
    """Hub names or folders. Only the first is ever tuned."""
    image_size: Side | tuple[Side | None, ...] | None = None  # type: ignore[assignment]
    """Side of the input in pixels: one for all encoders, or a list of one each. `null` is a checkpoint's own."""
    frozen_resize: Resize = "squash"
    """As `resize`, for the other encoders."""
    ugc: bool = False
    """Scale each encoder's feature to unit length before joining."""
    balance: float = Field(0.0, ge=0, le=1)
    """Multiplies a small class's score by (a large class's count / its own) to this power."""

    @abc.abstractmethod
    def make_head(self) -> Head[Any]: ...

    def text_term(self) -> TextTerm | None:
        """Say how class names change the scores, if one of the encoders has a text tower."""
        return None

    def first_task(self, examples: Sequence[Example], context: Context) -> Additions | None:
        """Tune the first encoder."""
        return None

    def branches(self, additions: Additions | None, context: Context, fitting: bool = False) -> list[ImageEncoder]:
        """Open the encoders whose features are joined: to fit the head, or to score."""
        others = (self.open_encoder(index, context) for index in range(1, len(self.encoders)))
        return [dataclasses.replace(self.open_encoder(0, context), additions=additions), *others]

    def class_scales(self, state: ClosedFormState, context: Context) -> np.ndarray:
        return calibration.balance(context.counts, self.balance)

    def open_encoder(self, index: int, context: Context) -> ImageEncoder:
        """Open one of `encoders`. That may download it, so open only those that will run."""
        own = self.model_dump(include=set(InputSettings.model_fields))
        own["image_size"] = self.image_size[index] if isinstance(self.image_size, tuple) else self.image_size
        if index:
            own |= {"resize": self.frozen_resize, "interpolation": "auto", "pixel_scale": "checkpoint"}
        return ImageEncoder.of(context.checkpoints[self.encoders[index]], InputSettings(**own))

    def aligned_encoder(self, context: Context) -> ImageEncoder | None:
        """Open the untuned image tower whose features meet the names. One that is frozen anyway is free."""
        order = [*range(1, len(self.encoders)), 0] if self.text_term() else []
        encoders = (self.open_encoder(index, context) for index in order)
        return next((encoder for encoder in encoders if encoder.checkpoint.text), None)

    def learn(self, state: ClosedFormState | None, examples: Sequence[Example], context: Context) -> ClosedFormState:
        head, labels = self.make_head(), context.labels(examples)
        before = state or ClosedFormState(None, self.first_task(examples, context), first_classes=len(context.classes))
        features = self._joined(before.additions, examples, context)
        after = self._with_centres(self._with_texts(before, before.texts, context), examples, context, sign=1)
        fitted = state.head if state else self._start(features, labels, context)
        return after._replace(head=head.add(fitted, features, labels, context))  # Last, as it consumes the old one.

    def forget(self, state: ClosedFormState, examples: Sequence[Example], context: Context) -> ClosedFormState:
        features, labels = self._joined(state.additions, examples, context), context.labels(examples)
        after = self._with_centres(state, examples, context, sign=-1)
        return after._replace(head=self.make_head().remove(state.head, features, labels, context))  # type: ignore[attr-defined]

    def predictor(self, state: ClosedFormState, context: Context) -> Predictor:
        encoders, head = self.branches(state.additions, context), self.make_head().parameters(state.head)
        return self._predictor(encoders, head, self.aligned_encoder(context), state, context)

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        return self.make_head().confidences(scores)

    def learned_features(
        self, state: ClosedFormState | None, examples: Sequence[Example], context: Context
    ) -> np.ndarray | None:
        return self._joined(state.additions if state else None, examples, context)

    def why_permanent(self, task: int) -> str | None:
        return self.make_head().why_permanent(task)

    def keep_classes(self, state: ClosedFormState, kept: np.ndarray) -> ClosedFormState:
        head = self.make_head().select(state.head, np.flatnonzero(kept))
        names, centres = (None if table is None else table[kept] for table in (state.texts, state.centres))
        return ClosedFormState(head, state.additions, names, centres, int(kept[: state.first_classes].sum()))

    def rename(self, state: ClosedFormState, context: Context) -> ClosedFormState:
        return self._with_texts(state, None, context)

    def restore(self, saved: Mapping[str, Any]) -> ClosedFormState:
        return ClosedFormState(**saved)._replace(head=self.make_head().restore(saved["head"]))

    def prepare(self, workload: Workload, context: Context) -> list[Need]:
        joined, aligned = self.branches(None, context), self.aligned_encoder(context)
        dim = sum(encoder.tower.dim for encoder in joined)
        towers: list[Any] = [*joined, aligned, texts.encoder_of(aligned)] if aligned else joined
        return footprint.memory(towers, dim * workload.images) + self.make_head().memory(dim, workload)

    def summary(self, state: ClosedFormState) -> dict[str, float]:
        names = (
            term.summary(state.texts, state.centres) if state.texts is not None and (term := self.text_term()) else {}
        )
        return self.make_head().summary(state.head) | names

    def idle(self) -> dict[str, str]:
        return super().idle() | idle_if(len(self.encoders) == 1, "with one encoder", "frozen_resize")

    @model_validator(mode="after")
    def _a_size_for_each(self) -> Self:
        if isinstance(self.image_size, tuple) and len(self.image_size) != len(self.encoders):
            raise ValueError(
                f"image_size lists {len(self.image_size)} sizes for {len(self.encoders)} encoders. Give one each."
            )
        return self

    def _start(self, features: np.ndarray, labels: np.ndarray, context: Context) -> Any:
        return self.make_head().start(features, labels, context)

    def _predictor(
        self,
        joined: Sequence[ImageEncoder],
        head: Tree,
        aligned: ImageEncoder | None,
        state: ClosedFormState,
        context: Context,
    ) -> Predictor:
        encoders, term, place = list(joined), self.text_term(), 0
        parameters = {"head": head, "scales": pad_classes(self.class_scales(state, context), context.capacity)}
        if term and aligned and state.texts is not None:
            place = next((at for at, each in enumerate(joined) if each.key == aligned.key), len(joined))
            encoders += [aligned] if place == len(joined) else []
            parameters["texts"] = pad_classes(state.texts, context.capacity)
            parameters["term"] = term.parameters(state.texts, state.centres, context.counts, context.capacity)
        scorer = _Scorer(self.make_head(), term if "texts" in parameters else None, self.ugc, len(joined), place)
        return Predictor(encoders, parameters, scorer, len(context.classes))

    def _joined(self, additions: Additions | None, examples: Sequence[Example], context: Context) -> np.ndarray:
        encoders = self.branches(additions, context, fitting=True)
        return fusion.join([context.features(encoder, examples) for encoder in encoders], calibrate=self.ugc)

    def _with_texts(self, state: ClosedFormState, known: np.ndarray | None, context: Context) -> ClosedFormState:
        if not ((term := self.text_term()) and (encoder := self.aligned_encoder(context))):
            return state
        return state._replace(texts=texts.class_texts(known, encoder, term.templates, context, term.unit_first))

    def _with_centres(
        self, state: ClosedFormState, examples: Sequence[Example], context: Context, sign: int
    ) -> ClosedFormState:
        if not ((term := self.text_term()) and term.reads_centres and (encoder := self.aligned_encoder(context))):
            return state
        features, labels = fusion.unit(context.features(encoder, examples)), context.labels(examples)
        return state._replace(centres=means.update(state.centres, context.counts, features, labels, sign))


class Tuned(TuningSettings, ClosedForm):
    """The same, after small additions to the first encoder have been trained on the first task."""

    untuned_branch: bool = False
    """Also join the first encoder's feature as it was before tuning."""

    def first_task(self, examples: Sequence[Example], context: Context) -> Additions | None:
        return self.tune(self.open_encoder(0, context), examples, context)

    def branches(self, additions: Additions | None, context: Context, fitting: bool = False) -> list[ImageEncoder]:
        first, *others = super().branches(additions, context)
        return [first, *([self.open_encoder(0, context)] if self.untuned_branch else []), *others]

    def learned_features(
        self, state: ClosedFormState | None, examples: Sequence[Example], context: Context
    ) -> np.ndarray | None:
        return super().learned_features(state, examples, context) if state or not self.epochs else None

    def why_permanent(self, task: int) -> str | None:
        return "the first task's images tuned the encoder" if task == 0 and self.epochs else super().why_permanent(task)

    def prepare(self, workload: Workload, context: Context) -> list[Need]:
        return super().prepare(workload, context) + self.tuning_memory(self.open_encoder(0, context), workload)
