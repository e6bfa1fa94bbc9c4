"""The function from pixels or features to scores."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxcil import devices
from jaxcil.data import Example, given
from jaxcil.devices import Tree
from jaxcil.encoders.image import ImageEncoder
from jaxcil.encoders.products import linear
from jaxcil.heads import means

_BLOCK_ROWS = 256  # As many as a CPU predicts at a time, so that padding costs nothing.

Scorer = Callable[[Tree, Sequence[Array]], Float[Array, "rows columns"]]
Encode = Callable[[ImageEncoder, Sequence[Example]], np.ndarray]


class Predictor(NamedTuple):
    """Everything that classifying an image takes."""

    encoders: Sequence[ImageEncoder]
    parameters: Tree
    scores: Scorer  # From the parameters and each encoder's features. It is pure and hashable, and may pad the classes.
    classes: int
    early: Predictor | None = None  # A cheaper one that gives the same scores, or NaN for a row that it leaves open.

    @property
    def variables(self) -> Tree:
        """All arrays, as `apply` takes them."""
        return [(encoder.weights, encoder.additions) for encoder in self.encoders], self.parameters

    def pixels(self, images: Any) -> list[UInt8[np.ndarray, "rows _ _ 3"]]:
        """Decode and resize images for each encoder."""
        examples = given.from_memory(images)
        return [np.stack([encoder.pixels(example) for example in examples]) for encoder in self.encoders]

    def apply(self, variables: Tree, pixels: Sequence[Any]) -> Float[Array, "rows classes"]:
        """Score pixels. This is pure, so it can be jitted, differentiated and exported.

        A float64 head needs `jax.enable_x64` around the call.
        """
        towers, parameters = variables
        inputs = zip(self.encoders, towers, pixels, strict=True)
        features = [encoder.network(weights, additions, own) for encoder, (weights, additions), own in inputs]
        return self.scores(parameters, features)[:, : self.classes]

    def score_examples(self, examples: Sequence[Example], encode: Encode) -> Float[np.ndarray, "rows classes"]:
        """Score examples, running each encoder on as few of them as it takes."""
        scores = self.early.score_examples(examples, encode) if self.early else np.full((len(examples), 1), np.nan)
        if not (open_rows := np.isnan(scores[:, 0])).any():
            return scores
        rest = list(itertools.compress(examples, open_rows))
        settled = self.score_features([encode(encoder, rest) for encoder in self.encoders])
        if open_rows.all():
            return settled
        scores[open_rows] = settled
        return scores

    def score_features(self, features: Sequence[np.ndarray]) -> Float[np.ndarray, "rows classes"]:
        """Score any number of rows, in blocks of one shape."""
        blocks, rows = [], len(features[0])
        with jax.enable_x64(any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(self.parameters))):
            for start in range(0, rows, _BLOCK_ROWS):
                block = [devices.pad_rows(part[start : start + _BLOCK_ROWS], _BLOCK_ROWS) for part in features]
                blocks.append(np.asarray(_run(self.scores, self.parameters, block))[:, : self.classes])
        return np.concatenate(blocks)[:rows]


def cascade(early: Predictor, late: Predictor, place: int, leads: tuple[float, float]) -> Predictor:
    """Answer from `early` where its best class has the larger of `leads`, and from `late` below the smaller.

    In between, their scores are blended, so that rounding cannot make them jump. `early` has one encoder, which is the
    late one's at `place`.
    """
    scores = _Cascade(early.scores, late.scores, place, leads)
    sure = early._replace(scores=_IfSure(early.scores, leads[1]))
    return Predictor(late.encoders, (early.parameters, late.parameters), scores, late.classes, sure)


@dataclasses.dataclass(frozen=True)
class _IfSure:
    scores: Scorer
    lead: float

    def __call__(self, parameters: Tree, features: Sequence[Array]) -> Array:
        scores = self.scores(parameters, features)
        return jnp.where(_lead(scores) >= self.lead, scores, jnp.nan)


@dataclasses.dataclass(frozen=True)
class _Cascade:
    early: Scorer
    late: Scorer
    place: int
    leads: tuple[float, float]

    def __call__(self, parameters: Tree, features: Sequence[Array]) -> Array:
        early, late = self.early(parameters[0], [features[self.place]]), self.late(parameters[1], features)
        doubt = ((self.leads[1] - _lead(early)) / (self.leads[1] - self.leads[0])).clip(0, 1)
        return jnp.where(jnp.isfinite(early), early + doubt * (late - early), early)


def _lead(scores: Array) -> Array:
    best = jax.lax.top_k(scores, 2)[0]
    return best[:, :1] - best[:, 1:]


def linear_scores(layer: Tree, features: Sequence[Array]) -> Array:
    return linear(layer, features[0])


def cosine_scores(table: Array, features: Sequence[Array]) -> Array:
    return means.scores(table, features[0])


@functools.partial(jax.jit, static_argnums=0)
def _run(scores: Scorer, parameters: Tree, features: Sequence[Array]) -> Array:
    with jax.default_matmul_precision("highest"):  # Accelerators round float32 products by default.
        return scores(parameters, features)
