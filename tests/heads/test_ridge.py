import types

import numpy as np
import pytest

from jaxcil.errors import UsageError
from jaxcil.heads import buffered, ridge
from jaxcil.progress import silent
from tests.heads.test_rls import joint_ridge, problem

RIDGES = [1e-6, 1e-2, 1.0]


def learn(settings, state, features, labels):
    counts = np.bincount(labels)
    job = types.SimpleNamespace(seed=0, counts=counts, capacity=len(counts), workload=None, progress=silent)
    head = settings.make_head()
    return head.add(state or head.start(features, labels, job), features, labels, job)


@pytest.mark.parametrize("dim", [6, 50])
def test_leave_one_out_equals_refitting_without_each_row(dim):
    x, y = problem(20, dim)
    x[1] = x[0]  # A duplicate makes the Gram matrix singular.
    expected = [
        np.mean([(x[i] @ joint_ridge(np.delete(x, i, 0), np.delete(y, i, 0), r) - y[i]) ** 2 for i in range(20)])
        for r in RIDGES
    ]
    np.testing.assert_allclose(ridge.leave_one_out_errors(x, y, RIDGES), expected, rtol=1e-6)
    assert ridge.select(x, y, RIDGES, "leave-one-out") == RIDGES[np.argmin(expected)]


@pytest.mark.parametrize("dim", [6, 50])
def test_hold_out_equals_a_fit_to_the_first_four_fifths(dim):
    x, y = problem(23, dim)
    expected = [np.mean((x[18:] @ joint_ridge(x[:18], y[:18], r) - y[18:]) ** 2) for r in RIDGES]
    np.testing.assert_allclose(ridge.hold_out_errors(x, y, RIDGES), expected, rtol=1e-6)


def test_candidates():
    assert len(ridge.candidates(1e8)) == 17
    assert ridge.candidates(1.0, floor=0.02) == [0.02, 0.1, 1.0]
    assert ridge.candidates(1.0, floor=7.0) == [7.0]


@pytest.mark.parametrize("criterion", ["leave-one-out", "hold-out"])
def test_only_float64_goes_below_the_floor(criterion):
    labels = np.arange(30) % 3
    features = np.eye(3, dtype=np.float32)[labels]  # Noiseless, so the smallest ridge is the best.

    def chosen(**settings):
        head = learn(buffered.RidgeSettings(width=0, **settings), None, features, labels)
        return float(head.solver.ridge)

    assert chosen(ridge=criterion) == pytest.approx(1 / 400)
    assert chosen(ridge=criterion, head_dtype="float64") == 1e-8
    with pytest.raises(UsageError, match="head_dtype=float64"):
        chosen(ridge=1e-3)


@pytest.mark.parametrize("buffer", ["uniform", "gaussian"])
def test_the_buffer_has_the_specified_variance(buffer):
    settings = buffered.RidgeSettings(width=2000, buffer=buffer, buffer_scale=2, ridge=1)
    entries = np.asarray(learn(settings, None, np.eye(50, dtype=np.float32), np.arange(50)).buffer)
    assert entries.var() == pytest.approx(4 / (3 * 50), rel=0.02)
    assert (np.abs(entries).max() <= 2 / np.sqrt(50) + 1e-6) == (buffer == "uniform")


@pytest.mark.parametrize("solver", ["recursive", "gram"])
def test_the_head_grows_past_its_class_capacity(solver):
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(600, 10)).astype(np.float32), np.arange(600) // 3
    settings = buffered.RidgeSettings(width=64, ridge=1, solver=solver)
    head = learn(settings, None, features[:30], labels[:30])
    head = learn(settings, head, features[30:], labels[30:])
    wide = np.maximum(features @ np.asarray(head.buffer), 0)
    expected = wide @ joint_ridge(wide, np.eye(200)[labels], 1)
    np.testing.assert_allclose(settings.make_head().scores(head, features)[:, :200], expected, atol=1e-4)
