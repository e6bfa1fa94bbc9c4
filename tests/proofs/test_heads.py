"""The head interface, against one NumPy fit to the rows that a head should hold."""

import types

import chex
import jax
import numpy as np
import pytest

from jaxcil import trees
from jaxcil.heads import rls
from jaxcil.heads.buffered import RidgeSettings
from jaxcil.heads.means import MeansHead
from jaxcil.heads.truncated import TruncatedHead
from jaxcil.progress import silent
from tests.proofs.reference import unit
from tests.support import relative_error

ROWS, QUERIES = np.split(np.random.default_rng(0).normal(size=(70, 6)).astype(np.float32), [60])
LABELS = np.r_[np.arange(30) % 2, np.arange(30) % 4]  # The second half brings two more classes.
FIRST, SECOND, ALL = np.arange(30), np.arange(30, 60), np.arange(60)
HEADS = {
    "means": MeansHead(),
    "gram": RidgeSettings(width=12, ridge=0.5, solver="gram").make_head(),
    "recursive": RidgeSettings(width=12, ridge=0.5, solver="recursive").make_head(),
    "truncated": TruncatedHead(width=12, kept_share=1),
}
REVERSIBLE = ["means", "gram"]


def job(held, classes=4):
    counts = np.bincount(LABELS[held], minlength=classes)
    return types.SimpleNamespace(seed=0, counts=counts, capacity=classes, workload=None, progress=silent)


def fitted(head, rows, classes=4):
    step = ROWS[rows], LABELS[rows], job(rows, classes)
    return head.add(head.start(*step), *step)


def ridge(rows, targets, strength):
    return np.linalg.solve(rows.T @ rows + strength * np.eye(rows.shape[1]), rows.T @ targets)


def check(name, state, held, columns=(0, 1, 2, 3)):
    rows, targets = ROWS[held].astype(float), np.eye(4)[LABELS[held]][:, columns]
    if name == "means":
        expected = unit(QUERIES) @ unit(targets.T @ rows).T
    else:
        wide, queries = (np.maximum(each @ np.asarray(state.buffer), 0) for each in (rows, QUERIES))
        expected = queries @ ridge(wide, targets, 0 if name == "truncated" else 0.5)
    scores = jax.jit(HEADS[name].scores)(trees.scoring_part(state), QUERIES)
    assert relative_error(np.asarray(scores)[:, : len(columns)], expected) < 1e-4


@pytest.mark.parametrize("name", HEADS)
def test_adding_saving_and_selecting(name):
    head = HEADS[name]
    state = head.restore(trees.unpack(*trees.pack(jax.device_get(fitted(head, FIRST, classes=2)))))
    state = head.add(state, ROWS[SECOND], LABELS[SECOND], job(ALL))
    check(name, state, ALL)
    check(name, head.select(state, np.array([3, 0])), ALL, (3, 0))


@pytest.mark.parametrize("name", REVERSIBLE)
def test_removing(name):
    head = HEADS[name]
    check(name, head.remove(fitted(head, ALL), ROWS[FIRST], LABELS[FIRST], job(SECOND)), SECOND)


@pytest.mark.parametrize("name", REVERSIBLE)
def test_merging(name):
    head = HEADS[name]
    check(name, head.merge(fitted(head, FIRST), fitted(head, SECOND), job(FIRST).counts, job(SECOND).counts), ALL)


@pytest.mark.parametrize("name", HEADS)
def test_what_a_head_cannot_do_it_does_not_have(name):
    head = HEADS[name]
    assert hasattr(head, "remove") == hasattr(head, "merge") == (name in REVERSIBLE)
    assert (head.why_permanent(1) is None) == (name in REVERSIBLE)


def test_the_recursive_update_runs_under_jit_and_is_not_traced_for_each_block():
    chex.clear_trace_counter()
    update, targets = jax.jit(chex.assert_max_traces(rls.update_block, n=2)), np.eye(4, dtype=np.float32)[LABELS]
    state = rls.init(6, 4, ridge=0.5)
    for rows in np.split(ALL, 5):  # The first state differs in kind, as its `blank` is on the host.
        state = update(state, ROWS[rows], targets[rows])
    assert relative_error(state.weights, ridge(ROWS.astype(float), targets, 0.5)) < 1e-5
