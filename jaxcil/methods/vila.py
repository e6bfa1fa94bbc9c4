"""VILA: Advancing Analytic Class-Incremental Learning through Vision-Language Calibration (arXiv 2602.13670).

Tune the first encoder on the first task and freeze it. Join its feature with those of other frozen
encoders (UGC), fit a ridge head task by task, and add text similarity to the best few classes (CSE).
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from jaxcil.encoders import prompts
from jaxcil.encoders.image import ImageEncoder
from jaxcil.encoders.transformer import Additions
from jaxcil.errors import UsageError
from jaxcil.heads.base import Head
from jaxcil.heads.buffered import RidgeSettings
from jaxcil.heads.means import MeansHead
from jaxcil.heads.names import Rescoring, TextTerm
from jaxcil.methods.base import DEFAULT_SIGLIP, DEFAULT_VIT
from jaxcil.methods.closed_form import ClosedFormState, Tuned
from jaxcil.methods.context import Context
from jaxcil.settings import OneOrMore, idle_if


class Vila(RidgeSettings, Tuned):
    name: ClassVar[str] = "vila"
    defaults: ClassVar = {"encoders": (DEFAULT_VIT, DEFAULT_SIGLIP), "ugc": True}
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

    def make_head(self) -> Head[Any]:
        return MeansHead() if self.head == "means" else super().make_head()

    def text_term(self) -> TextTerm | None:
        unit_first = self.text_average == "unit"
        term = Rescoring(templates=self.templates, weight=self.text_weight, unit_first=unit_first, top_k=self.top_k)
        return term if self.cse else None

    def branches(self, additions: Additions | None, context: Context, fitting: bool = False) -> list[ImageEncoder]:
        joined = self if self.dual_branch else self.model_copy(update={"encoders": self.encoders[:1]})
        first, *others = Tuned.branches(joined, additions, context)
        draw = (self.random_view, context.seed) if fitting and self.fit_view == "augmented" else None
        return [dataclasses.replace(first, draw=draw), *others]

    def class_scales(self, state: ClosedFormState, context: Context) -> np.ndarray:
        scales = super().class_scales(state, context)
        scales[: state.first_classes] *= self.first_task_scale
        return scales

    def aligned_encoder(self, context: Context) -> ImageEncoder | None:
        if (encoder := super().aligned_encoder(context)) is None and self.cse is True:
            raise UsageError("cse=true needs a CLIP or SigLIP checkpoint among `encoders`. Add one, or set cse=false.")
        return encoder

    def idle(self) -> dict[str, str]:
        idle = super().idle()
        if self.fit_view == "augmented":  # The random view then serves without training too.
            for key in ("augmentation", "flip", *(["min_area"] if self.augmentation == "crop" else [])):
                idle.pop(key, None)
        return {
            **idle,
            **idle_if(self.head == "means", "with head=means", *RidgeSettings.model_fields),
            **idle_if(not self.cse, "with cse=false", "top_k", "text_weight", "templates", "text_average"),
            **idle_if(not self.text_weight, "with text_weight=0", "top_k", "templates", "text_average"),
            **idle_if(not (self.cse or self.dual_branch), "with one encoder", "frozen_resize"),
        }
