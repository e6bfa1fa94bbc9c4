"""Feeding a tower batches of one shape, in the precision and size that suit the devices."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, Self

import jax
import numpy as np

from jaxcil import devices
from jaxcil.devices import Tree
from jaxcil.encoders.transformer import Shape

Dtype = Literal["auto", "float32", "bfloat16"]
Attention = Literal["fused", "plain"]


@dataclasses.dataclass(frozen=True)
class Runtime:
    """How to run, apart from what to compute."""

    dtype: Dtype  # Of the encoders' products; never `auto`.
    narrow: bool  # Whether activations follow that.
    fused: bool  # Whether attention may be cuDNN's kernel.
    batch_tokens: int  # On each device.
    largest_batch: int
    devices: int

    @classmethod
    def of(cls, dtype: Dtype = "auto", attention: Attention = "plain") -> Self:
        """Resolve the settings for the devices at hand."""
        narrow, fused = devices.has_bfloat16(), attention == "fused" and devices.cuda_generation() >= 8
        # A CPU is fastest while the activations fit its cache. An accelerator needs far more to be busy.
        sizes = (800, 32) if devices.on_cpu() else (25_600, 512)
        resolved = dtype if dtype != "auto" else "bfloat16" if narrow else "float32"
        return cls(resolved, narrow, fused, *sizes, jax.device_count())

    def shape(self, shape: Shape) -> Shape:
        """Give an image tower these kernels."""
        head_width = shape.width // shape.heads
        fused = self.fused and head_width % 8 == 0 and head_width <= 128
        return dataclasses.replace(shape, narrow=self.narrow, fused=fused)

    def batch_size(self, tokens: int) -> int:
        """Choose how many inputs of so many tokens run at once, over all devices."""
        return min(self.largest_batch, 2 ** (max(1, self.batch_tokens // tokens).bit_length() - 1)) * self.devices


def run_batches(
    forward: Callable[..., jax.Array], batches: Iterable[Sequence[Tree]], size: int
) -> Iterator[np.ndarray]:
    """Run the batches in turn. Each is sent off before the previous result is awaited."""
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
