"""A symmetric matrix kept as the square tiles of its upper triangle, each split by row over devices.

The tiles are stacked in row-major order as [tiles, rows, side]. Rows past `side` are zero padding, there
only so that the devices get equal shares. An 8 x 8 grid takes 56 % of the dense matrix's memory.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jaxcil import devices

Tiles = Float[Array, "tiles rows side"]

_MAX_GRID = 8
_MIN_SIDE = 256  # Products of smaller tiles run well below the machine's rate.
_BY_ROW = jax.P(None, devices.AXIS)


def size(dim: int) -> int:
    """How many numbers the tiles of a [dim, dim] matrix hold."""
    grid, side = _layout(dim)
    return grid * (grid + 1) // 2 * side**2


@functools.partial(jax.jit, static_argnums=(1, 2))
def scaled_identity(scale: Array, dim: int, mesh: Mesh) -> Tiles:
    grid, side = _layout(dim)
    above, beside = np.triu_indices(grid)
    diagonal = scale * jnp.eye(devices.round_up(side, mesh.size), side, dtype=scale.dtype)
    matrix = jnp.where((above == beside)[:, None, None], diagonal, 0)
    return jax.lax.with_sharding_constraint(matrix, jax.NamedSharding(mesh, _BY_ROW))


def place(matrix: Any, mesh: Mesh) -> Tiles:
    """Split over `mesh` tiles that may have been padded for another number of devices."""
    _, rows, side = matrix.shape
    wanted = devices.round_up(side, mesh.size)
    if rows != wanted:
        matrix = np.pad(np.asarray(matrix)[:, :side], [(0, 0), (0, wanted - side), (0, 0)])
    return devices.split(matrix, mesh, axis=1)


def multiply(rows: Float[Array, "n dim"], matrix: Tiles, mesh: Mesh) -> Float[Array, "n dim"]:
    """`rows @ matrix`. Each device multiplies its own rows of every tile, and one sum joins them."""
    _, padded, side = matrix.shape
    grid, above, beside = _positions(matrix)
    pieces = _cut(rows.T, grid, side, padded).swapaxes(1, 2)  # [grid, n, padded]

    def on_device(local: Array, pieces: Array, own: Array) -> Array:
        def add_tile(index: Array, total: Array) -> Array:
            return total.at[beside[index]].add(own[above[index]] @ local[index])

        def add_mirror(index: Array, total: Array) -> Array:
            tile = off_diagonal[index]
            return total.at[above[tile]].add(pieces[beside[tile], :, :side] @ local[tile].T)

        total = jax.lax.fori_loop(0, len(local), add_tile, jnp.zeros_like(pieces[..., :side]))
        total = jnp.pad(total, [(0, 0), (0, 0), (0, padded - side)])
        if grid > 1:
            off_diagonal = jnp.nonzero(above != beside, size=len(local) - grid)[0]
            mirrored = jax.lax.fori_loop(0, len(off_diagonal), add_mirror, jnp.zeros_like(own))
            first_row = jax.lax.axis_index(devices.AXIS) * local.shape[1]
            total += jax.lax.dynamic_update_slice_in_dim(jnp.zeros_like(total), mirrored, first_row, axis=2)
        return jax.lax.psum(total, devices.AXIS)

    specs = (_BY_ROW, jax.P(), jax.P(None, None, devices.AXIS))
    product = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=jax.P(), check_vma=False)
    total = product(matrix, pieces, pieces)[..., :side]
    return total.swapaxes(0, 1).reshape(len(rows), -1)[:, : rows.shape[1]]


def add_outer(matrix: Tiles, columns: Float[Array, "dim n"], sign: int | Array, mesh: Mesh) -> Tiles:
    """`matrix + sign * columns @ columns.T`, a tile at a time, so that XLA needs no second copy."""
    _, padded, side = matrix.shape
    grid, above, beside = _positions(matrix)
    pieces = _cut(columns, grid, side, padded)

    def on_device(local: Array, pieces: Array, own: Array) -> Array:
        def change(index: Array, local: Array) -> Array:
            changed = local[index] + (own[above[index]] @ pieces[beside[index], :side].T)
            return jax.lax.dynamic_update_index_in_dim(local, changed, index, axis=0)

        return jax.lax.fori_loop(0, len(local), change, local)

    specs = (_BY_ROW, jax.P(), _BY_ROW)
    return jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=_BY_ROW)(matrix, pieces, sign * pieces)


def upper_triangle(matrix: Tiles, diagonal: Array) -> Float[Array, "padded padded"]:
    """The matrix plus a multiple of the identity, with zeros below the diagonal tiles."""
    side = matrix.shape[2]
    grid, above, beside = _positions(matrix)

    def put(index: Array, dense: Array) -> Array:
        tile = matrix[index, :side] + (above[index] == beside[index]) * diagonal * jnp.eye(side, dtype=matrix.dtype)
        return jax.lax.dynamic_update_slice(dense, tile, (above[index] * side, beside[index] * side))

    return jax.lax.fori_loop(0, len(matrix), put, jnp.zeros((grid * side, grid * side), matrix.dtype))


def _layout(dim: int) -> tuple[int, int]:
    grid = min(_MAX_GRID, max(1, dim // _MIN_SIDE))
    return grid, -(-dim // grid)


def _positions(matrix: Tiles) -> tuple[int, Array, Array]:
    """The grid's size, and each tile's row and column in it."""
    grid = math.isqrt(2 * len(matrix))
    above, beside = np.triu_indices(grid)
    return grid, jnp.asarray(above), jnp.asarray(beside)


def _cut(columns: Float[Array, "dim n"], grid: int, side: int, padded: int) -> Float[Array, "grid padded n"]:
    pieces = jnp.pad(columns, [(0, grid * side - len(columns)), (0, 0)]).reshape(grid, side, -1)
    return jnp.pad(pieces, [(0, 0), (0, padded - side), (0, 0)])
