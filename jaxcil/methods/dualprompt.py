"""DualPrompt: one general prefix in the first blocks, and in the next an expert prefix for each task."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from pydantic import Field

from jaxcil.devices import Tree
from jaxcil.encoders.additions import uniform
from jaxcil.encoders.image import Images, Network
from jaxcil.encoders.products import cosines
from jaxcil.methods import sequential
from jaxcil.methods.context import Context
from jaxcil.methods.sequential import PROMPT_DEFAULTS, Features, Sequential, SequentialNetwork, SequentialState
from jaxcil.settings import idle_if


@dataclasses.dataclass(frozen=True)
class ExpertNetwork(SequentialNetwork):
    passes: ClassVar[int] = 2

    pull: float

    def forward(self, weights: Tree, additions: Tree, pixels: Images, training: bool) -> tuple[Features, Array]:
        """Run with the current task's expert in training, and otherwise with the one whose key is nearest."""
        experts, keys = additions["expert"][None], additions["key"][None]
        if not training and (earlier := additions.get("earlier")):
            experts, keys = jnp.concatenate([earlier["expert"], experts]), jnp.concatenate([earlier["key"], keys])
        similarities = jnp.where(keys.any(axis=1), cosines(self.query(weights, pixels), keys), -jnp.inf)
        general = jnp.broadcast_to(additions["general"], (len(pixels), *additions["general"].shape))
        prompts = jnp.concatenate([general, experts[similarities.argmax(axis=1)]], axis=1)
        return self.apply(weights, sequential.prefixes(prompts), pixels)[:, 0], -self.pull * similarities[:, -1]


class DualPrompt(Sequential):
    name: ClassVar[str] = "dualprompt"
    defaults: ClassVar = PROMPT_DEFAULTS | {"batch_size": 24}

    general_blocks: int = Field(2, ge=1)
    """How many of the first blocks get the general prefix."""
    expert_blocks: int = Field(3, ge=1)
    """How many blocks after those get an expert's."""
    prompt_length: int = Field(5, ge=1, le=64)
    """Keys, and as many values, in each prefix."""
    pull: float = Field(0.1, ge=0)
    """Weight of the term that draws a task's key towards its images."""
    one_expert: bool = False
    """All tasks train the same expert, as in PriViLege's comparison."""

    def idle(self) -> dict[str, str]:
        return super().idle() | idle_if(not self.epochs, "with epochs=0", "pull")

    def network(self, plain: Network) -> ExpertNetwork:
        return ExpertNetwork(plain.tower, plain.view, self.pull)

    def open_task(self, state: SequentialState | None, rng: np.random.Generator, context: Context) -> dict[str, Tree]:
        tower = self.pretrained(context).tower
        sequential.require_depth(tower, self.general_blocks + self.expert_blocks, "`expert_blocks`")
        general, expert = (
            state.additions[name] if state else uniform(rng, (blocks, 2, self.prompt_length, tower.shape.width), 1)
            for name, blocks in (("general", self.general_blocks), ("expert", self.expert_blocks))
        )
        own = {"expert": expert, "key": uniform(rng, (tower.dim,), inputs=1)}
        return {"general": general, **own} | ({} if self.one_expert else {"earlier": sequential.archived(state, own)})
