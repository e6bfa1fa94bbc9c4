"""How much of a batch a device takes at once, and the memory that needs."""

import jax
import psutil

from jaxcil import devices
from jaxcil.encoders.running import Runtime
from jaxcil.encoders.towers import ImageTower

_ACTIVATION_SHARE = 0.4  # Of the devices' memory. The rest is for weights, moments and the head.
_LARGEST_CPU_BATCH = 32


def microbatch(tower: ImageTower, batch_size: int, coupled: bool = False) -> int:
    """Choose how many images a device takes at once. A CPU is fastest with few, and an accelerator with as many as fit.

    A `coupled` loss is no sum over images, so it costs a second forward pass unless the batch stays whole.
    """
    total = psutil.virtual_memory().total if devices.on_cpu() else devices.device_memory()
    images = int(_ACTIVATION_SHARE * total / _bytes_per_image(tower))
    if devices.on_cpu() and not (coupled and batch_size <= min(images, _LARGEST_CPU_BATCH)):
        images = Runtime.of().batch_size(tower.grid**2)
    return max(1, min(images // jax.device_count(), -(-batch_size // jax.device_count())))


def memory(tower: ImageTower, batch_size: int, trained: int = 0, coupled: bool = False) -> list[devices.Need]:
    """Estimate training's memory. Each of the `trained` values has two moments and two gradients beside it."""
    per_device = microbatch(tower, batch_size, coupled) * _bytes_per_image(tower) + 5 * 4 * trained
    waiting = 6 * batch_size * 3 * tower.image_size**2
    return [
        devices.Need("training", per_device * jax.device_count(), "lower `image_size`, or choose smaller `encoders`"),
        devices.Need("decoded images", waiting, "lower `batch_size`", on_host=True),
    ]


def _bytes_per_image(tower: ImageTower) -> int:
    return tower.shape.depth * tower.block_bytes
