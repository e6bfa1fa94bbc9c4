"""The gradient loop: epochs, the schedule, the losses, and resuming in mid-epoch."""

import dataclasses
import functools
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import jax
import numpy as np
from flax import serialization

from jaxcil import devices, hosts, trees
from jaxcil.devices import Tree
from jaxcil.errors import JaxcilError
from jaxcil.progress import Progress
from jaxcil.store import snapshots
from jaxcil.store.index import INDEX
from jaxcil.store.writer import Writer
from jaxcil.training import step as steps
from jaxcil.training.batches import Batches, Rows, TrainingSet
from jaxcil.training.plan import Plan, cosine_rates

__all__ = ["Plan", "Rows", "TrainingSet", "cosine_rates", "train"]

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Scratch:
    """Where and how often one task's unfinished training is saved."""

    folder: Path
    writer: Writer
    seconds: float = 60
    losses: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # Of each phase so far, by epoch.

    def saved_losses(self) -> dict[str, list[float]]:
        """Read those of every saved phase, even one that an earlier sitting finished."""
        phases = (folder for folder in sorted(self.folder.glob("*")) if (folder / INDEX).exists())
        found = {folder.name: snapshots.read(folder, lambda saved: saved.manifest["losses"]) for folder in phases}
        return {phase: losses for phase, losses in found.items() if losses}


# Sees the objective, the trained and frozen trees, and the batch, before each step.
Watch = Callable[[steps.Objective, Tree, Tree, steps.Batch], object]


class Context(Protocol):
    @property
    def scratch(self) -> Scratch | None: ...
    @property
    def progress(self) -> Progress: ...
    @property
    def watch(self) -> Watch | None: ...


def train(
    objective: steps.Objective,
    trained: Tree,
    frozen: Tree,
    data: Batches,
    plan: Plan,
    context: Context,
    phase: str = "training",
) -> Tree:
    """Minimise the objective, and return the `trained` tree after the last epoch, on the host.

    A task may train any number of phases, each of which resumes by itself. Order, crops and dropout depend on the seed
    and the step alone, so a resumed run repeats an unbroken one.
    """
    scratch, state = (
        context.scratch,
        jax.device_get(steps.init(plan.optimizer, trained)),
    )  # A copy, for steps consume it.
    first, losses = 0, [0.0] * len(plan.rates)
    if scratch:
        names = (phase if number == 1 else f"{phase}-{number}" for number in range(1, len(scratch.losses) + 2))
        name = next(name for name in names if name not in scratch.losses)
        folder = scratch.folder / name
        # Format 1 had one phase, and saved it in the task's own folder.
        saved = snapshots.read(folder, _read) or (None if scratch.losses else snapshots.read(scratch.folder, _read))
        if saved:
            arrays, first, losses = saved[0], saved[1]["steps"], saved[1].get("losses", losses)
            state = serialization.from_state_dict(state, arrays)
            _log.info("Training continues after step %d.", first)
        scratch.losses[name] = losses
    hosts.require_same(f"step {first}")
    state, frozen = devices.replicate((state, frozen))
    rows = plan.epoch_size(len(data.labels))
    per_epoch, last_save = -(-rows // plan.batch_size), time.monotonic()
    pending: list[tuple[int, float, jax.Array]] = []

    def settle(leave: int) -> None:
        while len(pending) > leave:
            epoch, share, loss = pending.pop(0)
            losses[epoch] += share * float(loss)
            if not math.isfinite(losses[epoch]):
                raise JaxcilError("Training diverged: the loss is no longer finite. Lower `learning_rate`.")

    seen = first // per_epoch * rows + first % per_epoch * plan.batch_size
    with context.progress(phase.capitalize(), rows * len(plan.rates), seen) as advance:
        for number, (inputs, labels) in enumerate(data.batches(plan, first), start=first):
            batch = steps.pack(inputs, labels, plan.batch_size, plan.microbatch)
            rate, seed = plan.rates[number // per_epoch], np.array([plan.seed, number], np.uint32)
            if context.watch:
                context.watch(objective, state.trained, frozen, batch)
            state, loss = steps.step(objective, plan.optimizer, state, frozen, batch, rate, seed)
            pending.append((number // per_epoch, len(labels) / rows, loss))
            settle(leave=1)  # One step behind, so that the devices have work meanwhile.
            advance(len(labels))
            stopping, last = hosts.preempted(), number + 1 == per_epoch * len(plan.rates)
            if scratch and (stopping or last or hosts.anywhere(time.monotonic() - last_save >= scratch.seconds)):
                settle(leave=0)
                scratch.writer.wait()
                parts = {"training": hosts.gather(trees.pack(serialization.to_state_dict(state))[0])}
                manifest = {"steps": number + 1, "losses": list(losses)}
                scratch.writer.submit(functools.partial(snapshots.save, folder, parts, manifest))
                last_save = time.monotonic()
            if stopping:
                raise KeyboardInterrupt
    settle(leave=0)
    _log.debug("Mean losses of %s, by epoch: %s", phase, losses)
    return jax.device_get(state.trained)


def _read(snapshot: snapshots.Snapshot) -> tuple[Tree, dict]:
    arrays = snapshot.read("training")
    return trees.unpack(arrays) if "losses" in snapshot.manifest else arrays, snapshot.manifest
