import sqlite3

import numpy as np
import pytest

from jaxcil.errors import JaxcilError
from jaxcil.locations import cache_folder
from jaxcil.store.features import FeatureCache, erase


def row_of(number):
    return np.random.default_rng(number).random(250, np.float32)


def database():
    (path,) = cache_folder().glob("*.sqlite")
    return path


def fetch(cache, numbers, encoder=b"one", fail_at=None):
    """The numbers that had to be computed."""
    computed = []

    def compute(positions):
        for position in positions:
            if numbers[position] == fail_at:
                raise KeyboardInterrupt
            computed.append(numbers[position])
            yield row_of(numbers[position])[None]

    rows = cache.fetch(encoder, [str(number).encode() for number in numbers], compute)
    np.testing.assert_array_equal(rows, list(map(row_of, numbers)))
    return computed


def test_each_item_is_computed_once_per_encoder():
    assert fetch(FeatureCache(), [1, 2, 1]) == [1, 2]
    assert fetch(FeatureCache(), [3, 2, 1]) == [3]
    assert fetch(FeatureCache(), [1], encoder=b"two") == [1]


def test_an_interrupted_job_keeps_its_rows():
    with pytest.raises(KeyboardInterrupt):
        fetch(FeatureCache(), [1, 2, 3], fail_at=3)
    assert fetch(FeatureCache(), [1, 2, 3]) == [3]


def test_the_cap_drops_the_oldest_from_disk_but_not_from_a_running_job(monkeypatch):
    monkeypatch.setenv("JAXCIL_CACHE_GB", "0.001")
    running = FeatureCache()
    for start in range(0, 5000, 100):
        fetch(running, range(start, start + 100))
    assert database().stat().st_size < 1.3e6
    assert fetch(running, [0, 4999]) == []
    assert fetch(FeatureCache(), [0, 4999]) == [0]


@pytest.mark.parametrize("filler", [0, 0xFF, None])
def test_damage_anywhere_is_computed_again(filler):
    fetch(FeatureCache(), range(12))
    path, rng, recomputed = database(), np.random.default_rng(0), 0
    sound = path.read_bytes()
    for start in [*range(0, len(sound), 512), *range(16, 100, 8), *range(3900, 4096, 8)]:  # Also header and schema.
        length = 512 if start % 512 == 0 else 8
        damage = rng.bytes(length) if filler is None else bytes([filler]) * length
        path.write_bytes(sound[:start] + damage + sound[start + length :])
        recomputed += len(fetch(FeatureCache(), range(14))) - 2
    assert recomputed > 24


def test_a_file_that_is_no_database_is_replaced(caplog):
    fetch(FeatureCache(), [1])
    database().write_text("not a database " * 99)
    assert fetch(FeatureCache(), [1]) == [1] and "damaged" in caplog.text
    assert fetch(FeatureCache(), [1]) == []


def test_erased_rows_leave_no_bytes_and_the_others_stay():
    numbers = np.random.default_rng(0).permutation(np.arange(10**9, 10**9 + 600)).tolist()
    (cache_folder() / "features.sqlite").write_bytes(row_of(numbers[0]).tobytes())  # As the first release left it.
    for encoder in (b"one", b"two"):
        fetch(FeatureCache(), sorted(numbers), encoder)
    for start in range(0, 500, 25):
        erase([str(number).encode() for number in numbers[start : start + 25]])
    content = b"".join(path.read_bytes() for path in cache_folder().iterdir())
    pieces = [row_of(number)[at : at + 4].tobytes() for number in numbers[:500] for at in (0, 120, 246)]
    assert not [piece for piece in pieces if piece in content]
    assert not [number for number in numbers[:500] if str(number).encode() in content]
    assert fetch(FeatureCache(), numbers[499:], b"two") == [numbers[499]]


def test_erased_digests_leave_no_copies_in_the_index():
    for seed in range(20):  # Whether a copy is left depends on how the index's pages happen to be divided.
        digests = [np.random.default_rng([seed, number]).bytes(16) for number in range(200)]
        for encoder in (b"one", b"two", b"three"):
            FeatureCache().fetch(encoder, digests, lambda positions: [np.ones((len(positions), 32))])
        erase(digests[:70])
        content = database().read_bytes()
        assert [digest in content for digest in digests] == [False] * 70 + [True] * 130
        database().unlink()


def test_a_batch_is_looked_up_in_one_transaction(monkeypatch):
    fetch(FeatureCache(), range(50))
    connect, inside = sqlite3.connect, []

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(
            lambda text: text.startswith("SELECT") and inside.append(connection.in_transaction)
        )
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    assert fetch(FeatureCache(), range(50)) == []
    assert inside == [True] * 50


def test_an_unusable_folder_names_its_cure(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    (tmp_path / "taken" / "features-2.sqlite").mkdir(parents=True)
    for folder in ("file", "file/below", "taken"):
        monkeypatch.setenv("JAXCIL_CACHE", str(tmp_path / folder))
        with pytest.raises(JaxcilError, match="Set JAXCIL_CACHE to"):
            fetch(FeatureCache(), [1])
    monkeypatch.setenv("JAXCIL_CACHE_GB", "0")
    assert fetch(FeatureCache(), [1]) == [1]
