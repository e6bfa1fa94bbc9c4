"""The settings of ordinary gradient training, and the plan that they make."""

import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from jaxcil.data import Example
from jaxcil.encoders.image import ImageEncoder
from jaxcil.encoders.views import Augmentation
from jaxcil.settings import Settings, idle_if
from jaxcil.training import budget, loop
from jaxcil.training.step import Optimizer, OptimizerName


class Recipe(Settings):
    epochs: int = Field(30, ge=0, le=100_000)
    """Passes over each task that trains. 0 trains nothing."""
    batch_size: int = Field(32, ge=1, le=65_536)
    """Images per optimiser step, over all devices."""
    drop_last: bool = False
    """Leave out each epoch's short last batch, unless it is the only one."""
    optimizer: OptimizerName = "sgd"
    """SGD has a momentum of 0.9. `adamw` without weight decay is Adam."""
    learning_rate: float = Field(0.01, gt=0)
    """The first epoch's rate."""
    final_rate: float = Field(1e-6, ge=0)
    """Where the `cosine` schedule ends."""
    schedule: Literal["cosine", "constant", "quarter-cosine"] = "cosine"
    """How the rate falls from epoch to epoch."""
    weight_decay: float = Field(5e-4, ge=0)
    """Applied to every trained array."""
    augmentation: Literal["crop", "shift"] = "crop"
    """A random resized crop, or a shift of up to 4 pixels."""
    flip: bool = True
    """Mirror half of the training views. Turn it off where a mirror changes the class, as for arrows."""
    min_area: float = Field(0.05, gt=0, le=1)
    """The smallest share of an image that a random training crop covers."""

    @property
    def random_view(self) -> Augmentation:
        return Augmentation(self.augmentation, self.min_area, self.flip)

    @property
    def rates(self) -> list[float]:
        if self.schedule == "cosine":
            return loop.cosine_rates(self.epochs, self.learning_rate, min(self.final_rate, self.learning_rate))
        angle = 0 if self.schedule == "constant" else 99 * math.pi / (200 * max(self.epochs - 1, 1))
        # CODA-Prompt's scheduler lags by an epoch, so its first two share the full rate.
        return [self.learning_rate * math.cos(angle * max(epoch - 1, 0)) for epoch in range(self.epochs)]

    def idle(self) -> dict[str, str]:
        return {
            **super().idle(),
            **idle_if(self.schedule != "cosine", f"with schedule={self.schedule}", "final_rate"),
            **idle_if(self.augmentation == "shift", "with augmentation=shift", "min_area"),
            **idle_if(not self.epochs, "with epochs=0", *Recipe.model_fields.keys() - {"epochs"}),
        }

    def plan(self, encoder: ImageEncoder, seed: int) -> loop.Plan:
        optimizer, microbatch = (
            Optimizer(self.optimizer, self.weight_decay),
            budget.microbatch(encoder.tower, self.batch_size),
        )
        return loop.Plan(optimizer, self.rates, self.batch_size, microbatch, seed, self.drop_last)

    def training_set(self, encoder: ImageEncoder, examples: Sequence[Example], labels: np.ndarray) -> loop.TrainingSet:
        view = functools.partial(encoder.network.view.random_cut, self.random_view)
        return loop.TrainingSet(examples, labels, view)
