"""The default method: frozen features, a ridge head, a multiplier for small classes, and names where they help.

It takes no gradient step, and its model is the same whatever the order or grouping of the images.
"""

from typing import ClassVar

from pydantic import Field

from jaxcil.encoders import prompts
from jaxcil.heads.buffered import RidgeSettings
from jaxcil.heads.names import TextTerm, TrustedNames
from jaxcil.methods.base import DEFAULT_SIGLIP, DEFAULT_VIT
from jaxcil.methods.closed_form import ClosedForm
from jaxcil.settings import OneOrMore, idle_if


class Analytic(RidgeSettings, ClosedForm):
    name: ClassVar[str] = "analytic"
    defaults: ClassVar = {
        "encoders": (DEFAULT_VIT, DEFAULT_SIGLIP),
        "resize": "squash",
        "ugc": True,
        "width": 8192,
        "solver": "gram",
        "ridge": 0.15,  # A search would tie it to whichever images came first.
        "balance": 0.55,
    }
    legacy: ClassVar = {"guard_names": False}

    text_weight: float = Field(1.0, ge=0)
    """Weight of the class names, once they have earned trust. 0 ignores them."""
    guard_names: bool = True
    """Names settle only close calls, between classes that they tell apart. Without this they gain more, or lose."""
    templates: OneOrMore[prompts.Template] = ("a photo of a {}.", "a blurry photo of a {}.")
    """Sentences with `{}` for the class name."""

    def text_term(self) -> TextTerm | None:
        term = TrustedNames(templates=self.templates, weight=self.text_weight, guard=self.guard_names)
        return term if self.text_weight else None

    def idle(self) -> dict[str, str]:
        return super().idle() | idle_if(not self.text_weight, "with text_weight=0", "templates", "guard_names")
