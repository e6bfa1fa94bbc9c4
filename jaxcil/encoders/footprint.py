"""How much memory encoders take."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxcil.devices import Need
from jaxcil.encoders.checkpoint import parameter_count
from jaxcil.encoders.image import ImageEncoder
from jaxcil.encoders.running import batch_size
from jaxcil.encoders.text import TextEncoder


def memory(encoders: Sequence[ImageEncoder | TextEncoder]) -> list[Need]:
    distinct = {(encoder.checkpoint.name, encoder.tower, encoder.dtype) for encoder in encoders}
    weights = sum(parameter_count(tower) * jnp.dtype(dtype).itemsize for _, tower, dtype in distinct)
    towers = [encoder.tower for encoder in encoders if isinstance(encoder, ImageEncoder)]
    activations = max(batch_size(tower.grid**2) * tower.block_bytes for tower in towers)
    loading = 8 * max(parameter_count(encoder.tower) for encoder in encoders)
    return [
        Need("the encoders' weights", weights * jax.device_count(), "choose smaller `encoders`"),
        Need("encoding", activations, "lower `image_size`"),
        Need("loading weights", loading, "choose smaller `encoders`", on_host=True),
    ]
