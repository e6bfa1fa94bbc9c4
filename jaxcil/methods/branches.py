"""What the methods that join several encoders' features share."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxcil.data import Example
from jaxcil.devices import Need
from jaxcil.encoders import footprint, prompts
from jaxcil.encoders.image import ImageEncoder, InputSettings
from jaxcil.encoders.text import TextEncoder
from jaxcil.encoders.views import Resize
from jaxcil.heads import fusion
from jaxcil.methods.base import DEFAULT_SIGLIP, DEFAULT_VIT, CheckpointName, Workload
from jaxcil.methods.context import Context
from jaxcil.settings import OneOrMore

Texts = Float[np.ndarray, "classes dim"]


class BranchSettings(InputSettings):
    encoders: OneOrMore[CheckpointName] = (DEFAULT_VIT, DEFAULT_SIGLIP)
    """Hub names or folders. Only the first is ever tuned."""
    frozen_resize: Resize = "squash"
    """As `resize`, for the other encoders."""

    def open_encoder(self, index: int, context: Context) -> ImageEncoder:
        """One of `encoders`. Opening it may download it, so open only those that will run."""
        shared = self.model_dump(include={"image_size", "smooth_positions", "dtype", "attention"})
        inputs = InputSettings(resize=self.frozen_resize, **shared) if index else self
        return ImageEncoder.of(context.checkpoints[self.encoders[index]], inputs)

    def open_encoders(self, context: Context) -> list[ImageEncoder]:
        return [self.open_encoder(index, context) for index in range(len(self.encoders))]

    def open_reader(self, context: Context) -> ImageEncoder | None:
        """The frozen image tower whose features are compared with text. One that is frozen anyway is free."""
        encoders = (self.open_encoder(index, context) for index in [*range(1, len(self.encoders)), 0])
        return next((encoder for encoder in encoders if encoder.checkpoint.text), None)


def class_texts(
    known: Texts | None,
    reader: ImageEncoder | None,
    templates: Sequence[str],
    context: Context,
    unit_first: bool = True,
) -> Texts | None:
    """The table of class texts, with a row added for each class that `known` lacks."""
    names = context.names[0 if known is None else len(known) :]
    if not names or reader is None:
        return known
    features = context.text_features(_text_encoder(reader), prompts.prompts(names, templates))
    rows = fusion.class_texts(features.reshape(len(names), len(templates), -1), unit_first=unit_first)
    return rows if known is None else np.concatenate([known, rows])


def class_cosines(reader: ImageEncoder, texts: Texts, examples: Sequence[Example], context: Context) -> np.ndarray:
    return fusion.unit(context.features(reader, examples)) @ texts.T


def memory(branches: Sequence[ImageEncoder], reader: ImageEncoder | None, workload: Workload) -> list[Need]:
    dim = sum(branch.tower.dim for branch in branches)
    towers = footprint.memory([*branches, reader, _text_encoder(reader)] if reader else branches)
    # The cache holds each feature, and joining them makes two more copies.
    return [*towers, Need("the features", 12 * dim * workload.images, "use fewer images at once", on_host=True)]


def _text_encoder(reader: ImageEncoder) -> TextEncoder:
    return TextEncoder(reader.checkpoint, reader.dtype)
