"""What a method is: settings, and functions over a state that holds whatever it has learned."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pydantic
from jaxtyping import Bool, Float
from scipy.special import softmax

from jaxcil.data import Example
from jaxcil.devices import Need
from jaxcil.encoders.files import canonical
from jaxcil.encoders.image import ImageEncoder, InputSettings
from jaxcil.errors import JaxcilError, UsageError, suggest
from jaxcil.heads.base import Workload
from jaxcil.methods.context import Context
from jaxcil.methods.predictor import Predictor
from jaxcil.settings import OneOrMore, Settings

DEFAULT_VIT = "timm/vit_base_patch16_224.augreg_in21k"
DEFAULT_SIGLIP = "google/siglip-base-patch16-224"

CheckpointName = Annotated[str, pydantic.AfterValidator(canonical)]


class OneEncoder(InputSettings):
    encoders: OneOrMore[CheckpointName] = pydantic.Field((DEFAULT_VIT,), max_length=1)
    """One Hub name or folder."""

    def pretrained(self, context: Context) -> ImageEncoder:
        return ImageEncoder.of(context.checkpoints[self.encoders[0]], self)


class Method[State](Settings, abc.ABC):
    """A method writes `learn`, and `predictor` or `scores`. Its state is a tree of arrays, or None before any task."""

    name: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]] = {}  # For inherited settings.
    legacy: ClassVar[Mapping[str, Any]] = {}  # Defaults of format 1 that have changed since.
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    preset: str | None = None
    """A named set of values for the other settings. Those given explicitly win."""

    @abc.abstractmethod
    def learn(self, state: State | None, examples: Sequence[Example], context: Context) -> State:
        """Learn one more task. The old state may be consumed."""

    def predictor(self, state: State, context: Context) -> Predictor | None:
        """Give the function from features to scores, if there is one."""
        return None

    def scores(self, state: State, examples: Sequence[Example], context: Context) -> Float[np.ndarray, "rows classes"]:
        """Score each of `context.classes`; higher is likelier."""
        if (predictor := self.predictor(state, context)) is None:
            raise UsageError(f"The method {self.name} cannot score. Give it a `predictor` or `scores` function.")
        return predictor.score_examples(examples, context.features)

    def restore(self, saved: Any) -> State:
        """Rebuild the state from its saved form, which has NumPy arrays, and dictionaries for named tuples."""
        return saved

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores into rows that sum to 1, in the same order."""
        return softmax(scores, axis=1)

    def why_permanent(self, task: int) -> str | None:
        """Say why `forget` cannot exactly undo images of a task, counted from 0, or None if it can."""
        return f"{self.name} has no exact way to undo learning"

    def forget(self, state: State, examples: Sequence[Example], context: Context) -> State:
        """Undo `learn`. `context.counts` are those afterwards."""
        raise NotImplementedError

    def learned_features(self, state: State, examples: Sequence[Example], context: Context) -> np.ndarray | None:
        """Give what `forget` would take out for each example, so that a change in it can be noticed."""
        return None

    def keep_classes(self, state: State, kept: Bool[np.ndarray, " classes"]) -> State:
        raise JaxcilError(f"{self.name} cannot drop a class. Learn a new model without it.")

    def rename(self, state: State, context: Context) -> State:
        """Follow a change in `context.names`."""
        return state

    def prepare(self, workload: Workload, context: Context) -> list[Need]:
        """Open the checkpoints and refuse what cannot work, before any work. Returns the memory needed."""
        return []

    def summary(self, state: State) -> dict[str, float]:
        """Give the values that were settled while learning, for the results."""
        return {}

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate settings, and refuse one that was changed to no effect."""
        method = super().parse(values)
        for key, reason in method.needless(values).items():
            raise UsageError(f"{key} has no effect {reason}. Leave it out.")
        return method

    def needless(self, given: Iterable[str]) -> dict[str, str]:
        """List the given settings that are idle and differ from their defaults."""
        idle, usual = self.idle(), type(self).model_construct(**self._apply_preset({"preset": self.preset}))  # type: ignore[operator]
        return {key: idle[key] for key in given if key in idle and getattr(self, key) != getattr(usual, key)}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: dict[str, Any]) -> dict[str, Any]:
        if (preset := values.get("preset")) is None:
            return {**cls.defaults, **values}
        if str(preset) not in cls.presets:
            raise ValueError(f"{cls.name} has no preset {preset!r}. {suggest(str(preset), cls.presets)}")
        return {**cls.defaults, **cls.presets[preset], **values}
