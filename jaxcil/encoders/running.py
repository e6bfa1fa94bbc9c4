"""Feeding a tower batches of one shape, in the precision and size that suit the devices."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

import jax
import numpy as np

from jaxcil import devices
from jaxcil.devices import Tree
from jaxcil.encoders.transformer import Shape

Dtype = Literal["auto", "float32", "bfloat16"]
Attention = Literal["fused", "plain"]

# A CPU is fastest while the activations fit its cache. An accelerator needs far more to be busy.
_CPU_TOKENS = 800
_ACCELERATOR_TOKENS = 25_600


def resolve_dtype(dtype: Dtype) -> Dtype:
    if dtype != "auto":
        return dtype
    return "bfloat16" if devices.has_bfloat16() else "float32"


def for_devices(shape: Shape, attention: Attention) -> Shape:
    """An image tower's shape, with the kernels that suit these devices."""
    head_width = shape.width // shape.heads
    cudnn = devices.cuda_generation() >= 8 and head_width % 8 == 0 and head_width <= 128
    return dataclasses.replace(shape, narrow=devices.has_bfloat16(), fused=cudnn and attention == "fused")


def batch_size(tokens: int) -> int:
    """How many inputs of so many tokens to run at once, over all devices."""
    budget, most = (_CPU_TOKENS, 32) if devices.on_cpu() else (_ACCELERATOR_TOKENS, 512)
    return min(most, 2 ** (max(1, budget // tokens).bit_length() - 1)) * jax.device_count()


def run_batches(
    forward: Callable[..., jax.Array], batches: Iterable[Sequence[Tree]], size: int
) -> Iterator[np.ndarray]:
    """Each batch is sent off before the previous result is awaited, so the devices never idle."""
    waiting: list[tuple[jax.Array, int]] = []

    def oldest() -> np.ndarray:
        output, rows = waiting.pop(0)
        return np.asarray(output)[:rows]

    for inputs in batches:
        padded = devices.split(jax.tree.map(lambda array: devices.pad_rows(array, size), inputs))
        waiting.append((forward(*padded), len(jax.tree.leaves(inputs)[0])))
        if len(waiting) > 1:
            yield oldest()
    if waiting:
        yield oldest()
