"""Ridge regression from the sums H'H and H'Y. It has the same solution as `rls`, and a factorisation per call.

In exchange, the ridge may change at any time, and rows can be taken out again exactly: rounding in a sum stays
as small as it was, where rounding in its inverse grows with the square of what is removed.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jaxcil import devices
from jaxcil.errors import JaxcilError
from jaxcil.heads import solving, tiles
from jaxcil.heads.solving import BLOCK_ROWS, Blocks, Precision, allow, home, mesh_of, place_block, with_columns
from jaxcil.trees import Learning


class GramState(NamedTuple):
    gram: Learning[tiles.Tiles]  # G, the sum H'H
    moments: Learning[Float[Array, "dim classes"]]  # Q, the sum H'Y
    weights: Float[Array, "dim classes"]  # W
    ridge: Float[Array, ""]


def init(dim: int, num_classes: int, *, ridge: float, dtype: Precision = "float32") -> GramState:
    with allow(dtype):
        mesh, tables = home(dtype), np.zeros((2, dim, num_classes), dtype)
        moments, weights, zero, strength = devices.replicate((*tables, *np.array([0, ridge], dtype)), mesh)
        return GramState(tiles.scaled_identity(zero, dim, mesh), moments, weights, strength)


def restore(saved: Mapping[str, Any]) -> GramState:
    """Lay out a state read from disk. Scoring needs no G, so that may have been left there."""
    state = GramState(**saved)
    dtype = state.weights.dtype
    with allow(dtype):
        rest = devices.replicate((state.moments, state.weights, np.asarray(state.ridge, dtype)), home(dtype))
        return GramState(state.gram if state.gram is None else tiles.place(state.gram, home(dtype)), *rest)


def select_classes(state: GramState, columns: np.ndarray, count: int) -> GramState:
    moments, weights = (with_columns(table, columns, count) for table in (state.moments, state.weights))
    return state._replace(moments=moments, weights=weights)


def with_ridge(state: GramState, ridge: float) -> GramState:
    """Change the ridge, which takes effect in the next `absorb`."""
    with allow(dtype := state.weights.dtype):
        return state._replace(ridge=devices.replicate(np.array(ridge, dtype), mesh_of(state)))


def accumulate(state: GramState, blocks: Blocks, sign: int = 1) -> GramState:
    """Add the rows to the sums, or with a `sign` of -1 take them out. The state passed in is consumed."""
    for block in blocks:
        with allow(state.weights.dtype):
            (features, targets), mesh = place_block(block, state), mesh_of(state)
            moments = _add_moments(state.moments, features, targets, sign, mesh)
            state = state._replace(gram=tiles.add_outer(state.gram, features, sign, mesh), moments=moments)
            jax.block_until_ready(state)  # So that waiting blocks do not pile up.
    return state


def absorb(state: GramState, blocks: Blocks, sign: int = 1) -> GramState:
    """Accumulate the rows, and solve."""
    state = accumulate(state, blocks, sign)
    with allow(state.weights.dtype):
        weights = _solve(state, mesh_of(state))
    if not np.isfinite(np.asarray(weights)).all():
        raise JaxcilError("The ridge head became numerically unstable. Start again with a larger ridge or float64.")
    return state._replace(weights=weights)


def merge(first: GramState, second: GramState) -> GramState:
    """Add up two states' sums, and solve with the first one's ridge."""
    with allow(first.weights.dtype):
        gram, moments = jax.tree.map(jnp.add, first[:2], second[:2])
        return absorb(first._replace(gram=gram, moments=moments), [])


def memory(dim: int, num_classes: int, dtype: Precision) -> int:
    """Count bytes at the peak, over all devices. Each of them factorises the whole matrix."""
    per_device = 2 * dim**2 + 2 * BLOCK_ROWS * dim + 4 * dim * num_classes
    return np.dtype(dtype).itemsize * (tiles.size(dim) + per_device * home(dtype).size)


@functools.partial(jax.jit, donate_argnums=0, static_argnums=4)
def _add_moments(moments: Array, features: Array, targets: Array, sign: int, mesh: Mesh) -> Array:
    return devices.everywhere(moments + sign * solving.cross(features, targets), mesh)


@functools.partial(jax.jit, static_argnums=1)
def _solve(state: GramState, mesh: Mesh) -> Array:
    dim = len(state.moments)
    with jax.default_matmul_precision("highest"):
        upper = tiles.upper_triangle(devices.everywhere(state.gram, mesh), state.ridge)
        factor = jax.lax.linalg.cholesky(upper.T, symmetrize_input=False)
        weights = cho_solve((factor, True), jnp.pad(state.moments, [(0, len(upper) - dim), (0, 0)]))
    return devices.everywhere(weights[:dim], mesh)
