"""Enlarging small pictures on the device, to the very bytes that Pillow would give.

Pillow resizes along rows and then along columns, in fixed point, and rounds to bytes after each pass. When it enlarges,
each new pixel mixes at most four old ones. The host looks up which, and with what weights.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32, UInt8
from PIL import Image

from jaxcil.encoders.views import Cut

Taps = Int32[np.ndarray, "size 5"]  # For each new pixel, the first old one and the four weights.

_SIDE = 64
_BITS = 22
_FILTERS = {
    Image.Resampling.BILINEAR: lambda x: np.maximum(1 - x, 0),
    Image.Resampling.BICUBIC: lambda x: np.select(
        [x < 1, x < 2], [(1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5]
    ),
}


class Small(NamedTuple):
    """Pictures in the corners of their canvases, and how to enlarge each."""

    canvases: UInt8[np.ndarray, "... side side 3"]
    across: Int32[np.ndarray, "... size 5"]
    down: Int32[np.ndarray, "... size 5"]


def fits(cut: object) -> bool:
    return isinstance(cut, Cut) and max(cut.picture.size) <= min(_SIDE, *cut.scaled) and cut.resample in _FILTERS


def stack(cuts: Sequence[Cut]) -> Small:
    canvases = np.zeros((len(cuts), _SIDE, _SIDE, 3), np.uint8)
    for canvas, cut in zip(canvases, cuts, strict=True):
        canvas[: cut.picture.height, : cut.picture.width] = np.asarray(cut.picture)
    across = [_taps(cut.box[::2], cut.scaled[0], cut.resample, cut.window[::2], cut.shift[0], cut.flip) for cut in cuts]
    down = [_taps(cut.box[1::2], cut.scaled[1], cut.resample, cut.window[1::2], cut.shift[1], False) for cut in cuts]
    return Small(canvases, np.array(across), np.array(down))


def enlarged(images: Any) -> Any:
    """Enlarge `Small` pictures. Anything else, such as pixels that Pillow has prepared, passes through."""
    return _enlarge(*images) if isinstance(images, Small) else images


@jax.jit
@functools.partial(jnp.vectorize, signature="(side,side,3),(size,5),(size,5)->(size,size,3)")
def _enlarge(canvas: Array, across: Array, down: Array) -> Array:
    def mix(lines: Array, taps: Array) -> Array:
        parts = (lines.take(taps[:, 0] + at, 0, mode="clip") * taps[:, 1 + at, None, None] for at in range(4))
        return (sum(parts, 1 << _BITS - 1) >> _BITS).clip(0, 255).astype(jnp.uint8)  # type: ignore[union-attr]

    return mix(mix(canvas.swapaxes(0, 1), across).swapaxes(0, 1), down)


@functools.lru_cache(8192)
def _taps(
    box: tuple[int, int], scaled: int, resample: Image.Resampling, window: tuple[int, int], shift: int, flip: bool
) -> Taps:
    length, places = box[1] - box[0], np.arange(*window) + shift
    centres = (places + 0.5) * (length / scaled)
    old = np.floor(centres - 1.5).clip(0, length - 1).astype(int)[:, None] + np.arange(4)
    weights = _FILTERS[resample](np.abs(old - centres[:, None] + 0.5)) * (old < length)
    shown = (window[0] <= places) & (places < window[1])
    weights = np.divide(weights, weights.sum(axis=1, keepdims=True), np.zeros_like(weights), where=shown[:, None])
    taps = np.column_stack([box[0] + old[:, 0], weights * 2**_BITS + np.copysign(0.5, weights)]).astype(np.int32)
    return taps[::-1] if flip else taps
