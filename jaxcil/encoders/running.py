"""Feeding a tower batches of one shape, in the precision and size that suit the devices."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

import jax
import numpy as np

from jaxcil import devices

Dtype = Literal["auto", "float32", "bfloat16"]

# A CPU is fastest while the activations fit its cache. An accelerator needs far more to be busy.
_CPU_TOKENS = 800
_ACCELERATOR_TOKENS = 25_600


def resolve_dtype(dtype: Dtype) -> Dtype:
    if dtype != "auto":
        return dtype
    return "float32" if devices.on_cpu() else "bfloat16"


def batch_size(tokens: int) -> int:
    """How many inputs of so many tokens to run at once, over all devices."""
    budget, most = (_CPU_TOKENS, 32) if devices.on_cpu() else (_ACCELERATOR_TOKENS, 512)
    return min(most, 2 ** (max(1, budget // tokens).bit_length() - 1)) * jax.device_count()


def run_batches(
    forward: Callable[..., jax.Array], batches: Iterable[Sequence[np.ndarray]], size: int
) -> Iterator[np.ndarray]:
    """Each batch is sent off before the previous result is awaited, so the devices never idle."""
    waiting: list[tuple[jax.Array, int]] = []

    def oldest() -> np.ndarray:
        output, rows = waiting.pop(0)
        return np.asarray(output)[:rows]

    for inputs in batches:
        padded = devices.split([devices.pad_rows(array, size) for array in inputs])
        waiting.append((forward(*padded), len(inputs[0])))
        if len(waiting) > 1:
            yield oldest()
    if waiting:
        yield oldest()
