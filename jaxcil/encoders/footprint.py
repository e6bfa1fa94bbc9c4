"""How much memory encoders take."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxcil.devices import Need
from jaxcil.encoders.checkpoint import parameter_count
from jaxcil.encoders.image import ImageEncoder
from jaxcil.encoders.text import TextEncoder


def memory(encoders: Sequence[ImageEncoder | TextEncoder], features: int) -> list[Need]:
    """Estimate the encoders' memory. `features` counts the numbers that they will compute."""
    distinct = {(encoder.checkpoint.name, encoder.tower, encoder.runtime.dtype) for encoder in encoders}
    weights = sum(parameter_count(tower) * jnp.dtype(dtype).itemsize for _, tower, dtype in distinct)
    images = [encoder for encoder in encoders if isinstance(encoder, ImageEncoder)]
    activations = max(each.runtime.batch_size(each.tower.grid**2) * each.tower.block_bytes for each in images)
    loading = 8 * max(parameter_count(encoder.tower) for encoder in encoders)
    return [
        Need("the encoders' weights", weights * jax.device_count(), "choose smaller `encoders`"),
        Need("encoding", activations, "lower `image_size`"),
        Need("loading weights", loading, "choose smaller `encoders`", on_host=True),
        # The cache holds each feature, and joining them makes two more copies.
        Need("the features", 12 * features, "use fewer images at once", on_host=True),
    ]
