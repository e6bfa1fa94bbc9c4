"""PriViLege's network, from its pre-trained knowledge tuning (PKT).

Its additions, each of which an ablation can leave out:

    weights     the tuned blocks
    tokens      the VL-Prompt: a vision token and a language token
    b_prompt    [blocks, 2, width], a key and a value for each of the first blocks
    specific    a weighted sum over tokens of each attention head's output, which modulates the key
    generic     a weighted sum over tokens of the MLP's output, which modulates the value
"""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcil.devices import Tree
from jaxcil.encoders.additions import uniform
from jaxcil.encoders.image import Images, Network
from jaxcil.encoders.towers import ImageTower
from jaxcil.encoders.transformer import Additions, Heads, Tokens

Modulation = Literal["both", "specific", "generic", "none"]


@dataclasses.dataclass(frozen=True)
class PktNetwork(Network):
    prompt_blocks: int

    def __call__(
        self, weights: Tree, additions: Additions | None, pixels: Images, dropout: PRNGKeyArray | None = None
    ) -> Float[Array, "batch dim"]:
        return feature(self.outputs(weights, additions or {}, pixels))

    def expand(self, additions: Additions) -> Additions:
        pools = {name: additions[name] for name in ("specific", "generic") if name in additions}
        blocks = {}
        for index in range(self.prompt_blocks if pools or "b_prompt" in additions else 0):
            prompt = additions["b_prompt"][index] if "b_prompt" in additions else (1, 1)
            blocks[f"block_{index}"] = {"context": jax.tree_util.Partial(_context, pools, prompt)}
        return {name: additions[name] for name in additions.keys() & {"tokens", "weights"}} | blocks


def feature(outputs: Float[Array, "batch outputs dim"]) -> Float[Array, "batch dim"]:
    """Compute f, the mean of the class and vision tokens."""
    return outputs[:, :2].mean(axis=1)


def init_prompts(
    tower: ImageTower, rng: np.random.Generator, *, blocks: int, vl_prompt: bool, b_prompt: bool, modulation: Modulation
) -> dict[str, Tree]:
    width, tokens = tower.shape.width, tower.tokens + 2 * vl_prompt

    def pooling(sums: int) -> Tree:
        return {"weight": uniform(rng, (sums, tokens), inputs=1), "bias": uniform(rng, (sums,), inputs=tokens)}

    parts = {
        "tokens": (vl_prompt, uniform(rng, (2, width), inputs=1)),
        "b_prompt": (blocks and b_prompt, uniform(rng, (blocks, 2, width), inputs=1)),
        "specific": (blocks and modulation in ("both", "specific"), pooling(tower.shape.heads)),
        "generic": (blocks and modulation in ("both", "generic"), pooling(1)),
    }
    return {name: value for name, (wanted, value) in parts.items() if wanted}


def _context(pools: Additions, prompt: Tree, heads: Heads, branch: Tokens) -> dict[str, Tokens]:
    """Each image's own key and value. With one modulation, it serves both; the plain pass is dropped with none."""
    sources = {"specific": heads, "generic": branch[:, :, None]}
    sums = [_pool(pools[name], source) for name, source in sources.items() if name in pools]
    sums = sums or [jnp.ones_like(branch, shape=(len(branch), 1, branch.shape[-1]))]
    key, value = prompt
    return {"key": key * sums[0], "value": value * sums[-1]}


def _pool(pooling: Additions, source: Heads) -> Float[Array, "batch 1 width"]:
    sums = jnp.einsum("ht,bthd->bhd", pooling["weight"], source, precision="highest") + pooling["bias"][:, None]
    return sums.reshape(len(source), 1, -1)
