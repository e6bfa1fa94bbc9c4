"""What the methods that train in every task share: a growing linear head, and a loss over the task's own classes."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcil import devices
from jaxcil.data import Example
from jaxcil.devices import Need, Tree
from jaxcil.encoders import footprint
from jaxcil.encoders.additions import uniform
from jaxcil.encoders.image import Images, Network
from jaxcil.encoders.products import linear
from jaxcil.encoders.towers import ImageTower
from jaxcil.errors import UsageError
from jaxcil.heads import pad_classes
from jaxcil.methods.base import Method, OneEncoder, Workload
from jaxcil.methods.context import Context
from jaxcil.methods.predictor import Predictor, linear_scores
from jaxcil.training import budget, loop, losses
from jaxcil.training.recipe import Recipe
from jaxcil.training.step import Mean

Features = Float[Array, "batch dim"]

PROMPT_DEFAULTS = {
    "optimizer": "adamw",
    "weight_decay": 0.0,
    "schedule": "constant",
    "learning_rate": 1e-3,
    "epochs": 5,
}
_TASK_STEP = 10  # Tables with a row per task grow by this many at once, because each new shape compiles.


@dataclasses.dataclass(frozen=True)
class SequentialNetwork(Network):
    def __call__(self, weights: Tree, additions: Tree, pixels: Images, dropout: PRNGKeyArray | None = None) -> Features:
        return self.forward(weights, additions, pixels, training=False)[0]

    def forward(self, weights: Tree, additions: Tree, pixels: Images, training: bool) -> tuple[Features, Array | float]:
        """Give the feature, and what each image adds to the loss besides its cross-entropy."""
        own = {name: part for name, part in additions.items() if name != "earlier"}
        return self.apply(weights, own, pixels)[:, 0], 0.0

    def query(self, weights: Tree, pixels: Images) -> Features:
        """Compute the pretrained feature, by which each image chooses its own prompts."""
        return jax.lax.stop_gradient(self.apply(weights, {}, pixels)[:, 0])


@dataclasses.dataclass(frozen=True)
class LocalCrossEntropy(Mean):
    """`frozen` holds the weights, the additions that are not trained, and which classes the task has."""

    network: SequentialNetwork

    def terms(self, trained: Tree, frozen: Tree, pixels: Array, labels: Array, keys: PRNGKeyArray) -> Array:
        weights, resting, present = frozen
        features, penalty = self.network.forward(weights, resting | trained["additions"], pixels, training=True)
        logits = jnp.where(present, linear(trained["head"], features), losses.UNSEEN)
        return (losses.cross_entropy(logits, labels) + penalty)[:, None]


class SequentialState(NamedTuple):
    additions: dict[str, Tree]  # All but `earlier` is trained.
    head: dict[str, np.ndarray]  # A weight and a bias, with a row per class.
    tasks: np.ndarray


class Sequential(Recipe, OneEncoder, Method[SequentialState]):
    @abc.abstractmethod
    def open_task(self, state: SequentialState | None, rng: np.random.Generator, context: Context) -> dict[str, Tree]:
        """Make the additions that a task's training starts from."""

    def network(self, plain: Network) -> SequentialNetwork:
        return SequentialNetwork(plain.tower, plain.view)

    def recipe(self, task: int) -> Recipe:
        return self

    def learn(self, state: SequentialState | None, examples: Sequence[Example], context: Context) -> SequentialState:
        task, classes, labels = int(state.tasks) if state else 0, len(context.classes), context.labels(examples)
        encoder, rng = self.pretrained(context), np.random.default_rng([context.seed, task])
        additions, dim = self.open_task(state, rng, context), encoder.tower.dim
        head = {"weight": uniform(rng, (classes, dim)), "bias": uniform(rng, (classes,), dim)}
        for name, rows in state.head.items() if state else ():
            head[name][: len(rows)] = rows

        padded, recipe = {name: pad_classes(rows, context.capacity) for name, rows in head.items()}, self.recipe(task)
        resting = {name: additions.pop(name) for name in additions.keys() & {"earlier"}}
        trained = loop.train(
            LocalCrossEntropy(self.network(encoder.network)),
            {"additions": additions, "head": padded},
            (encoder.weights, resting, np.isin(np.arange(len(padded["bias"])), labels)),
            recipe.training_set(encoder, examples, labels),
            recipe.plan(encoder, context.seed),
            context,
        )
        head = {name: rows[:classes] for name, rows in trained["head"].items()}
        return SequentialState(resting | trained["additions"], head, np.array(task + 1))

    def predictor(self, state: SequentialState, context: Context) -> Predictor:
        plain = self.pretrained(context)
        own = dataclasses.replace(plain, network=self.network(plain.network), additions=state.additions)
        head = {name: pad_classes(rows, context.capacity) for name, rows in state.head.items()}
        return Predictor([own], head, linear_scores, len(context.classes))

    def keep_classes(self, state: SequentialState, kept: np.ndarray) -> SequentialState:
        return state._replace(head={name: rows[kept] for name, rows in state.head.items()})

    def restore(self, saved: Mapping[str, Any]) -> SequentialState:
        return SequentialState(**saved)

    def prepare(self, workload: Workload, context: Context) -> list[Need]:
        encoder = self.pretrained(context)
        trained = sum(leaf.size for leaf in jax.tree.leaves(self.open_task(None, np.random.default_rng(0), context)))
        encoding = footprint.memory([encoder], encoder.tower.dim * workload.images)
        return encoding + budget.memory(encoder.tower, self.batch_size, trained)


def archived(state: SequentialState | None, current: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Make, for each of `current`, a table of what the finished tasks made of it, followed by rows of zeros."""
    done, tables = int(state.tasks) if state else 0, {}
    for name, like in current.items():
        tables[name] = np.zeros((devices.round_up(max(done, 1), _TASK_STEP), *like.shape), np.float32)
        if state:
            tables[name][:done] = [*state.additions["earlier"][name][: done - 1], state.additions[name]]
    return tables


def prefixes(prompts: Float[Array, "batch blocks 2 length width"]) -> dict[str, Tree]:
    """Lay out each image's keys and values for the first blocks, as the transformer takes them."""
    pairs = enumerate(prompts.swapaxes(0, 1))
    return {f"block_{index}": {"prefix": {"key": pair[:, 0], "value": pair[:, 1]}} for index, pair in pairs}


def require_depth(tower: ImageTower, blocks: int, cure: str) -> None:
    if blocks > tower.shape.depth:
        raise UsageError(f"The encoder has {tower.shape.depth} blocks, too few for prompts in {blocks}. Lower {cure}.")
