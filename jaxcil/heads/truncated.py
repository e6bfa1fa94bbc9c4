"""Least squares on the leading singular directions of all rows so far. Truncation takes the place of a ridge."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcil import devices

MAX_ROWS = 10_000  # How many are merged in at once.
_NOISE = 1e-5  # Repeated rows leave singular values below this share of the largest, which are rounding alone.


class TruncatedState(NamedTuple):
    basis: Float[Array, "dim rank"]  # U
    values: Float[Array, " rank"]  # s
    moments: Float[Array, "dim classes"]  # Q, the sum H'Y
    weights: Float[Array, "dim classes"]  # W


def init(dim: int) -> TruncatedState:
    nothing = np.zeros((dim, 0), np.float32)
    return devices.replicate(TruncatedState(nothing, nothing[0], nothing, nothing))  # type: ignore[arg-type]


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
    return devices.everywhere(TruncatedState(basis, values, moments, weights))


def memory(dim: int, rank: int, rows: int) -> int:
    """Bytes on each device at the peak."""
    rows = min(rows, MAX_ROWS)
    return 4 * (dim * (2 * rank + 4 * rows) + 6 * min(rank + rows, dim) ** 2)
