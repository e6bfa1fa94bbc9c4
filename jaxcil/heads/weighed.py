"""The default head: a random ReLU layer for each encoder, and one ridge fit in which the data weigh the encoders.

It keeps its rows until they are as many as one layer is wide, and their sums from then on.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcil import devices, hosts
from jaxcil.heads import CLASS_STEP, calibration, gram, solving, tiles, weighing
from jaxcil.heads.base import Features, Head, Job, Labels, Workload
from jaxcil.trees import Learning

_ENERGY = 3  # The mean squared length of each encoder's random features.
_JUDGING_WIDTH = 1024  # So many of each encoder's features serve to weigh them,
_JUDGING_ROWS, _JUDGING_RIDGE = 150, 10  # with a ridge that grows by itself for so many rows, up to so many times.


class Parts(NamedTuple):
    """What the head knows of the encoders whose features it is given, side by side."""

    dims: Sequence[int]
    costs: Sequence[float]
    leading: int  # The one to trust while the data say little.
    seed: int


class WeighedState(NamedTuple):
    parts: Parts
    weights: Float[np.ndarray, "encoders width columns"] | None = None
    shares: Sequence[float] = ()
    first: int = 0  # The encoder to ask first,
    first_weights: Float[np.ndarray, "1 width columns"] | None = None  # and a fit to it alone.
    rows: Learning[tuple[Features, Labels] | None] = None
    sums: Learning[gram.GramState | None] = None


class WeighedHead(Head[WeighedState]):
    """Its first state is `WeighedState(parts)`."""

    encoders: int
    width: int  # Of each encoder's layer.
    ridge: float

    def add(self, state: WeighedState, features: Features, labels: Labels, job: Job) -> WeighedState:
        if state.rows:
            features, labels = np.vstack([state.rows[0], features]), np.hstack([state.rows[1], labels])
        if state.sums is None and len(labels) < self.width:
            return self._fit(state._replace(rows=(features, labels)), job)
        return self._fit(self._accumulate(state._replace(rows=None), features, labels, job, 1), job)

    def remove(self, state: WeighedState, features: Features, labels: Labels, job: Job) -> WeighedState:
        if state.rows is None:
            return self._fit(self._accumulate(state, features, labels, job, -1), job)
        (held, known), kept = state.rows, np.ones(len(state.rows[1]), bool)
        for row, label in zip(features, labels, strict=True):  # Another device computes each a little otherwise.
            candidates = np.flatnonzero(kept & (known == label))
            kept[candidates[((held[candidates] - row) ** 2).sum(axis=1).argmin()]] = False
        return self._fit(state._replace(rows=(held[kept], known[kept])), job)

    def parameters(self, state: WeighedState) -> Any:
        return self._buffers(state.parts), state.weights

    def first_parameters(self, state: WeighedState) -> Any:
        """Give the parameters that score the first encoder's feature alone."""
        return [self._buffers(state.parts)[state.first]], state.first_weights

    def scores(self, state: Any, features: Array) -> Array:
        buffers, weights = state
        return jnp.einsum("erw,ewc->rc", jnp.stack(_widened(features, buffers)), weights)

    def select(self, state: WeighedState, columns: np.ndarray) -> WeighedState:
        assert state.weights is not None and state.first_weights is not None
        count = state.weights.shape[2]
        weights, first_weights = (_padded(table[..., columns], count) for table in (state.weights, state.first_weights))
        places = np.full(count, -1)
        places[columns] = range(len(columns))
        rows = state.rows and (state.rows[0], places[state.rows[1]])
        sums = state.sums and gram.select_classes(state.sums, columns, count)
        return state._replace(weights=weights, first_weights=first_weights, rows=rows, sums=sums)

    def restore(self, saved: Mapping[str, Any]) -> WeighedState:
        sums = saved["sums"] and gram.restore(saved["sums"])
        return WeighedState(**saved)._replace(parts=Parts(**saved["parts"]), sums=sums)

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        return calibration.confidences(scores, power=2, slope=3.5)

    def memory(self, dim: int, workload: Workload) -> list[devices.Need]:
        columns = self.encoders * self.width
        return [
            devices.Need("the ridge head", 4 * (tiles.size(columns) + dim * self.width), "lower `width`"),
            devices.Need("solving", 4 * (tiles.size(columns) + 3 * columns**2), "lower `width`", on_host=True),
        ]

    def summary(self, state: WeighedState) -> dict[str, float]:
        shares = {f"share_{at + 1}": round(share, 3) for at, share in enumerate(state.shares) if len(state.shares) > 1}
        return {"ridge": self.ridge} | shares

    def _buffers(self, parts: Parts) -> list[Array]:
        return [_buffer(parts.seed, at, dim, self.width) for at, dim in enumerate(parts.dims)]

    def _accumulate(self, state: WeighedState, features: Features, labels: Labels, job: Job, sign: int) -> WeighedState:
        columns = devices.round_up(job.capacity, CLASS_STEP)
        sums = state.sums or gram.init(self.width * self.encoders, columns, ridge=self.ridge)
        if columns > (held := sums.moments.shape[1]):
            sums = gram.select_classes(sums, np.arange(held), columns)
        with job.progress("Updating the head", len(labels)) as advance:
            for rows, targets in solving.blocks(features, labels[:, None] == np.arange(sums.moments.shape[1])):
                sums = gram.accumulate(sums, [(_joined(rows, self._buffers(state.parts)), targets)], sign)
                advance(int(targets.sum()))
        return state._replace(sums=sums)

    def _fit(self, state: WeighedState, job: Job) -> WeighedState:
        parts, problem = state.parts, self._problem(state, job)
        judged = problem.narrowed(min(self.width, _JUDGING_WIDTH))
        # So few features overfit as the rows grow, which would favour any mixture that leaves an encoder out.
        ridge = self.ridge * min(1 + job.counts.sum() / _JUDGING_ROWS, _JUDGING_RIDGE)
        shares = weighing.choose_shares(judged, ridge, parts.leading, job.counts)
        first = int(np.argmax(shares / np.sqrt(parts.costs)))
        columns, only_first = devices.round_up(job.capacity, CLASS_STEP), np.eye(self.encoders)[first]
        weights = _padded(problem.weights(shares, self.ridge), columns)
        alone = _padded(problem.weights(only_first, self.ridge), columns) if self.encoders > 1 else weights
        return state._replace(weights=weights, shares=shares.tolist(), first=first, first_weights=alone[[first]])

    def _problem(self, state: WeighedState, job: Job) -> weighing.Rows | weighing.Sums:
        encoders, classes = self.encoders, len(job.counts)
        if state.rows:
            features, labels = state.rows
            wide = _widened(features, jax.device_get(self._buffers(state.parts)))
            return weighing.Rows.of(np.stack(wide), np.eye(classes)[labels])
        assert state.sums
        matrix, moments = hosts.gather(state.sums[:2])
        dense = tiles.dense(matrix, encoders * self.width).reshape(encoders, self.width, encoders, self.width)
        return weighing.Sums(dense, moments[:, :classes].reshape(encoders, self.width, classes), int(job.counts.sum()))


def _widened(features: Any, buffers: Sequence[Any]) -> list[Any]:
    """h = ReLU(z W_B) for each encoder, in NumPy or in JAX."""
    ends = np.cumsum([len(buffer) for buffer in buffers])
    return [(features[:, end - len(buffer) : end] @ buffer).clip(0) for end, buffer in zip(ends, buffers, strict=True)]


@jax.jit
def _joined(features: Array, buffers: Sequence[Array]) -> Array:
    with jax.default_matmul_precision("highest"):
        return jnp.hstack(_widened(features, buffers))


def _padded(weights: np.ndarray, columns: int) -> np.ndarray:
    return np.pad(weights, [(0, 0), (0, 0), (0, columns - weights.shape[2])])


@functools.lru_cache(8)
def _buffer(seed: int, index: int, dim: int, width: int) -> Array:
    """Uniform entries from PCG64's raw stream, which NumPy promises never to change, so that no model stores them."""
    words = np.random.PCG64([seed, index]).random_raw(-(-dim * width // 4)).astype("<u8").view("<u2")
    centred = (words[: dim * width].astype(np.float32) - 32767.5) / 65536
    return devices.replicate(centred.reshape(dim, width) * np.float32((24 * _ENERGY / width) ** 0.5))
