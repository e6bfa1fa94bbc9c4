"""L2P: each image picks prompts from one shared pool, by their keys' cosine to its pretrained feature."""

import dataclasses
from typing import ClassVar, Self

import jax
import numpy as np
from jaxtyping import Array
from pydantic import Field, model_validator

from jaxcil.devices import Tree
from jaxcil.encoders.additions import uniform
from jaxcil.encoders.image import Images, Network
from jaxcil.encoders.products import cosines
from jaxcil.methods.context import Context
from jaxcil.methods.sequential import PROMPT_DEFAULTS, Features, Sequential, SequentialNetwork, SequentialState
from jaxcil.settings import idle_if


@dataclasses.dataclass(frozen=True)
class PoolNetwork(SequentialNetwork):
    passes: ClassVar[int] = 2

    selected: int
    pull: float

    def forward(self, weights: Tree, additions: Tree, pixels: Images, training: bool) -> tuple[Features, Array]:
        similarities, chosen = jax.lax.top_k(cosines(self.query(weights, pixels), additions["keys"]), self.selected)
        tokens = additions["pool"][chosen].reshape(len(pixels), -1, self.tower.shape.width)
        outputs = self.apply(weights, {"tokens": tokens}, pixels)
        return outputs[:, 1:].mean(axis=1), -self.pull * similarities.sum(axis=1)


class L2p(Sequential):
    name: ClassVar[str] = "l2p"
    defaults: ClassVar = PROMPT_DEFAULTS | {"batch_size": 16, "learning_rate": 1.875e-3}

    pool_size: int = Field(10, ge=1, le=1024)
    """How many prompts there are."""
    selected: int = Field(5, ge=1)
    """How many of them each image takes."""
    prompt_length: int = Field(5, ge=1, le=64)
    """Tokens in each prompt."""
    pull: float = Field(0.1, ge=0)
    """Weight of the term that draws the chosen keys towards their images."""

    @model_validator(mode="after")
    def _pool_is_large_enough(self) -> Self:
        if self.selected > self.pool_size:
            raise ValueError("`selected` cannot exceed `pool_size`.")
        return self

    def idle(self) -> dict[str, str]:
        return super().idle() | idle_if(not self.epochs, "with epochs=0", "pull")

    def network(self, plain: Network) -> PoolNetwork:
        return PoolNetwork(plain.tower, plain.view, self.selected, self.pull)

    def open_task(self, state: SequentialState | None, rng: np.random.Generator, context: Context) -> dict[str, Tree]:
        if state:
            return dict(state.additions)
        tower = self.pretrained(context).tower
        return {
            "pool": uniform(rng, (self.pool_size, self.prompt_length, tower.shape.width), inputs=1),
            "keys": uniform(rng, (self.pool_size, tower.dim), inputs=1),
        }
