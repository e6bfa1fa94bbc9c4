import errno
import shutil
import sys
import threading

import numpy as np
import pytest

from jaxcil.errors import JaxcilError
from jaxcil.store import snapshots


def save(folder, value, **options):
    parts = {"part": {"a/b": np.full(3, value / 3)}, "empty": {}, "rows": {"c": np.arange(4)}}
    snapshots.save(folder, parts, {"value": value}, **options)


def value(folder):
    number, arrays = snapshots.read(folder, lambda snapshot: (snapshot.manifest["value"], snapshot.read("part")))
    assert arrays["a/b"].tolist() == [number / 3] * 3
    assert snapshots.read(folder, lambda snapshot: snapshot.read("empty")) == {}
    return number


@pytest.mark.parametrize("keep", [1, 2])
def test_only_the_newest_are_kept(tmp_path, keep):
    for number in range(3):
        save(tmp_path, number, keep=keep)
    assert value(tmp_path) == 2
    assert [value(path) for path in sorted(tmp_path.glob("snapshot-*"))] == [0, 1, 2][-keep:]


def test_a_full_disk_leaves_the_old_snapshot(tmp_path, monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    save(tmp_path, 1)
    monkeypatch.setattr(snapshots, "write_json", full)
    with pytest.raises(JaxcilError, match="No space left"):
        save(tmp_path, 2)
    assert value(tmp_path) == 1


def test_a_reader_starts_again_if_its_snapshot_is_replaced(tmp_path):
    def reader(snapshot):
        if snapshot.manifest["value"] == 3:
            save(tmp_path, 6)
        return snapshot.read("part")["a/b"][0]

    save(tmp_path, 3)
    assert snapshots.read(tmp_path, reader) == 2


def test_every_moment_of_a_save_shows_the_old_snapshot_or_the_new(tmp_path):
    """A kill freezes the folder between two file operations, so a copy is taken before each of Python's."""
    folder, copies, copying = tmp_path / "model", [], threading.Lock()

    def copy(event, arguments):
        watched = event in ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir") and watching
        if watched and copying.acquire(blocking=False):
            copies.append(tmp_path / str(len(copies)))
            shutil.copytree(folder, copies[-1])
            copying.release()

    save(folder, 1)
    watching = True
    sys.addaudithook(copy)
    save(folder, 2)
    watching = False
    values = [value(frozen) for frozen in copies]
    assert values == sorted(values) and values.count(1) > 10 and values.count(2) > 10
    for frozen, number in zip(copies, values, strict=True):
        with snapshots.locked(frozen):  # A writer clears what the kill left, even if it then saves nothing.
            assert [path.name for path in frozen.glob("*-*")] == [f"snapshot-{number:06}"]
    for frozen in copies[::5]:
        save(frozen, 3)
        assert value(frozen) == 3


def test_a_held_part_outlives_its_snapshot(tmp_path):
    save(tmp_path, 3)
    held = snapshots.read(tmp_path, lambda snapshot: snapshot.hold("part"))
    save(tmp_path, 6)
    assert held()["a/b"][0] == 1


def test_files_that_nfs_keeps_while_they_are_open_are_cleared_later(tmp_path, monkeypatch):
    def set_aside(path, missing_ok=False):
        path.rename(path.with_name(f".nfs{path.stat().st_ino:024x}"))

    save(tmp_path, 1)
    with monkeypatch.context() as patch:
        patch.setattr("pathlib.Path.unlink", set_aside)
        save(tmp_path, 2)
    save(tmp_path, 3)
    assert value(tmp_path) == 3
    for path in list(tmp_path.rglob(".nfs*")):  # The reader closes them.
        path.unlink()
    save(tmp_path, 4)
    assert [path.name for path in tmp_path.glob("snapshot-*")] == ["snapshot-000004"]
