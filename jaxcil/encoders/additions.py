"""Small trainable additions to a frozen transformer. Adapters and LoRA start as no change at all."""

from collections.abc import Collection
from typing import Literal

import numpy as np

from jaxcil.encoders.transformer import Additions, Shape
from jaxcil.errors import UsageError, suggest

Tuning = Literal["adapter", "lora", "prompt"]

_PLACES = ("adapter", "query", "key", "value", "out", "mlp_up", "mlp_down", "prefix", "context")


def init(tuning: Tuning, shape: Shape, size: int, rng: np.random.Generator) -> Additions:
    """Draw the start of a tuning. `size` is the adapters' bottleneck, LoRA's rank, or the number of prompt tokens."""
    if tuning == "prompt":
        return {"tokens": uniform(rng, (size, shape.width))}

    def bottleneck(bias: bool) -> Additions:
        down = {"weight": uniform(rng, (size, shape.width))}
        up: dict[str, np.ndarray] = {"weight": np.zeros((shape.width, size), np.float32)}
        if bias:
            down["bias"], up["bias"] = np.zeros(size, np.float32), np.zeros(shape.width, np.float32)
        return {"down": down, "up": up}

    places = ["adapter"] if tuning == "adapter" else ["query", "value"]
    return {
        f"block_{index}": {place: bottleneck(bias=tuning == "adapter") for place in places}
        for index in range(shape.depth)
    }


def require_places(additions: Additions, shape: Shape, weights: Collection[str]) -> None:
    """Refuse additions that the transformer would not read."""

    def require(given: Collection[str], known: Collection[str], where: str) -> None:
        if unknown := [str(name) for name in given if name not in known]:
            raise UsageError(f"The encoder has no place {unknown[0]!r} {where}. {suggest(unknown[0], known)}")

    blocks = [f"block_{index}" for index in range(shape.depth)]
    require(additions, ["tokens", "weights", *blocks], "for additions")
    require(additions.get("weights", {}), weights, "among its weights")
    for block in additions.keys() & blocks:
        require(additions[block], _PLACES, f"in {block}")
        for place, parts in additions[block].items():
            known = ("key", "value") if place in ("prefix", "context") else ("down", "up")
            require(() if callable(parts) else parts, known, f"in {block}/{place}")


def uniform(rng: np.random.Generator, shape: tuple[int, ...], inputs: int | None = None) -> np.ndarray:
    """Draw PyTorch's default for a linear layer with so many `inputs` (the last axis, if not given)."""
    bound = (inputs or shape[-1]) ** -0.5
    return rng.uniform(-bound, bound, shape).astype(np.float32)
