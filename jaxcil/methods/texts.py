"""Class names as directions in an image-text model's space."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxcil.encoders import prompts
from jaxcil.encoders.image import ImageEncoder
from jaxcil.encoders.text import TextEncoder
from jaxcil.heads.fusion import unit
from jaxcil.heads.names import Table
from jaxcil.methods.context import Context


def class_texts(
    known: Float[np.ndarray, "known dim"] | None,
    encoder: ImageEncoder,
    templates: Sequence[str],
    context: Context,
    unit_first: bool = True,
) -> Table | None:
    """Add a row for each class that `known` lacks: the mean direction of its sentences."""
    if not (names := context.names[0 if known is None else len(known) :]):
        return known
    features = context.text_features(encoder_of(encoder), prompts.prompts(names, templates))
    rows = unit((unit(features) if unit_first else features).reshape(len(names), len(templates), -1).mean(axis=1))
    return rows if known is None else np.concatenate([known, rows])


def encoder_of(image_encoder: ImageEncoder) -> TextEncoder:
    """Give the text tower of the same checkpoint."""
    return TextEncoder(image_encoder.checkpoint, image_encoder.runtime.dtype)
