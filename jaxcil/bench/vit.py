"""Speed and memory of encoding, and of PriViLege's training step."""

from typing import NamedTuple

import jax

from jaxcil import devices
from jaxcil.bench.timing import ceiling, median_seconds, peak_bytes
from jaxcil.bench.workloads import Model
from jaxcil.training import budget


class EncoderTiming(NamedTuple):
    batch: int
    images_per_second: float
    gflops: float
    ceiling_percent: float
    peak_mib: float


def operations(model: Model) -> float:
    """Count the operations for one image. Of the last block, only the keys and values are computed in full."""
    tower, width = model.tower, model.tower.shape.width
    skipped = (tower.tokens - 1) * width * (2 * width + 2 * tower.shape.mlp_width + 2 * tower.tokens)
    return 2 * (tower.multiply_adds - skipped)


def measure_encoder(model: Model, batch_size: int, repeats: int) -> EncoderTiming:
    """Time batches that are on the devices already: the median of `repeats`, after compiling."""
    batch_size = devices.round_up(batch_size, jax.device_count())
    devices.require_memory([devices.Need("encoding", batch_size * model.tower.block_bytes, "lower --batches")])
    work = model.encoding(batch_size)
    compiled = work.compile()
    rate = batch_size / median_seconds(lambda _: compiled(*work.arguments), None, repeats)
    flops = rate * operations(model)
    return EncoderTiming(
        batch_size, rate, flops / 1e9, 100 * flops / ceiling(model.dtype), peak_bytes(compiled) / 2**20
    )


class PktTiming(NamedTuple):
    batch: int
    microbatch: int  # How many images a device takes at once.
    devices: int
    images_per_second: float
    peak_mib: float  # Inputs, outputs and temporaries of the compiled step, on each device.


def measure_pkt(model: Model, batch_size: int, repeats: int) -> PktTiming:
    """Time the training step: the median of `repeats`, after compiling."""
    devices.require_memory(budget.memory(model.tower, batch_size, coupled=True))
    work = model.pkt_step(batch_size)
    compiled, (state, *inputs) = work.compile(), work.arguments
    rate = batch_size / median_seconds(lambda state: compiled(state, *inputs)[0], state, repeats)
    return PktTiming(batch_size, work.microbatch, jax.device_count(), rate, peak_bytes(compiled) / 2**20)
