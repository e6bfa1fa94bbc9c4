"""Speed and memory of the ridge head's update."""

from typing import NamedTuple

import jax
import numpy as np

from jaxcil import devices
from jaxcil.bench.timing import median_seconds, peak_bytes
from jaxcil.errors import UsageError
from jaxcil.heads import rls, tiles

CLASSES = 128
RIDGE = 0.3


class Timing(NamedTuple):
    width: int
    block: int
    devices: int
    rows: int
    rows_per_second: float
    gflops: float  # Operations really done, which are fewer than a dense update's.
    peak_mib: float  # R, and the inputs, outputs and temporaries of the largest kernel, on each device.


def problem(rows: int, width: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Draw features at the scale of VILA's buffer, with one-hot targets."""
    rng = np.random.default_rng(seed)
    features = rng.standard_normal((rows, width), np.float32)
    np.maximum(features, 0, out=features)
    features *= (8 / width) ** 0.5
    return features, np.eye(CLASSES, dtype=np.float32)[rng.integers(CLASSES, size=rows)]


def measure(width: int, block: int, device_count: int, rows: int, repeats: int) -> Timing:
    """Time `rls.update` on host arrays: the median of `repeats` calls, after compiling."""
    if device_count > jax.device_count():
        raise UsageError(f"There are {jax.device_count()} devices, not {device_count}. Lower --devices.")
    devices.require_memory(
        [
            devices.Need("the ridge head", rls.memory(width, CLASSES, block=block), "lower --widths or --blocks"),
            devices.Need("the features", 4 * rows * width, "lower --rows", on_host=True),
        ]
    )
    mesh = devices.mesh(jax.devices()[:device_count])
    features, targets = problem(rows, width)
    state = rls.init(width, CLASSES, ridge=RIDGE, mesh=mesh)
    for _ in range(2):  # The first update from a blank state takes a shorter way.
        state = rls.update(state, features[:1], targets[:1], block=block)
    inputs = [jax.ShapeDtypeStruct((block, columns), np.float32) for columns in (width, CLASSES, width)]
    peak = 4 * tiles.size(width) / device_count + peak_bytes(rls.step.lower(state.weights, *inputs, mesh).compile())
    median = median_seconds(lambda state: rls.update(state, features, targets, block=block), state, repeats)
    operations = devices.round_up(rows, block) * _operations_per_row(width, block)
    return Timing(width, block, device_count, rows, rows / median, operations / median / 1e9, peak / 2**20)


def _operations_per_row(width: int, block: int) -> int:
    """H R, the change to R's tiles, the two products with block x block matrices, and the two with W."""
    return 2 * (width**2 + tiles.size(width) + 2 * block * width + 2 * width * CLASSES)
