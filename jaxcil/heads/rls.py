"""Recursive least squares: ridge regression that learns rows in any order and keeps none of them.

    state = rls.init(dim, num_classes, ridge=0.1)
    state = rls.update(state, features, targets)
    scores = features @ state.weights

After any sequence of updates, `state.weights` solves one joint ridge problem over every row given.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from jaxcil import devices
from jaxcil.errors import JaxcilError, UsageError
from jaxcil.heads import solving, tiles
from jaxcil.heads.solving import BLOCK_ROWS, Blocks, Precision, allow, home, mesh_of, place_block, with_columns
from jaxcil.trees import Learning

# Float32 scores differ from exact ones by about 1e-4 at a ridge of E|h|^2 / 400, and by about 1e-3 at a
# tenth of that. Ridges are chosen above the first bound, and rows are refused past the second.
_FLOOR_RATIO = 400
_FLOOR_SLACK = 10


class RLSState(NamedTuple):
    inv_gram: Learning[tiles.Tiles]  # R, the inverse of H'H + ridge I
    weights: Float[Array, "dim classes"]  # W
    ridge: Float[Array, ""]
    blank: np.bool_  # Whether R is still I / ridge.


class UpdateError(JaxcilError):
    """A block could not be factorised. `state` has learned exactly the first `rows` rows of the call."""

    def __init__(self, state: RLSState, rows: int) -> None:
        super().__init__(
            f"The ridge head became numerically unstable after {rows} rows. "
            "Start again with a larger ridge or a float64 head."
        )
        self.state, self.rows = state, rows


def ridge_floor(energy: float) -> float:
    """Give the smallest ridge that float32 serves well, for rows whose mean squared length is `energy`."""
    return energy / _FLOOR_RATIO


def init(
    dim: int, num_classes: int, *, ridge: float, dtype: Precision = "float32", mesh: Mesh | None = None
) -> RLSState:
    """Make the state before any rows. Float32 is split over `mesh` (all devices); float64 stays on the host."""
    if dim < 1 or num_classes < 1 or not 0 < ridge < np.inf:
        raise UsageError(f"dim, num_classes and ridge must be positive, not {dim}, {num_classes} and {ridge}.")
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise UsageError(f"The head's dtype must be float32 or float64, not {dtype}.")
    mesh = mesh or home(dtype)
    with allow(dtype):
        weights, strength = devices.replicate((np.zeros((dim, num_classes), dtype), np.array(ridge, dtype)), mesh)
        return RLSState(tiles.scaled_identity(1 / strength, dim, mesh), weights, strength, np.True_)


def restore(saved: Mapping[str, Any], mesh: Mesh | None = None) -> RLSState:
    """Lay out a state's fields, such as those read from disk, on devices of any number."""
    state = RLSState(**saved)
    dtype = state.weights.dtype
    mesh = mesh or home(dtype)
    with allow(dtype):
        weights, ridge = devices.replicate((state.weights, np.asarray(state.ridge, dtype)), mesh)
        # Scoring needs no R, so it may have been left on disk.
        inv_gram = state.inv_gram if state.inv_gram is None else tiles.place(state.inv_gram, mesh)
        return RLSState(inv_gram, weights, ridge, np.bool_(state.blank))


def select_classes(state: RLSState, columns: np.ndarray, count: int) -> RLSState:
    """Keep the classes in `columns`, with room for `count`. A new count makes the next update compile."""
    return state._replace(weights=with_columns(state.weights, columns, count))


def update(
    state: RLSState,
    features: ArrayLike,
    targets: ArrayLike,
    *,
    block: int = BLOCK_ROWS,
) -> RLSState:
    """Learn any number of rows and their one-hot targets, `block` at a time. Rows of zero features change nothing.

    R is updated in place, so the state passed in must not be used again. Wrong arguments are refused
    before that, and leave it intact.
    """
    dtype = state.weights.dtype
    arrays = np.asarray(features, dtype), np.asarray(targets, dtype)
    _check(state, *arrays)
    return absorb(state, solving.blocks(*arrays, block))


def absorb(state: RLSState, blocks: Blocks) -> RLSState:
    """Learn rows that come a block at a time and have been checked."""
    dtype, mesh, done = state.weights.dtype, mesh_of(state), 0
    # From a blank state, R is I / ridge less the outer products of the gains so far. Until those fill half
    # the width, H R is cheaper in that form, unless several devices share the work on the tiles.
    gains: list[Array] | None = [] if state.blank and mesh.size == 1 else None
    for block in blocks:
        with allow(dtype):
            features, targets = place_block(block, state)
            if gains is None:
                projected = tiles.multiply(features, state.inv_gram, mesh)
            else:
                projected = functools.reduce(functools.partial(_deflate, features), gains, features / state.ridge)
            weights, gain, succeeded = step(state.weights, features, targets, projected, mesh)
            if not succeeded:
                raise UpdateError(state, done)
            if gains == []:
                tiles.compile_multiply(features, state.inv_gram, mesh)  # So that later calls compile nothing.
            state = RLSState(tiles.add_outer(state.inv_gram, gain, -1, mesh), weights, state.ridge, np.False_)
        done += len(features)
        gains = [*gains, gain] if gains is not None and 2 * done < len(weights) else None
    return state


def update_block(state: RLSState, features: Array, targets: Array, mesh: Mesh | None = None) -> RLSState:
    """Learn one block, as a pure function for use inside `jax.jit`. It checks nothing: a failure gives NaN weights."""
    mesh = mesh or home(state.weights.dtype)
    weights, gain, _ = step(state.weights, features, targets, tiles.multiply(features, state.inv_gram, mesh), mesh)
    return RLSState(tiles.add_outer(state.inv_gram, gain, -1, mesh), weights, state.ridge, np.False_)


@functools.partial(jax.jit, donate_argnums=1)
def _deflate(features: Array, projected: Array, gain: Float[Array, "block dim"]) -> Array:
    with jax.default_matmul_precision("highest"):
        return projected - (features @ gain.T) @ gain


@functools.partial(jax.jit, static_argnums=4)
def step(
    weights: Float[Array, "dim classes"],
    features: Float[Array, "block dim"],
    targets: Float[Array, "block classes"],
    projected: Float[Array, "block dim"],
    mesh: Mesh,
) -> tuple[Float[Array, "dim classes"], Float[Array, "block dim"], Bool[Array, ""]]:
    """Compute from H R the next W, the gain K such that the next R is R - K'K, and whether both are sound."""
    identity = jnp.eye(len(features), dtype=features.dtype)
    with jax.default_matmul_precision("highest"):  # Accelerators round float32 products by default.
        factor = jnp.linalg.cholesky(identity + projected @ features.T)  # L L' = I + H R H'
        # The ridge bounds L's condition, so inverting it is safe, and a product beats a wide solve.
        whiten = solve_triangular(factor, identity, lower=True)
        gain, surprise = whiten @ projected, whiten @ (targets - features @ weights)
        weights += solving.cross(gain, surprise)
    # A failed Cholesky gives NaN instead of raising, and any NaN in the gain reaches W.
    return devices.everywhere((weights, gain, jnp.isfinite(weights).all()), mesh)


def memory(dim: int, num_classes: int, dtype: Precision = "float32", block: int = BLOCK_ROWS) -> int:
    """Count the bytes that updates take at their peak, over all devices."""
    count, per_device = home(dtype).size, 6 * block * dim + 2 * dim * num_classes
    gains = dim**2 // 2 if count == 1 else 0
    return np.dtype(dtype).itemsize * (tiles.size(dim) + gains + per_device * count)


def _check(state: RLSState, features: np.ndarray, targets: np.ndarray) -> None:
    if state.inv_gram[0].is_deleted():
        raise UsageError("An earlier update consumed this state. Pass the state that it returned.")
    dim, num_classes = state.weights.shape
    if features.shape[1:] != (dim,) or targets.shape != (len(features), num_classes):
        raise UsageError(
            f"Expected features [N, {dim}] and one-hot targets [N, {num_classes}], "
            f"but got {list(features.shape)} and {list(targets.shape)}."
        )
    energies = np.vecdot(features, features)
    if not (np.isfinite(energies).all() and np.isfinite(targets).all()):
        raise UsageError("The features or targets hold NaN or infinity. Remove those rows.")
    floor = ridge_floor(energies.sum(dtype=float) / max(np.count_nonzero(energies), 1))
    if state.weights.dtype == np.float32 and float(state.ridge) * _FLOOR_SLACK < floor:
        raise UsageError(
            f"A ridge of {float(state.ridge):.3g} is too small for float32 at the scale of these features. "
            f"Use a ridge of at least {floor:.3g}, features of unit length, or a float64 head."
        )
