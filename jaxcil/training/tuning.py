"""First-task tuning: train small additions to a frozen encoder through a throwaway linear head."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from jaxcil.data import Example
from jaxcil.devices import Tree
from jaxcil.encoders import additions
from jaxcil.encoders.image import ImageEncoder, Network
from jaxcil.encoders.products import linear
from jaxcil.encoders.transformer import Additions
from jaxcil.encoders.views import Augmentation
from jaxcil.progress import Progress, silent
from jaxcil.settings import Settings
from jaxcil.training import budget, loop, losses
from jaxcil.training.step import Optimizer, OptimizerName

AUGMENTATION = Augmentation("crop", min_area=0.05)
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

    def terms(self, trained: Tree, frozen: Tree, pixels: Array, labels: Array, keys: PRNGKeyArray) -> Array:
        logits = linear(trained["head"], self.network(frozen, trained["additions"], pixels, keys))
        return losses.cross_entropy(logits, labels)[:, None]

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
        budget.piece(tower, settings.batch_size),
        seed,
    )
    data = loop.TrainingSet(examples, labels, functools.partial(encoder.network.view.random, AUGMENTATION))
    result = loop.train(CrossEntropy(encoder.network), trained, encoder.weights, data, plan, scratch, progress)
    return result["additions"]
