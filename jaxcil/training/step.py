"""One optimiser step: jitted, data-parallel, and in pieces small enough for the memory at hand."""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8, UInt32

from jaxcil import devices
from jaxcil.devices import Tree
from jaxcil.encoders.enlarging import Small, enlarged

OptimizerName = Literal["sgd", "adamw"]


class Objective(Protocol):
    """A loss, as a function of the batch means of some per-image terms. It must be hashable.

    In that form, even a loss that is no mean itself has the same gradient however its batch is split.
    """

    def terms(
        self,
        trained: Tree,
        frozen: Tree,
        pixels: UInt8[Array, "batch side side 3"],
        labels: Int[Array, " batch"],
        keys: PRNGKeyArray,
    ) -> Float[Array, "batch terms"]: ...

    def loss(self, means: Float[Array, " terms"]) -> Float[Array, ""]: ...


class Mean:
    """The base of an objective that is the plain mean of one term."""

    def loss(self, means: Float[Array, "1"]) -> Float[Array, ""]:
        return means[0]


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """PyTorch's conventions: SGD adds the decay to the gradient, and AdamW to the step."""

    name: OptimizerName
    weight_decay: float = 0.0
    block_share: float = 1.0  # Of the rate, for pretrained weights under `additions`.

    def transform(self) -> Any:
        import optax  # Prediction should not wait for it.

        decay = optax.add_decayed_weights(self.weight_decay)
        if self.name == "sgd":
            return optax.chain(decay, optax.trace(0.9))
        return optax.chain(optax.scale_by_adam(), decay)


class TrainState(NamedTuple):
    trained: Tree
    moments: Tree


class Batch(NamedTuple):
    """Images as [pieces, rows, ...]: the pieces run in turn, and the rows are split over the devices."""

    pixels: UInt8[Array, "pieces rows side side 3"]
    labels: Int[Array, "pieces rows"]
    shares: Float[Array, "pieces rows"]  # Each image's weight in a batch mean; 0 for padding.


def init(optimizer: Optimizer, trained: Tree) -> TrainState:
    return TrainState(trained, optimizer.transform().init(trained))


def layout(count: int, batch_size: int, piece: int) -> Int[np.ndarray, "pieces rows"]:
    """Which of `count` images fills each place of one fixed shape, with at most `piece` places per device."""
    pieces = -(-batch_size // (piece * jax.device_count()))
    rows = devices.round_up(-(-batch_size // pieces), jax.device_count())
    # Padding repeats real images, since a term that is NaN on a blank one would survive a weight of 0.
    return np.arange(pieces * rows).reshape(pieces, rows) % count


def pack(images: np.ndarray | Small, labels: np.ndarray, batch_size: int, piece: int) -> Batch:
    source = layout(len(labels), batch_size, piece)
    shares = ((np.arange(source.size).reshape(source.shape) < len(labels)) / len(labels)).astype(np.float32)
    laid_out = jax.tree.map(lambda rows: rows[source], (images, labels.astype(np.int32)))
    placed, *rest = devices.split((*laid_out, shares), axis=1)
    return Batch(enlarged(placed), *rest)


def loss_and_gradient(
    objective: Objective, trained: Tree, frozen: Tree, batch: Batch, key: PRNGKeyArray
) -> tuple[Array, Tree]:
    pieces, rows = batch.shares.shape

    def share(trained: Tree, piece: Array | int) -> Array:
        """What one piece adds to the batch means."""
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, piece * rows + jnp.arange(rows))
        terms = objective.terms(trained, frozen, batch.pixels[piece], batch.labels[piece], keys)
        return (batch.shares[piece][:, None] * terms).sum(axis=0)

    if pieces == 1:
        return jax.value_and_grad(lambda trained: objective.loss(share(trained, 0)))(trained)

    filled = jnp.count_nonzero(batch.shares[:, 0])  # A short batch skips its empty pieces.
    nothing = jnp.zeros_like(jax.eval_shape(share, trained, 0))
    # The slopes of a linear loss do not depend on the means, and the compiler then drops this pass.
    means = jax.lax.fori_loop(0, filled, lambda piece, total: total + share(trained, piece), nothing)
    slopes = jax.grad(objective.loss)(means)

    def accumulate(piece: Array, totals: Tree) -> Tree:
        part, pull_back = jax.vjp(lambda trained: share(trained, piece), trained)
        return jax.tree.map(jnp.add, totals, (part, pull_back(slopes)[0]))

    means, gradient = jax.lax.fori_loop(0, filled, accumulate, (nothing, jax.tree.map(jnp.zeros_like, trained)))
    return objective.loss(means), gradient


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def step(
    objective: Objective,
    optimizer: Optimizer,
    state: TrainState,
    frozen: Tree,
    batch: Batch,
    rate: float,
    seed: UInt32[Array, "2"],
) -> tuple[TrainState, Array]:
    """The next state, and the loss before the step. `seed` is two 32-bit words that drive dropout."""
    key = jax.random.wrap_key_data(seed, impl="threefry2x32")
    loss, gradient = loss_and_gradient(objective, state.trained, frozen, batch, key)
    direction, moments = optimizer.transform().update(gradient, state.moments, state.trained)

    def moved(path: Any, value: Array, change: Array) -> Array:
        pretrained = [part.key for part in path[:2]] == ["additions", "weights"]
        return value - rate * (optimizer.block_share if pretrained else 1) * change

    trained = jax.tree.map_with_path(moved, state.trained, direction)
    return devices.everywhere((TrainState(trained, moments), loss))
