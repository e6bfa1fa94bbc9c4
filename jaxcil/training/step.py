"""One optimiser step: jitted, data-parallel, and in microbatches small enough for the memory at hand."""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxcil import devices
from jaxcil.devices import Tree
from jaxcil.encoders.enlarging import enlarged

OptimizerName = Literal["sgd", "adamw"]


class Objective(Protocol):
    """A loss, as a function of the batch means of some per-row terms. It must be hashable.

    In that form, even a loss that is no mean itself has the same gradient however its batch is split.
    """

    def terms(
        self, trained: Tree, frozen: Tree, inputs: Tree, labels: Int[Array, " batch"], keys: PRNGKeyArray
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

    def init(self, trained: Tree) -> Tree:
        return self._direction().init(trained)

    def update(self, gradient: Tree, moments: Tree, trained: Tree) -> tuple[Tree, Tree]:
        """Give the change at a rate of 1, and the next moments, as an Optax optimiser does."""

        def downhill(path: Any, direction: Array) -> Array:
            pretrained = [getattr(part, "key", None) for part in path[:2]] == ["additions", "weights"]
            return -(self.block_share if pretrained else 1) * direction

        direction, moments = self._direction().update(gradient, moments, trained)
        return jax.tree.map_with_path(downhill, direction), moments

    def _direction(self) -> Any:
        import optax  # Prediction should not wait for it.

        decay = optax.add_decayed_weights(self.weight_decay)
        if self.name == "sgd":
            return optax.chain(decay, optax.trace(0.9))
        return optax.chain(optax.scale_by_adam(), decay)


class TrainState(NamedTuple):
    trained: Tree
    moments: Tree


class Batch(NamedTuple):
    """Rows as [microbatches, rows, ...]: the microbatches run in turn, and the rows are split over the devices."""

    inputs: Tree
    labels: Int[Array, "microbatches rows"]
    shares: Float[Array, "microbatches rows"]  # Each row's weight in a batch mean; 0 for padding.


def init(optimizer: Any, trained: Tree) -> TrainState:
    return TrainState(trained, optimizer.init(trained))


def layout(count: int, batch_size: int, microbatch: int | None) -> Int[np.ndarray, "microbatches rows"]:
    """Choose which of `count` rows fills each place of one fixed shape, with at most `microbatch` places per device."""
    microbatches = -(-batch_size // ((microbatch or batch_size) * jax.device_count()))
    rows = devices.round_up(-(-batch_size // microbatches), jax.device_count())
    # Padding repeats real images, since a term that is NaN on a blank one would survive a weight of 0.
    return np.arange(microbatches * rows).reshape(microbatches, rows) % count


def pack(inputs: Tree, labels: np.ndarray, batch_size: int, microbatch: int | None) -> Batch:
    source = layout(len(labels), batch_size, microbatch)
    shares = ((np.arange(source.size).reshape(source.shape) < len(labels)) / len(labels)).astype(np.float32)
    laid_out = jax.tree.map(lambda rows: rows[source], (inputs, labels.astype(np.int32)))
    placed, *rest = devices.split((*laid_out, shares), axis=1)
    return Batch(enlarged(placed), *rest)


def loss_and_gradient(
    objective: Objective, trained: Tree, frozen: Tree, batch: Batch, key: PRNGKeyArray
) -> tuple[Array, Tree]:
    microbatches, rows = batch.shares.shape

    def share(trained: Tree, microbatch: Array | int) -> Array:
        """What one microbatch adds to the batch means."""
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, microbatch * rows + jnp.arange(rows))
        inputs = jax.tree.map(lambda array: array[microbatch], batch.inputs)
        terms = objective.terms(trained, frozen, inputs, batch.labels[microbatch], keys)
        return (batch.shares[microbatch][:, None] * terms).sum(axis=0)

    if microbatches == 1:
        return jax.value_and_grad(lambda trained: objective.loss(share(trained, 0)))(trained)

    filled = jnp.count_nonzero(batch.shares[:, 0])  # A short batch skips its empty microbatches.
    nothing = jnp.zeros_like(jax.eval_shape(share, trained, 0))
    # The cotangents of a linear loss do not depend on the means, and the compiler then drops this pass.
    means = jax.lax.fori_loop(0, filled, lambda microbatch, total: total + share(trained, microbatch), nothing)
    cotangents = jax.grad(objective.loss)(means)

    def accumulate(microbatch: Array, totals: Tree) -> Tree:
        part, pull_back = jax.vjp(lambda trained: share(trained, microbatch), trained)
        return jax.tree.map(jnp.add, totals, (part, pull_back(cotangents)[0]))

    means, gradient = jax.lax.fori_loop(0, filled, accumulate, (nothing, jax.tree.map(jnp.zeros_like, trained)))
    return objective.loss(means), gradient


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def step(
    objective: Objective,
    optimizer: Any,
    state: TrainState,
    frozen: Tree,
    batch: Batch,
    rate: float,
    seed: UInt32[Array, "2"],
) -> tuple[TrainState, Array]:
    """Take one step, and give the loss before it. `seed` is two 32-bit words that drive dropout."""
    key = jax.random.wrap_key_data(seed, impl="threefry2x32")
    loss, gradient = loss_and_gradient(objective, state.trained, frozen, batch, key)
    changes, moments = optimizer.update(gradient, state.moments, state.trained)
    trained = jax.tree.map(lambda value, change: value + rate * change, state.trained, changes)
    return devices.everywhere((TrainState(trained, moments), loss))
