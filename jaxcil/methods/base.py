"""What a method is: settings, and functions over a state that holds whatever it has learned."""

import abc
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pydantic
from jaxtyping import Bool, Float
from scipy.special import softmax

from jaxcil.data import Example
from jaxcil.devices import Need
from jaxcil.encoders.files import canonical
from jaxcil.encoders.image import ImageEncoder, InputSettings
from jaxcil.errors import JaxcilError, suggest
from jaxcil.methods.context import Context
from jaxcil.settings import OneOrMore, Settings

DEFAULT_VIT = "timm/vit_base_patch16_224.augreg_in21k"
DEFAULT_SIGLIP = "google/siglip-base-patch16-224"

CheckpointName = Annotated[str, pydantic.AfterValidator(canonical)]


class Workload(NamedTuple):
    """The size of a job, for estimating its memory."""

    first_images: int  # Training images in the first task.
    images: int  # All training and test images.
    classes: int
    largest_task: int  # In training images.


class OneEncoder(InputSettings):
    encoders: OneOrMore[CheckpointName] = pydantic.Field((DEFAULT_VIT,), max_length=1)
    """One Hub name or folder."""

    def pretrained(self, context: Context) -> ImageEncoder:
        return ImageEncoder.of(context.checkpoints[self.encoders[0]], self)


class Method[State](Settings, abc.ABC):
    """The state is a named tuple or dictionary of arrays, nested at will. Before the first task it is None."""

    name: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]] = {}  # For inherited settings.
    legacy: ClassVar[Mapping[str, Any]] = {}  # Defaults of format 1 that have changed since.
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    preset: str | None = None
    """A named set of values for the other settings. Those given explicitly win."""

    @abc.abstractmethod
    def learn(self, state: State | None, examples: Sequence[Example], context: Context) -> State:
        """The state after one more task. The old state may be consumed."""

    @abc.abstractmethod
    def scores(self, state: State, examples: Sequence[Example], context: Context) -> Float[np.ndarray, "rows classes"]:
        """A column for each of `context.classes`; higher is likelier."""

    @abc.abstractmethod
    def restore(self, saved: Mapping[str, Any]) -> State:
        """The state from its saved form: nested dictionaries of NumPy arrays."""

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        """Rows that sum to 1, in the order of the scores."""
        return softmax(scores, axis=1)

    def why_permanent(self, task: int) -> str | None:
        """Why `forget` cannot exactly undo images of a task, counted from 0; None if it can."""
        return f"{self.name} has no exact way to undo learning"

    def forget(self, state: State, examples: Sequence[Example], context: Context) -> State:
        """The reverse of `learn`. `context.counts` are those afterwards."""
        raise NotImplementedError

    def learned_features(self, state: State, examples: Sequence[Example], context: Context) -> np.ndarray | None:
        """What `forget` would take out for each example, so that a change in it can be noticed."""
        return None

    def keep_classes(self, state: State, kept: Bool[np.ndarray, " classes"]) -> State:
        raise JaxcilError(f"{self.name} cannot drop a class. Learn a new model without it.")

    def rename(self, state: State, context: Context) -> State:
        """The state after `context.names` have changed."""
        return state

    def prepare(self, workload: Workload, context: Context) -> list[Need]:
        """Open the checkpoints and refuse what cannot work, before any work. Returns the memory needed."""
        return []

    def passes(self, state: State, context: Context) -> list[ImageEncoder]:
        """An encoder for each pass that classifying an image takes, the tuned one first. Reports use these."""
        return []

    def summary(self, state: State) -> dict[str, float]:
        """Values that were settled while learning, for the results."""
        return {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: dict[str, Any]) -> dict[str, Any]:
        if (preset := values.get("preset")) is None:
            return {**cls.defaults, **values}
        if str(preset) not in cls.presets:
            raise ValueError(f"{cls.name} has no preset {preset!r}. {suggest(str(preset), cls.presets)}")
        return {**cls.defaults, **cls.presets[preset], **values}
