"""Speed and memory of PriViLege's training step."""

from typing import NamedTuple

import jax

from jaxcil import devices
from jaxcil.bench.timing import median_seconds, peak_bytes
from jaxcil.bench.workloads import Model
from jaxcil.training import budget


class Timing(NamedTuple):
    batch: int
    microbatch: int  # How many images a device takes at once.
    devices: int
    images_per_second: float
    peak_mib: float  # Inputs, outputs and temporaries of the compiled step, on each device.


def measure(model: Model, batch_size: int, repeats: int) -> Timing:
    """The median of `repeats` steps, after compiling."""
    devices.require_memory(budget.memory(model.tower, batch_size, coupled=True))
    work = model.pkt_step(batch_size)
    compiled, (state, *inputs) = work.compile(), work.arguments
    seconds = median_seconds(lambda state: compiled(state, *inputs)[0], state, repeats)
    return Timing(batch_size, work.microbatch, jax.device_count(), batch_size / seconds, peak_bytes(compiled) / 2**20)
