"""First-task tuning: train small additions to a frozen encoder through a throwaway linear head."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from jaxcil import devices
from jaxcil.data import Example
from jaxcil.devices import Tree
from jaxcil.encoders import additions
from jaxcil.encoders.image import ImageEncoder, Network
from jaxcil.encoders.products import linear
from jaxcil.encoders.running import batch_size
from jaxcil.encoders.towers import ImageTower
from jaxcil.encoders.transformer import Additions
from jaxcil.progress import Progress, silent
from jaxcil.settings import Settings
from jaxcil.training import loop
from jaxcil.training.step import Optimizer, OptimizerName

_FINAL_RATE = 1e-6


class TuningSettings(Settings):
    epochs: int = Field(30, ge=0, le=100_000)
    """Passes over the first task. 0 leaves every encoder frozen."""
    tuning: additions.Tuning = "adapter"
    """What is trained: adapters beside the MLPs, LoRA terms on queries and values, or prompt tokens."""
    rank: int = Field(64, ge=1, le=4096)
    """The adapters' bottleneck, or LoRA's rank."""
    prompt_tokens: int = Field(5, ge=1, le=1024)
    """How many tokens prompt tuning adds to the input."""
    optimizer: OptimizerName = "sgd"
    """SGD has a momentum of 0.9."""
    learning_rate: float = Field(0.01, gt=0)
    """The first epoch's rate, which then falls along a cosine."""
    weight_decay: float = Field(5e-4, ge=0)
    """Applied to every trained array."""
    batch_size: int = Field(32, ge=1, le=65_536)
    """Images per optimiser step, over all devices."""


@dataclasses.dataclass(frozen=True)
class CrossEntropy:
    """Of a linear head on the unnormalised feature."""

    network: Network

    def terms(self, trained: Tree, frozen: Tree, pixels: Array, labels: Array, keys: PRNGKeyArray) -> Any:
        logits = linear(trained["head"], self.network(frozen, trained["additions"], pixels, keys))
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels)[:, None]

    def loss(self, means: Array) -> Array:
        return means[0]


def tune(
    settings: TuningSettings,
    encoder: ImageEncoder,
    examples: Sequence[Example],
    labels: np.ndarray,
    *,
    seed: int,
    scratch: loop.Scratch | None = None,
    progress: Progress = silent,
) -> Additions:
    rng, tower, classes = np.random.default_rng(seed), encoder.tower, int(labels.max()) + 1
    size = settings.prompt_tokens if settings.tuning == "prompt" else settings.rank
    trained = {
        "additions": additions.init(settings.tuning, tower.shape, size, rng),
        "head": {
            "weight": additions.uniform(rng, (classes, tower.dim)),
            "bias": additions.uniform(rng, (classes,), tower.dim),
        },
    }
    plan = loop.Plan(
        Optimizer(settings.optimizer, settings.weight_decay),
        loop.cosine_rates(settings.epochs, settings.learning_rate, min(_FINAL_RATE, settings.learning_rate)),
        settings.batch_size,
        _piece(settings, tower),
        seed,
    )
    data = loop.TrainingSet(examples, labels, encoder.network.view.random)
    result = loop.train(CrossEntropy(encoder.network), trained, encoder.weights, data, plan, scratch, progress)
    return result["additions"]


def memory(settings: TuningSettings, tower: ImageTower) -> list[devices.Need]:
    activations = _piece(settings, tower) * jax.device_count() * tower.shape.depth * tower.block_bytes
    waiting = 6 * settings.batch_size * 3 * tower.image_size**2
    return [
        devices.Need("training", activations, "lower `image_size` or `batch_size`"),
        devices.Need("decoded images", waiting, "lower `batch_size`", on_host=True),
    ]


def _piece(settings: TuningSettings, tower: ImageTower) -> int:
    # Training keeps every block's activations, so accelerators take a quarter of an encoding batch.
    images = batch_size(tower.grid**2) // jax.device_count() // (1 if devices.on_cpu() else 4)
    return max(1, min(images, -(-settings.batch_size // jax.device_count())))
