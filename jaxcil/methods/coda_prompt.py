"""CODA-Prompt: each image's prefix is a weighted sum of components, of which each task adds its own."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from pydantic import Field

from jaxcil.devices import Tree
from jaxcil.encoders.image import Images, Network
from jaxcil.encoders.products import unit
from jaxcil.methods import sequential
from jaxcil.methods.context import Context
from jaxcil.methods.sequential import PROMPT_DEFAULTS, Features, Sequential, SequentialNetwork, SequentialState

_ASSUMED_TASKS = 10  # Outside an experiment, nobody knows how many will come.


@dataclasses.dataclass(frozen=True)
class ComponentNetwork(SequentialNetwork):
    passes: ClassVar[int] = 2

    def forward(self, weights: Tree, additions: Tree, pixels: Images, training: bool) -> tuple[Features, float]:
        prompts, keys, attention = (
            jnp.concatenate([additions["earlier"][name], additions[name][None]])  # [tasks, blocks, components, ...]
            for name in ("prompts", "keys", "attention")
        )
        attended = self.query(weights, pixels)[:, None, None, None] * attention
        shares = (unit(attended) * unit(keys)).sum(axis=-1)
        mixed = jnp.einsum("itbc,tbcn->ibn", shares, prompts, precision="highest")
        pairs = mixed.reshape(*mixed.shape[:2], 2, -1, self.tower.shape.width)
        return self.apply(weights, sequential.prefixes(pairs), pixels)[:, 0], 0.0


class CodaPrompt(Sequential):
    name: ClassVar[str] = "coda-prompt"
    defaults: ClassVar = PROMPT_DEFAULTS | {
        "epochs": 20,
        "batch_size": 128,
        "schedule": "quarter-cosine",
        "drop_last": True,
        "min_area": 0.08,
        "resize": "squash",
    }
    legacy: ClassVar = {"drop_last": False, "resize": "checkpoint"}

    prompt_blocks: int = Field(5, ge=1)
    """How many of the first blocks get a prefix."""
    prompt_length: int = Field(4, ge=1, le=64)
    """Keys, and as many values, in each prefix."""
    components: int = Field(100, ge=1, le=1000)
    """For each block, shared out over an experiment's tasks. Otherwise each task gets a tenth."""

    def network(self, plain: Network) -> ComponentNetwork:
        return ComponentNetwork(plain.tower, plain.view)

    def open_task(self, state: SequentialState | None, rng: np.random.Generator, context: Context) -> dict[str, Tree]:
        tasks = context.workload.tasks if context.workload else None
        tower, share = self.pretrained(context).tower, self.components // (tasks or _ASSUMED_TASKS)
        sequential.require_depth(tower, self.prompt_blocks, "`prompt_blocks`")
        count = state.additions["keys"].shape[1] if state else max(share, 1)
        lengths = {"prompts": 2 * self.prompt_length * tower.shape.width, "keys": tower.dim, "attention": tower.dim}
        drawn = {name: rng.normal(size=(self.prompt_blocks, count, length)) for name, length in lengths.items()}
        earlier = sequential.archived(state, drawn)
        own = {
            name: np.array([_orthogonal(new, earlier[name][:, at]) for at, new in enumerate(blocks)], np.float32)
            for name, blocks in drawn.items()
        }
        return own | {"earlier": earlier}


def _orthogonal(new: Float[np.ndarray, "count n"], earlier: Float[np.ndarray, "tasks count n"]) -> np.ndarray:
    """Unit vectors orthogonal to each other and to the earlier ones, or to as many as the space has room for."""
    rows = [row for row in earlier.reshape(-1, new.shape[1]) if row.any()]
    for vector in new:
        rows.append(np.linalg.qr(np.array([*rows, vector][-len(vector) :]).T)[0][:, -1])
    return np.array(rows[-len(new) :])
