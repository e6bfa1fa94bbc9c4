"""LoRanPAC: very wide random features, and least squares on their leading singular directions."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from pydantic import Field

from jaxcil import devices
from jaxcil.data import Example
from jaxcil.devices import Need
from jaxcil.encoders.image import ImageEncoder
from jaxcil.encoders.transformer import Additions
from jaxcil.heads import buffered, calibration, truncated
from jaxcil.methods import branches
from jaxcil.methods.base import Method, OneEncoder, Workload
from jaxcil.methods.context import Context
from jaxcil.methods.tuning import APER_DEFAULTS, TuningSettings


class LoranpacState(NamedTuple):
    additions: Additions | None
    buffer: jax.Array
    head: truncated.TruncatedState
    images: np.ndarray  # How many have been learned.


class Loranpac(TuningSettings, OneEncoder, Method[LoranpacState]):
    name: ClassVar[str] = "loranpac"
    defaults: ClassVar = APER_DEFAULTS

    width: int = Field(100_000, ge=1, le=2**20)
    """Width of the random buffer, whose entries are N(0, 1)."""
    untuned_branch: bool = False
    """Join the encoder's feature as it was before tuning."""
    max_rank: int = Field(10_000, ge=1)
    """The most singular directions that are kept."""
    kept_share: float = Field(0.75, gt=0, le=1)
    """Nor are more kept than this share of the images seen, or of the width."""

    def learn(self, state: LoranpacState | None, examples: Sequence[Example], context: Context) -> LoranpacState:
        state = state or self._start(examples, context)
        features, labels = self._features(state, examples, context), context.labels(examples)
        head, seen = state.head, int(state.images)
        with context.progress("Updating the head", len(labels)) as advance:
            for start in range(0, len(labels), truncated.MAX_ROWS):
                rows = slice(start, start + truncated.MAX_ROWS)
                targets = (labels[rows, None] == np.arange(len(context.classes))).astype(np.float32)
                seen += len(targets)
                head = truncated.update(head, buffered.expand(features[rows], state.buffer), targets, self._rank(seen))
                advance(len(targets))
        return state._replace(head=head, images=np.array(seen))

    def scores(self, state: LoranpacState, examples: Sequence[Example], context: Context) -> np.ndarray:
        return buffered.scores(state.buffer, state.head.weights, self._features(state, examples, context))

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        return calibration.confidences(scores)

    def keep_classes(self, state: LoranpacState, kept: np.ndarray) -> LoranpacState:
        tables = {name: np.asarray(getattr(state.head, name))[:, kept] for name in ("moments", "weights")}
        return state._replace(head=state.head._replace(**devices.replicate(tables)))

    def restore(self, saved: Mapping[str, Any]) -> LoranpacState:
        buffer, head = devices.replicate((saved["buffer"], truncated.TruncatedState(**saved["head"])))
        return LoranpacState(saved["additions"], buffer, head, saved["images"])

    def prepare(self, workload: Workload, context: Context) -> list[Need]:
        encoder, rank = self.pretrained(context), self._rank(workload.images)
        head = truncated.memory(self.width, rank, workload.largest_task) + 4 * self.width * encoder.tower.dim
        return [
            *branches.memory([encoder], None, workload),
            *self.tuning_memory(encoder, workload),
            Need("the head", head * jax.device_count(), "lower `width` or `max_rank`"),
            Need("saving", 8 * self.width * rank, "lower `width` or `max_rank`", on_host=True),
        ]

    def passes(self, state: LoranpacState, context: Context) -> list[ImageEncoder]:
        plain = self.pretrained(context)
        return [dataclasses.replace(plain, additions=state.additions), *([plain] if self.untuned_branch else [])]

    def _features(self, state: LoranpacState, examples: Sequence[Example], context: Context) -> np.ndarray:
        return np.hstack([context.features(encoder, examples) for encoder in self.passes(state, context)])

    def _start(self, examples: Sequence[Example], context: Context) -> LoranpacState:
        encoder, rng = self.pretrained(context), np.random.default_rng(context.seed)
        buffer = buffered.draw_buffer("standard", encoder.tower.dim * (1 + self.untuned_branch), self.width, rng)
        assert buffer is not None
        additions = self.tune(encoder, examples, context, buffer[: encoder.tower.dim])
        return LoranpacState(additions, devices.replicate(buffer), truncated.init(self.width), np.array(0))

    def _rank(self, images: int) -> int:
        return max(1, min(self.max_rank, round(self.kept_share * min(images, self.width))))
