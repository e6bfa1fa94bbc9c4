import errno

import numpy as np
import pytest

from jaxcil.errors import JaxcilError
from jaxcil.store import snapshots


def save(folder, value, **options):
    snapshots.save(folder, {"a": {"b": np.full(3, value / 3)}, "nothing": None}, {"value": value}, **options)


def value(folder):
    snapshot = snapshots.latest(folder)
    number, arrays = snapshots.read_manifest(snapshot)["value"], snapshots.read_arrays(snapshot)
    assert arrays["a"]["b"].tolist() == [number / 3] * 3
    assert arrays["nothing"] is None
    return number


@pytest.mark.parametrize("keep", [1, 2])
def test_only_the_newest_are_kept(tmp_path, keep):
    for number in range(3):
        save(tmp_path, number, keep=keep)
    assert value(tmp_path) == 2
    assert [value(path) for path in sorted(tmp_path.glob("snapshot-*"))] == [0, 1, 2][-keep:]


def test_an_unfinished_snapshot_is_ignored_and_then_cleared(tmp_path):
    save(tmp_path, 1)
    (tmp_path / "snapshot-000002" / "arrays").mkdir(parents=True)
    assert value(tmp_path) == 1
    save(tmp_path, 2)
    assert value(tmp_path) == 2
    assert len(list(tmp_path.glob("snapshot-*"))) == 1


def test_a_full_disk_leaves_the_old_snapshot(tmp_path, monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    save(tmp_path, 1)
    monkeypatch.setattr(snapshots, "write_json", full)
    with pytest.raises(JaxcilError, match="No space left"):
        save(tmp_path, 2)
    assert value(tmp_path) == 1


def test_other_folders_are_never_written_to(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    for target in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(JaxcilError, match="something other than a jaxcil model"):
            save(target, 1)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
