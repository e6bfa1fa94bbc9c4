"""A model's folder, as people really treat it."""

import contextlib
import json
import os
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcil import Classifier
from jaxcil.errors import JaxcilError
from jaxcil.store import model as stored
from tests.support import command_line


def taught(model, colours, *classes):
    for name in classes:
        model.learn(paths := sorted((colours / "train" / name).iterdir()), [name] * len(paths))
    return model


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def put(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    return path


@pytest.fixture(scope="module")
def original(vit, colours, tmp_path_factory):
    """Its classes are not in alphabetical order, and their counts are equal."""
    folder = tmp_path_factory.mktemp("original")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXCIL_CACHE", str(tmp_path_factory.mktemp("cache")))
        taught(Classifier(encoders=vit, width=64), colours, "red", "green").save(folder)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def test_saving_replaces_only_the_models_own_past(folder, vit, colours, tmp_path):
    first, second, before = Classifier.load(folder), Classifier.load(folder), contents(folder)
    stranger = taught(Classifier(encoders=vit, width=64), colours, "white")
    stranger.save(tmp_path / "its own")
    for model in (stranger, Classifier.load(tmp_path / "its own")):
        with pytest.raises(JaxcilError, match=r"another model.*overwrite=True"):
            model.save(folder)
    assert contents(folder) == before

    taught(first, colours, "black").save(tmp_path / "detour")
    Classifier.load(tmp_path / "detour").save(folder)
    with pytest.raises(JaxcilError, match="has changed since"):
        second.save(folder)
    assert list(Classifier.load(folder).classes) == ["red", "green", "black"]
    stranger.save(folder, overwrite=True)
    assert list(Classifier.load(folder).classes) == ["white"]


@pytest.mark.parametrize(
    "name",
    ["thesis.tex", "snapshot-20261231/photo.jpg", "snapshot-000001/manifest.json", "manifest.json", "jaxcil.json"],
)
def test_a_strangers_folder_is_left_alone(original, tmp_path, name):
    mine = put(tmp_path / name)
    for target in (tmp_path, mine):
        with pytest.raises(JaxcilError):
            Classifier.load(original).save(target)
    assert contents(tmp_path) == {mine: b"mine"}


@pytest.mark.parametrize("lost", [["manifest.json"], ["manifest.json", "jaxcil.json"]])
def test_a_model_that_lost_its_manifest_keeps_its_arrays(folder, original, lost):
    for name in lost:
        next(folder.rglob(name)).unlink()
    before = contents(folder)
    with pytest.raises(JaxcilError, match=r"manifest\.json is gone|holds snapshot-000001"):
        Classifier.load(original).save(folder, overwrite=True)
    assert contents(folder) == before


def test_other_peoples_files_are_ignored_and_kept(folder, colours):
    names = ["README.md", ".git/HEAD", "notes.txt", "snapshot-000002/photo.jpg", "._snapshot-000001"]
    inside = ["._manifest.json", "notes.txt", "scoring/._d", "scoring/d/.DS_Store", "learning/Thumbs.db"]
    files = [put(folder / name) for name in names] + [put(folder / "snapshot-000001" / name) for name in inside]
    shutil.copytree(folder / "snapshot-000001", folder / "snapshot-20261231")
    taught(Classifier.load(folder), colours, "black").save(folder)
    assert list(Classifier.load(folder).classes) == ["red", "green", "black"]
    assert all(file.read_text() == "mine" for file in files)
    assert len(contents(folder / "snapshot-000001")) == len(inside)
    assert list(Classifier.load(folder / "snapshot-20261231").classes) == ["red", "green"]


def test_a_new_model_may_go_into_a_fresh_repository(original, tmp_path):
    files = [put(tmp_path / name) for name in ("README.md", "LICENSE", ".gitattributes", "lost+found/1")]
    Classifier.load(original).save(tmp_path)
    assert Classifier.load(tmp_path).classes and all(file.exists() for file in files)


def test_a_backup_that_is_copied_over_answers(folder, original, colours):
    taught(Classifier.load(folder), colours, "black").save(folder)
    shutil.copytree(original, folder, dirs_exist_ok=True)
    taught(Classifier.load(folder), colours, "white").save(folder)
    assert list(Classifier.load(folder).classes) == ["red", "green", "white"]
    assert len(list(folder.glob("snapshot-*"))) == 1


def test_a_model_that_another_is_copied_over_is_not_deleted(folder, vit, colours, tmp_path):
    stranger = taught(Classifier(encoders=vit, width=64), colours, "white")
    for _ in range(2):
        stranger.save(tmp_path / "other")
    shutil.copytree(tmp_path / "other", folder, dirs_exist_ok=True)
    Classifier.load(folder).save(folder)
    assert list(Classifier.load(folder).classes) == ["white"]
    assert list(Classifier.load(folder / "snapshot-000001").classes) == ["red", "green"]


@pytest.mark.parametrize(
    "name", ["a\\b", "[v1]*?", os.fsdecode(b"caf\xe9"), "100% #1 a:b|c", "x.__lock", "~old", "鳥\n"]
)
def test_any_folder_name_works(original, colours, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Classifier.load(original).save(name)
    taught(Classifier.load(name), colours, "black").save(name)
    assert len(Classifier.load(name).classes) == 3
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_saved_files_do_not_name_their_folder(original):
    assert not any(original.name.encode() in content for content in contents(original).values())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_formatter_changes_nothing(folder, original, colours, encoding):
    def respelt(text):  # As JavaScript has it.
        return int(float(text)) if float(text).is_integer() else float(text)

    for path in folder.rglob("*.json"):
        text = json.dumps(json.loads(path.read_text(), parse_float=respelt), sort_keys=True, indent="\t")
        path.write_text(text, encoding, newline="\r\n")
    assert Classifier.load(folder).predict(colours / "test") == Classifier.load(original).predict(colours / "test")


@pytest.mark.parametrize(
    "edit", [{"classes": {"red": 99, "green": 10}}, {"order": ["green", "red"]}, {"seed": 1}, {"format": 1}]
)
def test_an_edited_manifest_is_refused(folder, edit):
    path = folder / "snapshot-000001/manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    result = command_line("info", folder)
    assert result.returncode == 1 and "manifest.json has changed" in result.stderr


def test_the_ledger_is_read_without_the_large_matrices(folder):
    loaded = stored.load(folder)
    for path in contents(folder / "snapshot-000001/learning"):
        path.write_bytes(b"")
    assert np.bincount(loaded.ledger().labels).tolist() == [10, 10]
    with pytest.raises(JaxcilError, match="damaged"):
        loaded.state(whole=True)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)


@st.composite
def spoiled(draw, content):
    """JSON with a stretch of its bytes replaced, or with one value at any depth replaced or removed."""
    if draw(st.integers(0, 3)) == 0:
        start, length = draw(st.integers(0, len(content))), draw(st.sampled_from([0, 1, 9, len(content)]))
        return content[:start] + draw(st.binary(max_size=4) | st.just(b"[" * 10**5)) + content[start + length :]
    whole = node = json.loads(content)
    while True:
        key = draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and draw(st.booleans())):
            break
        node = node[key]
    if draw(st.booleans()):
        node[key] = draw(VALUES)
    else:
        del node[key]
    return json.dumps(whole).encode()


@pytest.mark.parametrize("name", ["jaxcil.json", "snapshot-000001/manifest.json"])
def test_a_spoiled_record_is_refused_or_means_the_same(folder, name):
    content, before = (folder / name).read_bytes(), stored.read_manifest(folder)

    @settings(max_examples=300)
    @given(spoiled(content))
    def check(other):
        (folder / name).write_bytes(other)
        with contextlib.suppress(JaxcilError):
            assert stored.read_manifest(folder) == before

    check()
