"""What every benchmark measures."""

import statistics
import time
from collections.abc import Callable

import jax

from jaxcil.devices import Tree


def median_seconds(advance: Callable[[Tree], Tree], state: Tree, repeats: int) -> float:
    """Time a function that consumes one state and returns the next."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        state = jax.block_until_ready(advance(state))
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def peak_bytes(compiled: jax.stages.Compiled) -> int:
    """What XLA allots on each device, counting a donated array once."""
    usage = compiled.memory_analysis()
    assert usage
    outputs = usage.output_size_in_bytes - usage.alias_size_in_bytes
    return usage.argument_size_in_bytes + outputs + usage.temp_size_in_bytes
