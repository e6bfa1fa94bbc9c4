"""What a method is: settings, and functions over a state that holds whatever it has learned."""

import abc
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import pydantic
from jaxtyping import Float

from jaxcil.data import Example
from jaxcil.devices import Need
from jaxcil.encoders.files import canonical
from jaxcil.errors import suggest
from jaxcil.methods.context import Context
from jaxcil.settings import Settings

DEFAULT_VIT = "timm/vit_base_patch16_224.augreg_in21k"

State = TypeVar("State")
CheckpointName = Annotated[str, pydantic.AfterValidator(canonical)]


class Workload(NamedTuple):
    """The size of a job, for estimating its memory."""

    first_images: int  # Training images in the first task.
    images: int  # All training and test images.
    classes: int


class Method(Settings, abc.ABC, Generic[State]):
    """The state is a tree of arrays. Before the first task it is None."""

    name: ClassVar[str]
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

    def prepare(self, workload: Workload, context: Context) -> list[Need]:
        """Open the checkpoints and refuse what cannot work, before any work. Returns the memory needed."""
        return []

    def summary(self, state: State) -> dict[str, Any]:
        """Values that were settled while learning, for the results."""
        return {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: dict[str, Any]) -> dict[str, Any]:
        if (preset := values.get("preset")) is None:
            return values
        if str(preset) not in cls.presets:
            raise ValueError(f"{cls.name} has no preset {preset!r}. {suggest(str(preset), cls.presets)}")
        return {**cls.presets[preset], **values}
