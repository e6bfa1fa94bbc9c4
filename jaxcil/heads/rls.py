"""Recursive least squares: ridge regression that learns rows in any order and keeps none of them.

    state = rls.init(dim, num_classes, ridge=0.1)
    state = rls.update(state, features, targets)
    scores = features @ state.weights

After any sequence of updates, `state.weights` solves one joint ridge problem over every row given.
"""

import functools
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jaxcil import devices
from jaxcil.errors import JaxcilError, UsageError
from jaxcil.heads import tiles

Precision = Literal["float32", "float64"]

BLOCK_ROWS = 512
# Float32 scores stay within 1e-4 of exact ones while ridge >= E|h|^2 / 400, and within 1e-3 down to a
# tenth of that. Ridges are chosen above the first bound, and rows are refused past the second.
_FLOOR_RATIO = 400
_FLOOR_SLACK = 10


class RLSState(NamedTuple):
    inv_gram: Float[Array, "tiles rows side"]  # R, the inverse of H'H + ridge I, laid out by `tiles`
    weights: Float[Array, "dim classes"]  # W
    ridge: Float[Array, ""]


class UpdateError(JaxcilError):
    """A block could not be factorised. `state` has learned exactly the first `rows` rows of the call."""

    def __init__(self, state: RLSState, rows: int) -> None:
        super().__init__(
            f"The ridge head became numerically unstable after {rows} rows. "
            "Start again with a larger ridge or a float64 head."
        )
        self.state, self.rows = state, rows


def ridge_floor(energy: float) -> float:
    """The smallest ridge that float32 serves well, for rows whose mean squared length is `energy`."""
    return energy / _FLOOR_RATIO


def init(
    dim: int, num_classes: int, *, ridge: float, dtype: Precision = "float32", mesh: Mesh | None = None
) -> RLSState:
    """The state before any rows. Float32 is split over `mesh` (all devices); float64 stays on the host."""
    if dim < 1 or num_classes < 1 or not 0 < ridge < np.inf:
        raise UsageError(f"dim, num_classes and ridge must be positive, not {dim}, {num_classes} and {ridge}.")
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise UsageError(f"The head's dtype must be float32 or float64, not {dtype}.")
    mesh = mesh or _home(dtype)
    with _allow(dtype):
        weights, strength = devices.replicate((np.zeros((dim, num_classes), dtype), np.array(ridge, dtype)), mesh)
        return RLSState(tiles.scaled_identity(1 / strength, dim, mesh), weights, strength)


def place(state: RLSState, mesh: Mesh | None = None) -> RLSState:
    """Lay out a state, such as one read from disk, on devices of any number."""
    dtype = state.weights.dtype
    mesh = mesh or _home(dtype)
    with _allow(dtype):
        weights, ridge = devices.replicate((state.weights, np.asarray(state.ridge, dtype)), mesh)
        # Scoring needs no R, so it may have been left on disk.
        return RLSState(state.inv_gram if state.inv_gram is None else tiles.place(state.inv_gram, mesh), weights, ridge)


def grow(state: RLSState, num_classes: int) -> RLSState:
    """Make room for at least `num_classes` classes. The next update compiles again if it had to."""
    missing = num_classes - state.weights.shape[1]
    if missing <= 0:
        return state
    return with_weights(state, np.pad(np.asarray(state.weights), [(0, 0), (0, missing)]))


def with_weights(state: RLSState, weights: np.ndarray) -> RLSState:
    """Each column of W is a problem of its own, so columns can be added, dropped and moved freely."""
    with _allow(weights.dtype):
        return state._replace(weights=devices.replicate(weights, mesh_of(state)))


def update(
    state: RLSState,
    features: Float[Any, "rows dim"],
    targets: Float[Any, "rows classes"],
    *,
    block: int = BLOCK_ROWS,
) -> RLSState:
    """Learn any number of rows, `block` at a time. Rows of zero features change nothing.

    R is updated in place, so the state passed in must not be used again. Wrong arguments are refused
    before that, and leave it intact.
    """
    return _stream(state, features, targets, block, sign=1)


def remove(
    state: RLSState, features: Float[Any, "rows dim"], targets: Float[Any, "rows classes"], *, block: int = BLOCK_ROWS
) -> RLSState:
    """The reverse of `update`, for rows that were learned with exactly these features and targets."""
    return _stream(state, features, targets, block, sign=-1)


def _stream(state: RLSState, features: Any, targets: Any, block: int, sign: int) -> RLSState:
    dtype, mesh = state.weights.dtype, mesh_of(state)
    with _allow(dtype):
        features, targets = (_as_rows(rows, dtype, block) for rows in (features, targets))
        _check(state, features, targets)
        for start in range(0, len(features), block):
            rows = [devices.pad_rows(array[start : start + block], block) for array in (features, targets)]
            state, succeeded = step(state, *devices.replicate(rows, mesh), mesh=mesh, sign=sign)
            if not succeeded:
                raise UpdateError(state, start)
    return state


@functools.partial(jax.jit, donate_argnums=0, static_argnames=("mesh", "sign"))
def step(
    state: RLSState,
    features: Float[Array, "block dim"],
    targets: Float[Array, "block classes"],
    *,
    mesh: Mesh,
    sign: int = 1,
) -> tuple[RLSState, Array]:
    """One block Woodbury update, and whether it succeeded. If it did not, the state is unchanged."""
    identity = jnp.eye(len(features), dtype=features.dtype)
    with jax.default_matmul_precision("highest"):  # Accelerators round float32 products by default.
        projected = tiles.multiply(features, state.inv_gram, mesh)  # H R
        factor = jnp.linalg.cholesky(identity + sign * (projected @ features.T))  # L L' = I +- H R H'
        # The ridge bounds L's condition, so inverting it is safe, and a product beats a wide solve.
        whiten = solve_triangular(factor, identity, lower=True)
        gain = projected.T @ whiten.T
        surprise = whiten @ (targets - features @ state.weights)
        # A failed Cholesky gives NaN instead of raising, and R is about to be overwritten.
        succeeded = jnp.isfinite(gain).all() & jnp.isfinite(surprise).all()
        gain, surprise = jnp.where(succeeded, gain, 0), jnp.where(succeeded, surprise, 0)
        inv_gram = tiles.add_outer(state.inv_gram, gain, -sign, mesh)
        weights = state.weights + sign * (gain @ surprise)
    weights = jax.lax.with_sharding_constraint(weights, jax.NamedSharding(mesh, jax.P()))
    return RLSState(inv_gram, weights, state.ridge), succeeded


def memory(dim: int, num_classes: int, dtype: Precision = "float32", block: int = BLOCK_ROWS) -> int:
    """Bytes that updates take at their peak, over all devices."""
    per_device = 5 * block * dim + 2 * dim * num_classes
    return np.dtype(dtype).itemsize * (tiles.size(dim) + per_device * _home(dtype).size)


def mesh_of(state: RLSState) -> Mesh:
    return state.weights.sharding.mesh  # type: ignore[attr-defined]


def _home(dtype: Any) -> Mesh:
    return devices.mesh(jax.devices("cpu") if np.dtype(dtype) == np.float64 else None)


def _allow(dtype: Any) -> AbstractContextManager[Any]:
    return jax.enable_x64(np.dtype(dtype) == np.float64)


def _as_rows(rows: Any, dtype: Any, block: int) -> Any:
    """A whole block already on a device stays there. Anything else is cut up on the host."""
    if isinstance(rows, jax.Array) and rows.shape[:1] == (block,) and rows.dtype == dtype:
        return rows
    return np.asarray(rows, dtype)


def _check(state: RLSState, features: Any, targets: Any) -> None:
    if state.inv_gram.is_deleted():
        raise UsageError("An earlier update consumed this state. Pass the state that it returned.")
    dim, num_classes = state.weights.shape
    if features.shape[1:] != (dim,) or targets.shape != (len(features), num_classes):
        raise UsageError(
            f"Expected features [N, {dim}] and one-hot targets [N, {num_classes}], "
            f"but got {list(features.shape)} and {list(targets.shape)}."
        )
    energies = np.asarray(features.__array_namespace__().vecdot(features, features))
    if not (np.isfinite(energies).all() and np.isfinite(np.asarray(targets)).all()):
        raise UsageError("The features or targets hold NaN or infinity. Remove those rows.")
    floor = ridge_floor(energies.sum(dtype=float) / max(np.count_nonzero(energies), 1))
    if state.weights.dtype == np.float32 and float(state.ridge) * _FLOOR_SLACK < floor:
        raise UsageError(
            f"A ridge of {float(state.ridge):.3g} is too small for float32 at the scale of these features. "
            f"Use a ridge of at least {floor:.3g}, features of unit length, or a float64 head."
        )
