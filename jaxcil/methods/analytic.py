"""The default method: frozen features, a ridge head that weighs them, and class names where they help.

It takes no gradient step, and its model is the same whatever the order or grouping of the images.
"""

import dataclasses
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, model_validator

from jaxcil import devices
from jaxcil.encoders import prompts
from jaxcil.encoders.image import ImageEncoder
from jaxcil.heads.base import Head
from jaxcil.heads.buffered import RidgeSettings
from jaxcil.heads.names import TextTerm, TrustedNames, UnguardedNames
from jaxcil.heads.weighed import Parts, WeighedHead, WeighedState
from jaxcil.methods.base import DEFAULT_SIGLIP, DEFAULT_VIT
from jaxcil.methods.closed_form import ClosedForm, ClosedFormState
from jaxcil.methods.context import Context
from jaxcil.methods.predictor import Predictor, cascade
from jaxcil.settings import OneOrMore, idle_if

_SIGLIP_2 = "google/siglip2-base-patch16-224"
_LEADS = (0.22, 0.3)  # Of an image in doubt, and of a plain one. On held-out images, smaller ones lose accuracy.
_WIDE_TOWER = 384  # A narrower one gains nothing from a processor's bfloat16.
# The weighed head has no other choice for these.
_WEIGHED = {
    "solver": "gram",
    "head_dtype": "float32",
    "logits": "dot",
    "buffer": "uniform",
    "buffer_scale": 1,
    "ugc": True,
}


class Analytic(RidgeSettings, ClosedForm):
    name: ClassVar[str] = "analytic"
    defaults: ClassVar = {
        "encoders": (DEFAULT_VIT, _SIGLIP_2),
        "resize": "squash",
        "ugc": True,
        "width": 8192,
        "solver": "gram",
        "ridge": 0.15,  # A search would tie it to whichever images came first.
        "balance": 0.55,
    }
    legacy: ClassVar = {
        "encoders": [DEFAULT_VIT, DEFAULT_SIGLIP],
        "image_size": None,
        "weighting": "equal",
        "guard_names": False,
    }

    weighting: Literal["data", "equal"] = "data"
    """Whether the data weigh the encoders. A ridge search, or another solver, buffer or `ugc`, means `equal`."""
    cascade: bool = True
    """Ask one encoder first, and the others only about images that it leaves in doubt."""
    text_weight: float = Field(1.0, ge=0)
    """Weight of the class names, once they have earned trust. 0 ignores them."""
    guard_names: bool = True
    """Names settle only close calls, between classes that they tell apart. Without this, the rule is format 1's."""
    templates: OneOrMore[prompts.Template] = ("a photo of a {}.", "a blurry photo of a {}.")
    """Sentences with `{}` for the class name."""

    @property
    def can_weigh(self) -> bool:
        plain = all(getattr(self, key) == value for key, value in _WEIGHED.items())
        return plain and not isinstance(self.ridge, str) and self.ridge >= 0.01 and self.width >= len(self.encoders)

    @property
    def weighs(self) -> bool:
        return self.weighting == "data" and self.can_weigh

    def make_head(self) -> Head[Any]:
        if not self.weighs:
            return super().make_head()
        return WeighedHead(encoders=len(self.encoders), width=self.width // len(self.encoders), ridge=self.ridge)  # type: ignore[arg-type]

    def text_term(self) -> TextTerm | None:
        kind = TrustedNames if self.guard_names else UnguardedNames
        return kind(templates=self.templates, weight=self.text_weight) if self.text_weight else None

    def predictor(self, state: ClosedFormState, context: Context) -> Predictor:
        whole, head = super().predictor(state, context), self.make_head()
        if not isinstance(head, WeighedHead):
            return whole
        first, aligned = whole.encoders[state.head.first], self.aligned_encoder(context)
        named = aligned if aligned and aligned.key == first.key else None
        early = self._predictor([first], head.first_parameters(state.head), named, state, context)
        if context.predicting and self.dtype == "auto" and devices.cpu_has_bfloat16():
            early, whole = (each._replace(encoders=[*map(_in_bfloat16, each.encoders)]) for each in (early, whole))
        return cascade(early, whole, state.head.first, _LEADS) if self.cascade and head.encoders > 1 else whole

    def idle(self) -> dict[str, str]:
        return {
            **super().idle(),
            **idle_if(not self.text_weight, "with text_weight=0", "templates", "guard_names"),
            **idle_if(len(self.encoders) == 1, "with one encoder", "cascade"),
            **idle_if(not self.weighs, "unless the data weigh the encoders", "cascade"),
            **idle_if(not self.can_weigh, "with this head, which weighs them equally anyway", "weighting"),
        }

    @model_validator(mode="before")
    @classmethod
    def _size_the_default_encoders(cls, values: dict[str, Any]) -> dict[str, Any]:
        usual = values.get("encoders", cls.defaults["encoders"]) in (pair := cls.defaults["encoders"], list(pair))
        return {"image_size": (160, None), **values} if usual else values

    def _start(self, features: np.ndarray, labels: np.ndarray, context: Context) -> Any:
        if not self.weighs:
            return super()._start(features, labels, context)
        encoders = self.branches(None, context)
        leading = next((at for at, encoder in enumerate(encoders) if encoder.checkpoint.text), 0)
        dims, costs = [each.tower.dim for each in encoders], [each.tower.multiply_adds for each in encoders]
        return WeighedState(Parts(dims, costs, leading, context.seed))


def _in_bfloat16(encoder: ImageEncoder) -> ImageEncoder:
    if encoder.tower.shape.width < _WIDE_TOWER:
        return encoder
    return dataclasses.replace(encoder, runtime=dataclasses.replace(encoder.runtime, dtype="bfloat16"))
