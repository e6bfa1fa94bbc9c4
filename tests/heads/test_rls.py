import chex
import jax
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from jaxcil import devices
from jaxcil.errors import UsageError
from jaxcil.heads import rls, tiles
from tests.support import on_devices


def problem(rows, dim, classes=5, seed=0):
    rng = np.random.default_rng(seed)
    features = np.maximum(rng.normal(size=(rows, dim)), 0) / np.sqrt(dim)
    return features, np.eye(classes)[np.sort(rng.integers(classes, size=rows))]


def joint_ridge(features, targets, ridge):
    """Ridge is plain least squares with sqrt(ridge) I appended, which NumPy solves by SVD."""
    dim = features.shape[1]
    padded = np.vstack([targets, np.zeros((dim, targets.shape[1]))])
    return np.linalg.lstsq(np.vstack([features, np.sqrt(ridge) * np.eye(dim)]), padded)[0]


@given(seed=st.integers(0, 99), cuts=st.lists(st.integers(0, 90), max_size=5), block=st.sampled_from([1, 7, 128]))
def test_any_order_and_grouping_equals_the_joint_fit(seed, cuts, block):
    features, targets = problem(90, 12, seed=seed)
    state = rls.init(12, 5, ridge=0.1)
    for rows in np.split(np.random.default_rng(seed).permutation(90), sorted(cuts)):
        state = rls.update(state, features[rows], targets[rows], block=block)
    np.testing.assert_allclose(state.weights, joint_ridge(features, targets, 0.1), atol=2e-5)


def check_uneven_tiles():
    """Three tiles a side, which divide neither the width nor, evenly, among the devices."""
    features, targets = problem(301, 787)
    state = rls.init(787, 5, ridge=0.05)
    state = rls.update(state, features[:100], targets[:100], block=64)
    shards = {shard.data.shape for tile in state.inv_gram for shard in tile.addressable_shards}
    assert len(state.inv_gram) == 6 and shards == {(-(-263 // jax.device_count()), 263)}
    state = rls.restore(jax.device_get(state)._asdict(), devices.mesh(jax.devices()[:3]))
    state = rls.update(state, features[100:], targets[100:], block=50)
    np.testing.assert_allclose(state.weights, joint_ridge(features, targets, 0.05), atol=5e-5)


@pytest.mark.parametrize("count", [1, 4])
def test_tiles_are_split_over_devices_and_move_to_another_number_of_them(count):
    on_devices(count, check_uneven_tiles)


def check_many_blocks():
    """The full grid takes 100 kernel calls a block, more than a device can queue."""
    features, targets = problem(480, 2048)
    state = rls.update(rls.init(2048, 5, ridge=0.1), features, targets, block=16)
    exact = features.T @ np.linalg.solve(features @ features.T + 0.1 * np.eye(480), targets)
    np.testing.assert_allclose(state.weights, exact, atol=5e-5)


def test_a_long_stream_on_several_cpu_devices_does_not_deadlock():
    on_devices(4, check_many_blocks)


def real_problem(path, width):
    data, rng = np.load(path), np.random.default_rng(0)
    buffer = rng.uniform(-1, 1, (1536, width)).astype(np.float32) / np.float32(np.sqrt(1536))

    def expand(split):
        parts = [data[f"{split}_{name}"].astype(np.float32) for name in ("vit", "siglip")]
        return np.maximum(np.hstack([part / np.linalg.norm(part, axis=1)[:, None] for part in parts]) @ buffer, 0)

    train, test, targets = expand("train"), expand("test"), np.eye(100)[data["train_label"]]
    ridge = rls.ridge_floor(float((train**2).sum(axis=1).mean()))  # The hardest that a search can choose.
    return train, test, targets, ridge


def check_real_features(path, width, block, seed, out):
    train, test, targets, ridge = real_problem(path, width)
    # One run goes class by class, as an experiment does; the other is shuffled.
    order = np.random.default_rng(seed).permutation(5000) if seed else np.argsort(targets.argmax(axis=1))
    state = rls.init(width, 100, ridge=ridge)
    for rows in np.split(order, [1, 3333] if seed else [2560]):
        state = rls.update(state, train[rows], targets[rows], block=block)
    np.save(out, test @ np.asarray(state.weights))


@pytest.mark.parametrize(("count", "width", "block", "seed"), [(1, 16384, 512, 0), (4, 4096, 419, 1)])
def test_real_features_match_a_float64_solve(shared, tmp_path, count, width, block, seed):
    path, out = str(shared / "cifar100-features.npz"), str(tmp_path / "scores.npy")
    train, test, targets, ridge = real_problem(path, width)
    wide = train.astype(np.float64)
    exact = test @ (wide.T @ scipy.linalg.solve(wide @ wide.T + ridge * np.eye(5000), targets, assume_a="pos"))
    on_devices(count, check_real_features, path, width, block, seed, out)
    assert np.abs(np.load(out) - exact).max() < 1e-3


def test_float64_serves_a_ridge_far_below_the_floor():
    features, targets = problem(200, 40)
    state = rls.update(
        rls.select_classes(rls.init(40, 2, ridge=1e-8, dtype="float64"), [0], 5), features, targets, block=32
    )
    assert state.weights.dtype == np.float64
    np.testing.assert_allclose(np.asarray(state.weights), joint_ridge(features, targets, 1e-8), atol=1e-5)
    assert not jax.config.jax_enable_x64


def test_the_update_works_in_place_and_needs_no_second_copy():
    features, targets = problem(16, 2048)
    state = rls.init(2048, 5, ridge=1.0)
    piece, mesh = features[:, :256], devices.mesh()
    for kernel in [
        rls.step.lower(state.weights, features, targets, features, mesh),
        tiles._change_tile.__wrapped__.lower(state.inv_gram[0], piece.T, piece.T, -1, mesh),
    ]:
        assert kernel.compile().memory_analysis().temp_size_in_bytes < sum(tile.nbytes for tile in state.inv_gram) / 4
    addresses = [tile.unsafe_buffer_pointer() for tile in state.inv_gram]
    after = rls.update(state, features, targets, block=16)
    assert [tile.unsafe_buffer_pointer() for tile in after.inv_gram] == addresses
    assert sum(tile.nbytes for tile in after.inv_gram) == 4 * 2048**2 * 36 // 64
    with pytest.raises(UsageError, match="consumed"):
        rls.update(state, features, targets, block=16)


def test_new_row_counts_compile_nothing():
    features, targets = problem(700, 519)
    state = rls.update(rls.init(519, 5, ridge=1.0), features[:3], targets[:3])
    with jax.no_tracing():
        for rows in (1, 512, 700):
            state = rls.update(state, features[:rows], targets[:rows])
        with pytest.raises(RuntimeError, match="no_tracing"):
            rls.update(state, features, targets, block=37)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y: (x[:, :3], y), "Expected features"),
        (lambda x, y: (x, y.argmax(axis=1)), "one-hot"),
        (lambda x, y: (np.where(x > 0.5, np.nan, x), y), "NaN"),
        (lambda x, y: (x * 1e3, y), "too small for float32"),
    ],
)
def test_bad_rows_are_refused_and_the_state_survives(spoil, message):
    features, targets = problem(20, 12)
    state = rls.init(12, 5, ridge=0.1)
    with pytest.raises(UsageError, match=message):
        rls.update(state, *spoil(features, targets))
    learned = rls.update(state, features, targets)
    np.testing.assert_allclose(learned.weights, joint_ridge(features, targets, 0.1), atol=1e-5)


def test_a_failed_factorisation_raises_and_applies_nothing():
    features, targets = problem(20, 12)
    state = rls.update(rls.init(12, 5, ridge=0.1), features, targets)
    broken = state._replace(inv_gram=tuple(-100 * tile for tile in state.inv_gram))
    before = jax.tree.map(np.array, broken)
    with pytest.raises(rls.UpdateError) as caught:
        rls.update(broken, features, targets)
    assert caught.value.rows == 0
    chex.assert_trees_all_equal(caught.value.state, before)
