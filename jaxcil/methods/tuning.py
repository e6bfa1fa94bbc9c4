"""First-task tuning: train small additions to a frozen encoder through a throwaway head."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Literal

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from jaxcil.data import Example
from jaxcil.devices import Need, Tree
from jaxcil.encoders import additions
from jaxcil.encoders.image import ImageEncoder, Network
from jaxcil.encoders.products import linear, product, unit
from jaxcil.encoders.transformer import Additions
from jaxcil.methods.base import Workload
from jaxcil.methods.context import Context
from jaxcil.provenance import source_digest
from jaxcil.settings import idle_if
from jaxcil.training import budget, loop, losses
from jaxcil.training.recipe import Recipe
from jaxcil.training.step import Mean


@dataclasses.dataclass(frozen=True)
class CrossEntropy(Mean):
    """Of a linear head, or of a cosine head if it has a `scale`. `frozen` holds the weights, and a buffer or None."""

    network: Network

    def terms(self, trained: Tree, frozen: Tree, pixels: Array, labels: Array, keys: PRNGKeyArray) -> Array:
        (weights, buffer), head = frozen, trained["head"]
        features = self.network(weights, trained["additions"], pixels, keys)
        if buffer is not None:
            features = jax.nn.relu(product(features, buffer, buffer.dtype))
        if "scale" in head:
            features, head = head["scale"] * unit(features), {"weight": unit(head["weight"])}
        return losses.cross_entropy(linear(head, features), labels)[:, None]


class TuningSettings(Recipe):
    tuning: additions.Tuning = "adapter"
    """What the first task trains: adapters beside the MLPs, LoRA terms on queries and values, or prompt tokens."""
    rank: int = Field(64, ge=1, le=4096)
    """The adapters' bottleneck, or LoRA's rank."""
    prompt_tokens: int = Field(5, ge=1, le=1024)
    """How many tokens prompt tuning adds to the input."""
    tuning_head: Literal["linear", "cosine"] = "linear"
    """The throwaway head. The cosine has a learned scale that starts at 1."""

    def tune(
        self, encoder: ImageEncoder, examples: Sequence[Example], context: Context, buffer: np.ndarray | None = None
    ) -> Additions | None:
        """Train the additions. Runs that differ only later on share the result.

        A `buffer` puts random ReLU features before the head.
        """
        if not self.epochs:
            return None
        rng, labels = np.random.default_rng(context.seed), context.labels(examples)
        size = self.prompt_tokens if self.tuning == "prompt" else self.rank
        start = additions.init(self.tuning, encoder.tower.shape, size, rng)
        classes, dim = int(labels.max()) + 1, encoder.tower.dim if buffer is None else buffer.shape[1]
        head = {"weight": additions.uniform(rng, (classes, dim))}
        if self.tuning_head == "cosine":
            head["scale"] = np.ones((), np.float32)
        else:
            head["bias"] = additions.uniform(rng, (classes,), dim)

        def train() -> Additions:
            trees = {"additions": start, "head": head}, (encoder.weights, buffer)
            work = self.training_set(encoder, examples, labels), self.plan(encoder, context.seed)
            return loop.train(CrossEntropy(encoder.network), *trees, *work, context, "tuning")["additions"]

        # Any setting of an outside method, or its code, may change the training.
        code = source_digest(type(self))
        settings = code, self.model_dump(include=None if code else set(TuningSettings.model_fields))
        lift = None if buffer is None else hashlib.sha256(buffer.tobytes()).digest()
        recipe = settings, encoder.key, context.seed, lift, [example.digest for example in examples], labels.tolist()
        return context.cached(recipe, start, train)

    def idle(self) -> dict[str, str]:
        return {
            **super().idle(),
            **idle_if(True, f"with tuning={self.tuning}", "rank" if self.tuning == "prompt" else "prompt_tokens"),
            **idle_if(not self.epochs, "with epochs=0", "tuning", "rank", "prompt_tokens", "tuning_head"),
        }

    def tuning_memory(self, encoder: ImageEncoder, workload: Workload) -> list[Need]:
        return budget.memory(encoder.tower, self.batch_size) if self.epochs and workload.first_images else []
