"""Small trainable additions to a frozen transformer. Adapters and LoRA start as no change at all."""

from typing import Literal

import numpy as np

from jaxcil.encoders.transformer import Additions, Shape

Tuning = Literal["adapter", "lora", "prompt"]


def init(tuning: Tuning, shape: Shape, size: int, rng: np.random.Generator) -> Additions:
    """`size` is the adapters' bottleneck, LoRA's rank, or the number of prompt tokens."""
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


def uniform(rng: np.random.Generator, shape: tuple[int, ...], inputs: int | None = None) -> np.ndarray:
    """PyTorch's default for a linear layer with so many `inputs` (the last axis, if not given)."""
    bound = (inputs or shape[-1]) ** -0.5
    return rng.uniform(-bound, bound, shape).astype(np.float32)
