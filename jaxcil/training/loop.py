"""The gradient loop: epochs, augmentation, the schedule, and resuming in mid-epoch."""

import functools
import itertools
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import jax
import numpy as np
from flax import serialization
from PIL import Image

from jaxcil import devices, hosts
from jaxcil.data import Example
from jaxcil.devices import Tree
from jaxcil.encoders import feeding
from jaxcil.encoders.views import Cut, Pixels
from jaxcil.errors import JaxcilError
from jaxcil.progress import Progress
from jaxcil.store import snapshots
from jaxcil.store.writer import Writer
from jaxcil.training import step as steps

_log = logging.getLogger(__name__)


class Plan(NamedTuple):
    optimizer: steps.Optimizer
    rates: Sequence[float]  # One learning rate per epoch.
    batch_size: int
    piece: int  # How many images a device takes at once. This changes memory and speed, not the result.
    seed: int
    drop_last: bool = False

    def epoch_size(self, images: int) -> int:
        """A task that fills no batch keeps its short one."""
        return (images - images % self.batch_size or images) if self.drop_last else images


class TrainingSet(NamedTuple):
    examples: Sequence[Example]
    labels: np.ndarray
    view: Callable[[Image.Image, np.random.Generator], Cut | Pixels]


class Scratch(NamedTuple):
    """Where and how often unfinished training is saved."""

    folder: Path
    writer: Writer
    seconds: float = 60


# Sees the objective, the trained and frozen trees, and the batch, before each step.
Watch = Callable[[steps.Objective, Tree, Tree, steps.Batch], object]


class Surroundings(Protocol):
    @property
    def scratch(self) -> Scratch | None: ...
    @property
    def progress(self) -> Progress: ...
    @property
    def watch(self) -> Watch | None: ...


def cosine_rates(epochs: int, first: float, floor: float = 0.0) -> list[float]:
    return [floor + (first - floor) * (1 + math.cos(math.pi * epoch / epochs)) / 2 for epoch in range(epochs)]


def train(
    objective: steps.Objective,
    trained: Tree,
    frozen: Tree,
    data: TrainingSet,
    plan: Plan,
    around: Surroundings,
) -> Tree:
    """The `trained` tree after the last epoch, on the host.

    Order, crops and dropout depend on the seed and the step alone, so a resumed run repeats an unbroken one.
    """
    scratch = around.scratch
    state, first = _restore(steps.init(plan.optimizer, trained), scratch)
    hosts.require_same(f"step {first}")
    state, frozen = devices.replicate((state, frozen))
    images = plan.epoch_size(len(data.examples))
    per_epoch = -(-images // plan.batch_size)
    total, saved = per_epoch * len(plan.rates), time.monotonic()
    seen = first // per_epoch * images + first % per_epoch * plan.batch_size
    previous_loss: jax.Array | float = 0.0
    with around.progress("Training", images * len(plan.rates), seen) as advance:
        for number, (pixels, labels) in enumerate(_batches(data, plan, first), start=first):
            batch = steps.pack(pixels, labels, plan.batch_size, plan.piece)
            rate, seed = plan.rates[number // per_epoch], np.array([plan.seed, number], np.uint32)
            if around.watch:
                around.watch(objective, state.trained, frozen, batch)
            state, loss = steps.step(objective, plan.optimizer, state, frozen, batch, rate, seed)
            _require_finite(previous_loss)  # One step behind, so that the devices have work meanwhile.
            previous_loss = loss
            advance(len(labels))
            stopping = hosts.preempted()
            if scratch and (
                stopping or number + 1 == total or hosts.anywhere(time.monotonic() - saved >= scratch.seconds)
            ):
                _require_finite(loss)
                scratch.writer.wait()
                parts, manifest = {"training": hosts.gather(state)}, {"steps": number + 1}
                scratch.writer.submit(functools.partial(snapshots.save, scratch.folder, parts, manifest))
                saved = time.monotonic()
            if stopping:
                raise KeyboardInterrupt
    _require_finite(previous_loss)
    return jax.device_get(state.trained)


def _restore(fresh: steps.TrainState, scratch: Scratch | None) -> tuple[steps.TrainState, int]:
    def reader(snapshot: snapshots.Snapshot) -> tuple[steps.TrainState, int]:
        _log.info("Training continues after step %d.", snapshot.manifest["steps"])
        return serialization.from_state_dict(fresh, snapshot.read("training")), snapshot.manifest["steps"]

    # A fresh state is copied, because the step consumes it.
    return (scratch and snapshots.read(scratch.folder, reader)) or (jax.device_get(fresh), 0)


def _batches(data: TrainingSet, plan: Plan, first: int) -> Iterator[tuple[Tree, np.ndarray]]:
    """Images and labels for each step from `first` on. The last batch of an epoch may be short."""

    def schedule() -> Iterator[tuple[int, np.ndarray]]:
        for epoch in range(len(plan.rates)):
            order = np.random.default_rng([plan.seed, epoch]).permutation(len(data.examples))
            for start in range(0, plan.epoch_size(len(order)), plan.batch_size):
                yield epoch, order[start : start + plan.batch_size]

    def job(epoch: int, index: int) -> feeding.Job:
        seed = [plan.seed, epoch, index + 1]
        return feeding.Job(data.examples[index], lambda picture: data.view(picture, np.random.default_rng(seed)))

    def jobs(epoch: int, chosen: np.ndarray) -> list[feeding.Job | None]:
        source = steps.layout(len(chosen), plan.batch_size, plan.piece)
        own = set(source[:, hosts.own_rows(source.shape[1])].ravel().tolist())
        return [job(epoch, index) if place in own else None for place, index in enumerate(chosen.tolist())]

    remaining, early = itertools.tee(itertools.islice(schedule(), first, None))
    for images, (_, chosen) in zip(feeding.batches(itertools.starmap(jobs, early)), remaining, strict=True):
        yield images, data.labels[chosen]


def _require_finite(loss: jax.Array | float) -> None:
    if not math.isfinite(loss):
        raise JaxcilError("Training diverged: the loss is no longer finite. Lower `learning_rate`.")
