"""What every benchmark measures."""

import functools
import statistics
import time
from collections.abc import Callable

import jax
import numpy as np

from jaxcil import devices
from jaxcil.devices import Tree
from jaxcil.encoders.products import product


def median_seconds(advance: Callable[[Tree], Tree], state: Tree, repeats: int) -> float:
    """Time a function that consumes one state and returns the next."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        state = jax.block_until_ready(advance(state))
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


@functools.cache
def ceiling(dtype: str) -> float:
    """Measure XLA's best rate for a plain matrix product over all devices, in operations per second."""
    multiply, rates = jax.jit(lambda left, right: product(left, right.T, dtype)), []
    for rows, inner, columns in [(800, 768, 3072), (2048,) * 3] if devices.on_cpu() else [(8192,) * 3]:
        rng, rows = np.random.default_rng(0), rows * jax.device_count()
        left, right = (rng.standard_normal((count, inner), np.float32).astype(dtype) for count in (rows, columns))
        run = functools.partial(multiply, devices.split(left), devices.replicate(right))
        rates += [2 * rows * inner * columns / median_seconds(lambda _, run=run: run(), None, 5) for _ in range(2)]  # type: ignore[misc]
    return max(rates)


def peak_bytes(compiled: jax.stages.Compiled) -> int:
    """Count what XLA allots on each device, counting a donated array once."""
    usage = compiled.memory_analysis()
    assert usage
    outputs = usage.output_size_in_bytes - usage.alias_size_in_bytes
    return usage.argument_size_in_bytes + outputs + usage.temp_size_in_bytes
