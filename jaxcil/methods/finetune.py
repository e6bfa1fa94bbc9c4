"""Plain fine-tuning: every weight trains on every task, with nothing against forgetting."""

import dataclasses
from typing import ClassVar

import numpy as np
from pydantic import Field

from jaxcil.devices import Tree
from jaxcil.encoders.image import ImageEncoder
from jaxcil.methods.context import Context
from jaxcil.methods.sequential import Sequential, SequentialState
from jaxcil.settings import idle_if
from jaxcil.training.loop import Plan
from jaxcil.training.recipe import Recipe


class Finetune(Sequential):
    name: ClassVar[str] = "finetune"
    defaults: ClassVar = {"epochs": 20, "batch_size": 128, "learning_rate": 1e-3, "schedule": "constant"}

    later_weight_decay: float = Field(2e-4, ge=0)
    """Takes the place of `weight_decay` after the first task."""
    block_rate_share: float = Field(1.0, gt=0)
    """The pretrained weights' share of the learning rate. The head takes all of it."""

    def open_task(self, state: SequentialState | None, rng: np.random.Generator, context: Context) -> dict[str, Tree]:
        encoder = self.pretrained(context)
        return {"weights": state.additions["weights"] if state else encoder.checkpoint.convert(encoder.tower)}

    def plan(self, encoder: ImageEncoder, seed: int) -> Plan:
        plan = super().plan(encoder, seed)
        return plan._replace(optimizer=dataclasses.replace(plan.optimizer, block_share=self.block_rate_share))

    def idle(self) -> dict[str, str]:
        return super().idle() | idle_if(not self.epochs, "with epochs=0", "later_weight_decay", "block_rate_share")

    def recipe(self, task: int) -> Recipe:
        return self.model_copy(update={"weight_decay": self.later_weight_decay}) if task else self
