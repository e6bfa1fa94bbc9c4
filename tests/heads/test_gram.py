import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcil.errors import JaxcilError
from jaxcil.heads import gram, solving, truncated
from tests.heads.test_rls import joint_ridge, problem


def blocks(features, targets, size=32):
    return list(solving.blocks(features, targets, size))


@given(seed=st.integers(0, 99), count=st.integers(0, 90), dtype=st.sampled_from(["float32", "float64"]))
def test_removing_rows_equals_never_having_seen_them(seed, count, dtype):
    features, targets = problem(90, 12, seed=seed)
    gone, kept = np.split(np.random.default_rng(seed).permutation(90), [count])
    state = gram.absorb(gram.init(12, 5, ridge=3, dtype=dtype), blocks(features, targets))
    state = gram.absorb(gram.with_ridge(state, 0.1), blocks(features[gone], targets[gone]), sign=-1)
    expected = joint_ridge(features[kept], targets[kept], 0.1)
    np.testing.assert_allclose(np.asarray(state.weights), expected, atol=1e-4 if dtype == "float32" else 1e-10)


def test_thousands_of_near_duplicates_can_be_removed():
    """The worst case for rounding, on tiles that do not divide the width."""
    features, targets = problem(100, 787)
    copies = features[0] + 0.005 * np.random.default_rng(1).random((5000, 787)), np.tile(targets[-1], (5000, 1))
    state = gram.absorb(gram.init(787, 5, ridge=0.05), blocks(features, targets, 512) + blocks(*copies, 512))
    state = gram.absorb(state, blocks(*copies, 512), sign=-1)
    np.testing.assert_allclose(features @ state.weights, features @ joint_ridge(features, targets, 0.05), atol=1e-3)


def test_a_failed_factorisation_raises():
    with pytest.raises(JaxcilError, match="unstable"):
        gram.absorb(gram.init(12, 5, ridge=0.1), blocks(*problem(20, 12)), sign=-1)


@pytest.mark.parametrize("dim", [25, 200])
def test_the_truncated_head_follows_a_full_svd_of_each_merge(dim):
    features, targets = problem(60, dim)
    state, scaled = truncated.init(dim), np.zeros((dim, 0))
    for stop, classes in ((20, 3), (40, 5), (60, 5)):
        rows, rank = features[stop - 20 : stop], round(0.75 * min(stop, dim))
        state = truncated.update(state, rows, targets[stop - 20 : stop, :classes], rank)
        basis, values = (
            part[..., :rank] for part in np.linalg.svd(np.hstack([scaled, rows.T]), full_matrices=False)[:2]
        )
        scaled = basis * values
    np.testing.assert_allclose(state.weights, basis / values**2 @ basis.T @ features.T @ targets, atol=1e-3)


def test_the_truncated_head_survives_repeated_rows():
    features, targets = (np.tile(rows, (10, 1)) for rows in problem(4, 50))
    np.testing.assert_allclose(
        features @ truncated.update(truncated.init(50), features, targets, 30).weights, targets, atol=1e-3
    )
