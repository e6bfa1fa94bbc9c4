import numpy as np
import pytest

from jaxcil.errors import JaxcilError
from jaxcil.locations import cache_folder
from jaxcil.store.features import FeatureCache


def fetch(cache, numbers, encoder=b"one", fail_at=None):
    """The numbers that had to be computed."""
    computed = []

    def compute(positions):
        for position in positions:
            if numbers[position] == fail_at:
                raise KeyboardInterrupt
            computed.append(numbers[position])
            yield np.full((1, 250), numbers[position], np.float32)

    rows = cache.fetch(encoder, [str(number).encode() for number in numbers], compute)
    assert rows[:, 0].tolist() == list(numbers)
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
    assert (cache_folder() / "features.sqlite").stat().st_size < 1.3e6
    assert fetch(running, [0, 4999]) == []
    assert fetch(FeatureCache(), [0, 4999]) == [0]


def test_a_damaged_cache_names_its_cure_and_the_cure_works(monkeypatch):
    (cache_folder() / "features.sqlite").write_text("not a database " * 99)
    with pytest.raises(JaxcilError, match="JAXCIL_CACHE_GB=0"):
        fetch(FeatureCache(), [1])
    monkeypatch.setenv("JAXCIL_CACHE_GB", "0")
    assert fetch(FeatureCache(), [1]) == [1]
