"""What the two forms of the ridge head share: where their arrays live, and in which precision."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxcil import devices

Precision = Literal["float32", "float64"]
Blocks = Iterable[tuple[Any, Any]]  # Features and targets, each padded with zero rows to one size.

BLOCK_ROWS = 500  # At width 16384 that is just under 32 MiB, above which glibc maps every array afresh.


def home(dtype: Any) -> Mesh:
    """Choose the devices: all for float32, and the host for float64, which accelerators lack or are slow at."""
    platforms = jax.config.jax_platforms or "cpu"  # type: ignore[attr-defined]
    on_host = np.dtype(dtype) == np.float64 and "cpu" in platforms  # JAX_PLATFORMS=cuda hides the host.
    return devices.mesh(jax.local_devices(backend="cpu") if on_host else None)


def allow(dtype: Any) -> AbstractContextManager[Any]:
    return jax.enable_x64(np.dtype(dtype) == np.float64)


def mesh_of(state: Any) -> Mesh:
    return state.weights.sharding.mesh


def blocks(features: np.ndarray, targets: np.ndarray, size: int = BLOCK_ROWS) -> Blocks:
    for at in range(0, len(features), size):
        yield devices.pad_rows(features[at : at + size], size), devices.pad_rows(targets[at : at + size], size)


def place_block(block: tuple[Any, Any], state: Any) -> tuple[jax.Array, jax.Array]:
    dtype = state.weights.dtype
    return devices.replicate(
        tuple(part if part.dtype == dtype else np.asarray(part, dtype) for part in block), mesh_of(state)
    )


def cross(wide: jax.Array, narrow: jax.Array) -> jax.Array:
    """Compute `wide.T @ narrow`. The barrier keeps XLA from turning the wide operand, which is slow."""
    return jax.lax.optimization_barrier(jnp.matmul(narrow.T, wide, precision="highest")).T


def with_columns(table: jax.Array | None, columns: np.ndarray, count: int) -> Any:
    """Take the chosen columns, then zero ones up to `count`. Each class is a problem of its own, so this is exact."""
    if table is None:
        return None
    with allow(table.dtype):
        chosen = devices.pad_rows(np.asarray(table).T[columns], count).T
        return devices.replicate(chosen, table.sharding.mesh)  # type: ignore[attr-defined]
