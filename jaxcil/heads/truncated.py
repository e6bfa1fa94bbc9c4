"""Least squares on the leading singular directions of all rows so far. Truncation takes the place of a ridge."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from pydantic import Field

from jaxcil import devices
from jaxcil.heads import calibration, solving
from jaxcil.heads.base import Features, Head, Job, Labels, Workload
from jaxcil.heads.buffered import draw_buffer, expand
from jaxcil.settings import Settings
from jaxcil.trees import Learning

MAX_ROWS = 10_000  # How many are merged in at once.
_NOISE = 1e-5  # Repeated rows leave singular values below this share of the largest, which are rounding alone.


class TruncatedState(NamedTuple):
    basis: Learning[Float[Array, "dim rank"]]  # U
    values: Learning[Float[Array, " rank"]]  # s
    moments: Learning[Float[Array, "dim classes"]]  # Q, the sum H'Y
    weights: Float[Array, "dim classes"]  # W
    buffer: Float[Array, "_ dim"] | None = None
    rows: Learning[int] = 0


class TruncatedSettings(Settings):
    width: int = Field(100_000, ge=1, le=2**20)
    """Width of the random buffer, whose entries are N(0, 1)."""
    max_rank: int = Field(10_000, ge=1)
    """The most singular directions that are kept."""
    kept_share: float = Field(0.75, gt=0, le=1)
    """Nor are more kept than this share of the images seen, or of the width."""

    def make_head(self) -> Head[Any]:
        return TruncatedHead(width=self.width, max_rank=self.max_rank, kept_share=self.kept_share)


class TruncatedHead(TruncatedSettings, Head[TruncatedState]):
    def start(self, features: Features, labels: Labels, job: Job) -> TruncatedState:
        buffer = draw_buffer("standard", features.shape[1], self.width, np.random.default_rng(job.seed))
        return init(self.width)._replace(buffer=devices.replicate(buffer))

    def add(self, state: TruncatedState, features: Features, labels: Labels, job: Job) -> TruncatedState:
        buffer, seen, state = state.buffer, state.rows, TruncatedState(*state[:4])
        with job.progress("Updating the head", len(labels)) as advance:
            for start in range(0, len(labels), MAX_ROWS):
                rows = slice(start, start + MAX_ROWS)
                targets = (labels[rows, None] == np.arange(len(job.counts))).astype(np.float32)
                seen += len(targets)
                state = update(state, expand(features[rows], buffer), targets, self._rank(seen))
                advance(len(targets))
        return state._replace(buffer=buffer, rows=seen)

    def scores(self, state: TruncatedState, features: Array) -> Array:
        return jnp.matmul(expand(features, state.buffer), state.weights, precision="highest")

    def select(self, state: TruncatedState, columns: np.ndarray) -> TruncatedState:
        moments, weights = (solving.with_columns(table, columns, len(columns)) for table in state[2:4])
        return state._replace(moments=moments, weights=weights)

    def restore(self, saved: Mapping[str, Any]) -> TruncatedState:
        return TruncatedState(**devices.replicate({**saved, "rows": None}))._replace(rows=saved["rows"])

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        return calibration.confidences(scores)

    def memory(self, dim: int, workload: Workload) -> list[devices.Need]:
        rank, rows, cure = (
            self._rank(workload.images),
            min(workload.largest_task, MAX_ROWS),
            "lower `width` or `max_rank`",
        )
        each = 4 * (self.width * (dim + 2 * rank + 4 * rows) + 6 * min(rank + rows, self.width) ** 2)
        saving = devices.Need("saving", 8 * self.width * rank, cure, on_host=True)
        return [devices.Need("the head", each * jax.device_count(), cure), saving]

    def _rank(self, rows: int) -> int:
        return max(1, min(self.max_rank, round(self.kept_share * min(rows, self.width))))


def init(dim: int) -> TruncatedState:
    nothing = np.zeros((dim, 0), np.float32)
    return TruncatedState(*devices.replicate((nothing, nothing[0], nothing, nothing)))


@functools.partial(jax.jit, static_argnames="rank")
def update(
    state: TruncatedState, rows: Float[Array, "rows dim"], targets: Float[Array, "rows classes"], rank: int
) -> TruncatedState:
    """Keep the first `rank` left singular pairs of [U diag(s), H']. `targets` may have new columns."""
    basis, held = state.basis, len(state.values)
    with jax.default_matmul_precision("highest"):
        inside = basis.T @ rows.T
        outside = rows.T - basis @ inside
        missed = basis.T @ outside  # A second projection keeps the basis orthonormal in float32.
        fresh, factor = jnp.linalg.qr(outside - basis @ missed)
        small = jnp.block([[jnp.diag(state.values), inside + missed], [jnp.zeros((len(factor), held)), factor]])
        rotation, values, _ = jnp.linalg.svd(small, full_matrices=False)
        basis, values = basis @ rotation[:held, :rank] + fresh @ rotation[held:, :rank], values[:rank]
        moments = jnp.pad(state.moments, [(0, 0), (0, targets.shape[1] - state.moments.shape[1])]) + rows.T @ targets
        inverse = jnp.where(values > _NOISE * values[0], values**-2, 0)
        weights = basis @ (inverse[:, None] * (basis.T @ moments))
    return TruncatedState(*devices.everywhere((basis, values, moments, weights)))
