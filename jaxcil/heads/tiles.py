"""A symmetric matrix kept as the square tiles of its upper triangle, each split by row over devices.

The tiles are separate arrays, in row-major order. Rows past a tile's side are zero padding, there only so that the
devices get equal shares. An 8 x 8 grid takes 56 % of the dense matrix's memory.

Python walks the tiles, and each is one call of a small jitted kernel. In a single program XLA would either copy every
tile out of a stack and back, or hold the changes to all of them at once.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jaxcil import devices

Tile = Float[Array, "rows side"]
Tiles = tuple[Tile, ...]

_MAX_GRID = 8
_MIN_SIDE = 256  # Products of smaller tiles run well below the machine's rate.


def size(dim: int) -> int:
    """Count the numbers that the tiles of a [dim, dim] matrix hold."""
    grid, side = _layout(dim)
    return grid * (grid + 1) // 2 * side**2


def scaled_identity(scale: Array, dim: int, mesh: Mesh) -> Tiles:
    grid, side = _layout(dim)
    return tuple(_diagonal(scale, above == beside, side, mesh) for above, beside in _positions(grid))


def place(saved: Any, mesh: Mesh) -> Tiles:
    """Split over `mesh` tiles that may have been padded for another number of devices."""
    matrix = [saved[str(index)] for index in range(len(saved))] if isinstance(saved, Mapping) else saved
    side = matrix[0].shape[1]
    rows = devices.round_up(side, mesh.size)
    fitted = (tile if len(tile) == rows else devices.pad_rows(np.asarray(tile)[:side], rows) for tile in matrix)
    return devices.split(tuple(fitted), mesh)


def multiply(rows: Float[Array, "n dim"], matrix: Tiles, mesh: Mesh) -> Float[Array, "n dim"]:
    """Compute `rows @ matrix`."""
    pieces, totals = _cut_columns(rows, mesh)
    for (above, beside), tile in zip(_positions(len(pieces)), matrix, strict=True):
        totals[beside] = _add_product(totals[beside], pieces[above], tile, False, mesh)
        if above != beside:
            totals[above] = _add_product(totals[above], pieces[beside], tile, True, mesh)
    return _join_columns(totals, rows.shape[1])


def compile_multiply(rows: Float[Array, "n dim"], matrix: Tiles, mesh: Mesh) -> None:
    """Run each of `multiply`'s kernels once, at a thirtieth of its cost."""
    pieces, totals = _cut_columns(rows, mesh)
    for mirrored in (False, True):
        totals[0] = _add_product(totals[0], pieces[0], matrix[0], mirrored, mesh)
    _join_columns(totals, rows.shape[1])


def add_outer(matrix: Tiles, rows: Float[Array, "n dim"], sign: int, mesh: Mesh) -> Tiles:
    """Compute `matrix + sign * rows.T @ rows`, in place."""
    pieces = _cut_and_turn(rows)
    places = zip(_positions(len(pieces)), matrix, strict=True)
    return tuple(_change_tile(tile, pieces[above], pieces[beside], sign, mesh) for (above, beside), tile in places)


def upper_triangle(matrix: Tiles, diagonal: Array) -> Float[Array, "padded padded"]:
    """Assemble the matrix plus a multiple of the identity, with zeros below the diagonal tiles."""
    grid, side = math.isqrt(2 * len(matrix)), matrix[0].shape[1]
    dense = jnp.zeros((grid * side, grid * side), diagonal.dtype)
    for (above, beside), tile in zip(_positions(grid), matrix, strict=True):
        tile = tile[:side] + diagonal * jnp.eye(side, dtype=tile.dtype) if above == beside else tile[:side]
        dense = jax.lax.dynamic_update_slice(dense, tile, (above * side, beside * side))
    return dense


def dense(matrix: Sequence[np.ndarray], dim: int) -> Float[np.ndarray, "dim dim"]:
    """Assemble the whole matrix from tiles on the host."""
    grid, side = _layout(dim)
    whole = np.empty((grid, side, grid, side), matrix[0].dtype)
    for (above, beside), tile in zip(_positions(grid), matrix, strict=True):
        whole[beside, :, above], whole[above, :, beside] = tile[:side].T, tile[:side]
    return whole.reshape(grid * side, -1)[:dim, :dim]


def _paced(kernel: Callable[..., Array]) -> Callable[..., Array]:
    """Await each call if it is split over CPU devices.

    Those share their threads with the dispatcher, which holds one while a device has 32 calls queued. A collective
    among those calls then lacks a thread, and the process aborts.
    """

    @functools.wraps(kernel)
    def call(*arguments: Any) -> Array:
        result = kernel(*arguments)
        mesh = arguments[-1]
        return jax.block_until_ready(result) if mesh.size > 1 and mesh.devices[0].platform == "cpu" else result

    return call


@_paced
@functools.partial(jax.jit, donate_argnums=0, static_argnums=(3, 4))
def _add_product(total: Float[Array, "n side"], rows: Array, tile: Tile, mirrored: bool, mesh: Mesh) -> Array:
    tile = tile[: tile.shape[1]]
    return devices.everywhere(total + jnp.matmul(rows, tile.T if mirrored else tile, precision="highest"), mesh)


@_paced
@functools.partial(jax.jit, donate_argnums=0, static_argnums=4)
def _change_tile(tile: Tile, left: Float[Array, "side n"], right: Array, sign: int, mesh: Mesh) -> Tile:
    left = _by_row(jnp.pad(left, [(0, len(tile) - len(left)), (0, 0)]), mesh)
    return _by_row(tile + sign * jnp.matmul(left, right.T, precision="highest"), mesh)


@_paced
@functools.partial(jax.jit, static_argnums=(2, 3))
def _diagonal(scale: Array, wanted: bool, side: int, mesh: Mesh) -> Tile:
    return _by_row(wanted * scale * jnp.eye(devices.round_up(side, mesh.size), side, dtype=scale.dtype), mesh)


@functools.partial(jax.jit, static_argnums=1)
def _cut_columns(rows: Float[Array, "n dim"], mesh: Mesh) -> tuple[list[Array], list[Array]]:
    """A piece for each column of tiles, and as many of zeros."""
    pieces = _cut(rows)
    return devices.everywhere((pieces, [jnp.zeros_like(piece) for piece in pieces]), mesh)


@jax.jit
def _cut_and_turn(rows: Float[Array, "n dim"]) -> list[Float[Array, "side n"]]:
    """A CPU multiplies fastest when both operands have the summed axis last."""
    return [piece.T for piece in _cut(rows)]


@functools.partial(jax.jit, static_argnums=1)
def _join_columns(pieces: list[Array], dim: int) -> Float[Array, "n dim"]:
    return jnp.concatenate(pieces, axis=1)[:, :dim]


def _cut(rows: Float[Array, "n dim"]) -> list[Float[Array, "n side"]]:
    grid, side = _layout(rows.shape[1])
    return jnp.split(jnp.pad(rows, [(0, 0), (0, grid * side - rows.shape[1])]), grid, axis=1)


def _by_row(array: Array, mesh: Mesh) -> Array:
    return jax.lax.with_sharding_constraint(array, jax.NamedSharding(mesh, jax.P(devices.AXIS)))


def _layout(dim: int) -> tuple[int, int]:
    grid = min(_MAX_GRID, max(1, dim // _MIN_SIDE))
    return grid, -(-dim // grid)


def _positions(grid: int) -> Iterator[tuple[int, int]]:
    """Each tile's row and column in the grid."""
    return itertools.combinations_with_replacement(range(grid), 2)
