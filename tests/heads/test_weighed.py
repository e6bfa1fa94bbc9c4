"""The default head against a ridge fit in float64, as rows and as sums."""

import types

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from jaxcil.heads import weighed, weighing
from jaxcil.heads.weighed import Parts, WeighedHead, WeighedState
from jaxcil.progress import silent

HEAD, START = WeighedHead(encoders=2, width=40, ridge=0.15), WeighedState(Parts([6, 10], [1, 1], 1, 0))


def job(labels):
    return types.SimpleNamespace(counts=np.bincount(labels, minlength=4), capacity=4, progress=silent)


def rows(count, noise=(0.5, 0.5), seed=0):
    """Each encoder sees the class under its own amount of noise."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 4
    parts = [
        np.eye(dim)[labels] + rng.normal(0, spread, (count, dim)) for dim, spread in zip((6, 10), noise, strict=True)
    ]
    return np.hstack([part / np.linalg.norm(part, axis=1, keepdims=True) for part in parts], dtype="f4"), labels


def scores(state, features):
    return np.asarray(HEAD.scores(HEAD.parameters(state), features))[:, :4]


@pytest.mark.parametrize("count", [30, 90])
def test_it_is_a_ridge_fit_to_the_weighed_features(count):
    (features, labels), unseen = rows(count), rows(5, seed=1)[0]
    state = HEAD.add(START, features, labels, job(labels))
    assert (state.rows is None) == (count > 40) == (state.sums is not None)
    buffers = [np.asarray(buffer, float) for buffer in HEAD.parameters(state)[0]]

    def fit(shares):
        known, other = (
            np.hstack(
                [np.maximum(x @ b, 0) * s**0.5 for x, b, s in zip(np.hsplit(z, [6]), buffers, shares, strict=True)]
            )
            for z in (features, unseen)
        )
        return other @ np.linalg.solve(known.T @ known + 0.15 * np.eye(80), known.T @ np.eye(4)[labels])

    np.testing.assert_allclose(scores(state, unseen), fit(state.shares), atol=2e-4)
    alone = HEAD.scores(HEAD.first_parameters(state), np.hsplit(unseen, [6])[state.first])
    np.testing.assert_allclose(alone[:, :4], fit(np.eye(2)[state.first]), atol=2e-4)


@pytest.mark.parametrize("count", [12, 50])
def test_both_forms_give_the_generalised_cross_validation_error(count):
    rng = np.random.default_rng(0)
    wide, targets = rng.random((2, count, 20), np.float32), np.eye(3)[np.arange(count) % 3]
    kept = np.hstack([wide[0, :, :10] * (0.3 * 2) ** 0.5, wide[1, :, :10] * (0.7 * 2) ** 0.5]).astype(float)
    hat = kept @ np.linalg.solve(kept.T @ kept + 0.2 * np.eye(20), kept.T)
    expected = ((targets - hat @ targets) ** 2).sum(axis=1).mean() / (1 - hat.diagonal().mean()) ** 2
    columns = np.hstack(wide)
    sums = weighing.Sums((columns.T @ columns).reshape(2, 20, 2, 20), wide.mT @ targets, count)
    for problem in (weighing.Rows.of(wide, targets), sums):
        assert problem.narrowed(10).error(np.array([0.3, 0.7]), 0.2) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("noise", "first"), [((0.1, 2), 0), ((2, 0.1), 1)])
def test_the_better_encoder_counts_more_once_the_data_show_it(noise, first):
    few, many = (HEAD.add(START, *given, job(given[1])) for given in (rows(4, noise), rows(200, noise)))
    assert few.shares[1] == pytest.approx(0.8, abs=0.03) and few.first == 1
    assert many.shares[first] > 0.75 and many.first == first


@hypothesis.given(st.integers(0, 2**32), st.integers(5, 70), st.integers(0, 50))
def test_order_grouping_and_forgotten_rows_leave_no_mark(seed, kept, gone):
    rng, (features, labels) = np.random.default_rng(seed), rows(kept + gone, seed=seed)
    state, seen = START, np.zeros(0, int)
    for group in np.array_split(rng.permutation(kept + gone), rng.integers(1, 4)):
        seen = np.hstack([seen, group])
        state = HEAD.add(state, features[group], labels[group], job(labels[seen]))
    if gone:
        state = HEAD.remove(state, features[kept:] * (1 + 1e-7), labels[kept:], job(labels[:kept]))
    afresh = HEAD.add(START, features[:kept], labels[:kept], job(labels[:kept]))
    np.testing.assert_allclose(scores(state, features), scores(afresh, features), atol=1e-3)


def test_the_buffer_that_no_model_stores_never_changes():
    buffer = np.asarray(weighed._buffer(1993, 1, 768, 4096))
    assert buffer.var() * 4096 / 2 == pytest.approx(3, rel=0.01)
    assert buffer[[0, 767], [0, 4095]].tolist() == pytest.approx([0.024825841, -0.0002741231], rel=1e-6)
