"""Speed and memory of encoding, beside the machine's rate for plain matrix products."""

from typing import NamedTuple

import jax

from jaxcil import devices
from jaxcil.bench.timing import ceiling, median_seconds, peak_bytes
from jaxcil.bench.workloads import Model


class Timing(NamedTuple):
    batch: int
    images_per_second: float
    gflops: float
    ceiling_percent: float
    peak_mib: float


def operations(model: Model) -> float:
    """Per image. Of the last block, only the keys and values are computed in full."""
    tower, width = model.tower, model.tower.shape.width
    skipped = (tower.tokens - 1) * width * (2 * width + 2 * tower.shape.mlp_width + 2 * tower.tokens)
    return 2 * (tower.multiply_adds - skipped)


def measure(model: Model, batch_size: int, repeats: int) -> Timing:
    """The median of `repeats` batches that are on the devices already, after compiling."""
    batch_size = devices.round_up(batch_size, jax.device_count())
    devices.require_memory([devices.Need("encoding", batch_size * model.tower.block_bytes, "lower --batches")])
    work = model.encoding(batch_size)
    compiled = work.compile()
    rate = batch_size / median_seconds(lambda _: compiled(*work.arguments), None, repeats)
    flops = rate * operations(model)
    return Timing(batch_size, rate, flops / 1e9, 100 * flops / ceiling(model.dtype), peak_bytes(compiled) / 2**20)
