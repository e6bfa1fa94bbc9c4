"""Zero-shot classification: the class whose name lies nearest to the image. It learns nothing but names."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from jaxcil.data import Example
from jaxcil.devices import Need
from jaxcil.encoders import footprint, prompts
from jaxcil.heads import pad_classes
from jaxcil.heads.names import ZERO_SHOT_SCALE
from jaxcil.methods import texts
from jaxcil.methods.base import DEFAULT_SIGLIP, CheckpointName, Method, OneEncoder, Workload
from jaxcil.methods.context import Context
from jaxcil.methods.predictor import Predictor, cosine_scores
from jaxcil.settings import OneOrMore

State = dict[str, Any]


class ZeroShot(OneEncoder, Method[State]):
    name: ClassVar[str] = "zero-shot"

    encoders: OneOrMore[CheckpointName] = Field((DEFAULT_SIGLIP,), max_length=1)
    """One CLIP or SigLIP checkpoint."""
    templates: OneOrMore[prompts.Template] = prompts.TEMPLATES
    """Sentences with `{}` for the class name. By default the VILA paper's 19."""

    def learn(self, state: State | None, examples: Sequence[Example], context: Context) -> State:
        known = state["texts"] if state else None
        return {"texts": texts.class_texts(known, self.pretrained(context), self.templates, context)}

    def predictor(self, state: State, context: Context) -> Predictor:
        table = pad_classes(state["texts"], context.capacity)
        return Predictor([self.pretrained(context)], table, cosine_scores, len(context.classes))

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        return super().confidences(ZERO_SHOT_SCALE * scores)

    def why_permanent(self, task: int) -> None:
        return None

    def forget(self, state: State, examples: Sequence[Example], context: Context) -> State:
        return state

    def keep_classes(self, state: State, kept: np.ndarray) -> State:
        return {"texts": state["texts"][kept]}

    def rename(self, state: State, context: Context) -> State:
        return self.learn(None, [], context)

    def prepare(self, workload: Workload, context: Context) -> list[Need]:
        encoder = self.pretrained(context)
        return footprint.memory([encoder, texts.encoder_of(encoder)], encoder.tower.dim * workload.images)
