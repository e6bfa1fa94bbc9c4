"""The gradient loop on rows of arrays, with an optimiser from Optax."""

import dataclasses
import types

import chex
import numpy as np
import optax
import pytest

from jaxcil.progress import silent
from jaxcil.store.writer import Writer
from jaxcil.training import loop
from jaxcil.training.step import Mean

INPUTS = {"x": np.random.default_rng(0).normal(size=(10, 3)).astype(np.float32), "y": np.linspace(0, 1, 10, dtype="f")}
LABELS = np.arange(10) % 3
START = np.zeros(3, np.float32)
MOMENTUM = optax.sgd(1.0, momentum=0.5)


@dataclasses.dataclass(frozen=True)
class Squares(Mean):
    def terms(self, trained, frozen, inputs, labels, keys):
        return ((inputs["x"] @ trained + frozen * inputs["y"] - labels) ** 2)[:, None]


def train(start, rates, batch_size, scratch=None, watch=None, phase="training", objective=None):
    context = types.SimpleNamespace(scratch=scratch, progress=silent, watch=watch)
    plan = loop.Plan(MOMENTUM, rates, batch_size)
    try:
        return loop.train(objective or Squares(), start, np.float32(2), loop.Rows(INPUTS, LABELS), plan, context, phase)
    finally:
        if scratch:
            scratch.writer.wait()


def test_steps_and_recorded_losses_follow_numpy(tmp_path):
    rates, weights, velocity, losses = [0.1, 0.05, 0.02], np.zeros(3), 0, []
    for rate in rates:
        errors = INPUTS["x"] @ weights + 2 * INPUTS["y"] - LABELS
        losses.append(np.mean(errors**2))
        velocity = 0.5 * velocity + 2 * errors @ INPUTS["x"] / 10
        weights -= rate * velocity
    scratch = loop.Scratch(tmp_path, Writer())
    np.testing.assert_allclose(train(START, rates, 10, scratch, phase="fit"), weights, rtol=1e-5)
    assert scratch.losses == {"fit": pytest.approx(losses, rel=1e-5)}


def test_short_batches_new_rates_and_later_phases_are_not_traced_again():
    chex.clear_trace_counter()

    class Counted(Mean):
        terms = staticmethod(chex.assert_max_traces(Squares().terms, n=1))

    objective = Counted()
    first = train(START, [0.1, 0.05], 4, objective=objective)
    assert not np.array_equal(train(first, [0.01], 4, objective=objective), first)


@pytest.mark.parametrize("phases", [("coarse", "fine"), ("training", "training")])
@pytest.mark.parametrize("stop_at", [2, 6, 10])  # Each phase has six steps.
def test_two_phases_resume_exactly_and_repeat_no_step(tmp_path, phases, stop_at):
    taken = []

    def both(folder, limit=None):
        def watch(*_):
            if len(taken) == limit:
                raise KeyboardInterrupt
            taken.append(folder)

        scratch, trained = loop.Scratch(tmp_path / folder, Writer(), seconds=0), START
        for phase in phases:
            trained = train(trained, [0.1, 0.05], 4, scratch, watch, phase)
        return trained, scratch.losses

    with pytest.raises(KeyboardInterrupt):
        both("broken", stop_at)
    resumed, unbroken = both("broken"), both("unbroken")
    chex.assert_trees_all_equal(resumed, unbroken)
    assert taken == 12 * ["broken"] + 12 * ["unbroken"] and len(resumed[1]) == 2
