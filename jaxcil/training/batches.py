"""What the gradient loop trains on: pixels, rows of arrays, or anything else that can give batches."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np
from PIL import Image

from jaxcil import hosts
from jaxcil.data import Example
from jaxcil.devices import Tree
from jaxcil.encoders import feeding
from jaxcil.encoders.views import Cut, Pixels
from jaxcil.training.plan import Plan
from jaxcil.training.step import layout


class Batches(Protocol):
    @property
    def labels(self) -> np.ndarray:
        """As many as an epoch has rows."""

    def batches(self, plan: Plan, first: int) -> Iterator[tuple[Tree, np.ndarray]]:
        """Give inputs and labels for each step from `first` on. They may depend on the seed and the step alone."""


class Rows(NamedTuple):
    """Arrays with a row for each label, such as cached features."""

    inputs: Tree
    labels: np.ndarray

    def batches(self, plan: Plan, first: int) -> Iterator[tuple[Tree, np.ndarray]]:
        for _, chosen in _schedule(len(self.labels), plan, first):
            yield jax.tree.map(lambda rows, chosen=chosen: rows[chosen], (self.inputs, self.labels))


class TrainingSet(NamedTuple):
    """Images, each under a fresh view in every epoch."""

    examples: Sequence[Example]
    labels: np.ndarray
    view: Callable[[Image.Image, np.random.Generator], Cut | Pixels]

    def batches(self, plan: Plan, first: int) -> Iterator[tuple[Tree, np.ndarray]]:
        def job(epoch: int, index: int) -> feeding.Job:
            seed = [plan.seed, epoch, index + 1]
            return feeding.Job(self.examples[index], lambda picture: self.view(picture, np.random.default_rng(seed)))

        def jobs(epoch: int, chosen: np.ndarray) -> list[feeding.Job | None]:
            source = layout(len(chosen), plan.batch_size, plan.microbatch)
            own = set(source[:, hosts.own_rows(source.shape[1])].ravel().tolist())
            return [job(epoch, index) if place in own else None for place, index in enumerate(chosen.tolist())]

        steps, early = itertools.tee(_schedule(len(self.labels), plan, first))
        for images, (_, chosen) in zip(feeding.batches(itertools.starmap(jobs, early)), steps, strict=True):
            yield images, self.labels[chosen]


def _schedule(count: int, plan: Plan, first: int) -> Iterator[tuple[int, np.ndarray]]:
    """The epoch and the rows of each step."""
    orders = (np.random.default_rng([plan.seed, epoch]).permutation(count) for epoch in range(len(plan.rates)))
    starts = range(0, plan.epoch_size(count), plan.batch_size)
    steps = ((epoch, order[at : at + plan.batch_size]) for epoch, order in enumerate(orders) for at in starts)
    return itertools.islice(steps, first, None)
