"""What earlier releases saved must keep opening, whole. `record.py` made the files."""

import contextlib
import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

from jaxcil import Classifier
from jaxcil.errors import JaxcilError
from jaxcil.experiments import loop, report
from jaxcil.experiments.config import Experiment
from tests.store.test_model import spoiled
from tests.support import relative_error

METHODS = "analytic vila privilege zero-shot means finetune aper acil ranpac loranpac l2p dualprompt coda-prompt"


def images_of(*classes):
    paths = [path for name in classes for path in sorted(Path("colours/train", name).iterdir())]
    return paths, [path.parent.name for path in paths]


@pytest.mark.parametrize("method", METHODS.split())
def test_a_model_predicts_and_learns_as_it_did(expected, method, tmp_path):
    then, folder = expected[method], shutil.copytree(f"models/{method}", tmp_path / "model")
    model = Classifier.load(folder)
    assert list(map(list, model.classes.items())) == then["classes"]
    assert relative_error(model.scores("colours/test"), then["scores"]) < 1e-4
    confidences = [prediction.confidence for prediction in model.predict("colours/test")]
    np.testing.assert_allclose(confidences, then["confidences"], atol=1e-3)

    model.learn(*images_of("dark_blue", "yellow")).save(folder)
    assert relative_error(Classifier.load(folder).scores("colours/test"), then["extended"]) < 1e-3
    assert len(list(folder.glob("snapshot-*"))) == 1


def test_a_model_still_knows_its_images(expected):
    model = Classifier.load("models/analytic")
    assert not model.learn(*images_of("red", "black")).change.happened
    model.forget(images_of("white", "green")[0])  # The first is retired.
    afresh = Classifier("analytic", **model.method.model_dump()).learn(*images_of("red"), names={"red": "a rose"})
    assert relative_error(model.scores("colours/test"), afresh.learn(*images_of("black")).scores("colours/test")) < 1e-3


def test_a_stopped_run_ends_as_it_would_have(expected, tmp_path, caplog):
    then, out = expected["run"], shutil.copytree("run", tmp_path / "run")
    with caplog.at_level(logging.INFO, "jaxcil"):
        results = loop.run(Experiment(**then["experiment"]), out)
    assert "continues after step 3" in caplog.text
    np.testing.assert_allclose(results.runs[0].matrix[-1], then["matrix"][-1])
    assert relative_error(Classifier.load(out / "seed-1993/model").scores("colours/test"), then["scores"]) < 1e-3
    assert report.read([str(out)])["run"].runs == results.runs


@pytest.fixture
def manifest(expected, tmp_path):
    """Its classes are red, black and green, with four images each."""
    return next(shutil.copytree("models/analytic", tmp_path / "model").glob("*/manifest.json"))


def test_a_model_keeps_the_defaults_of_its_day(expected):
    assert Classifier.load("models/coda-prompt").method.drop_last is False


def test_a_manifest_may_be_laid_out_anew(expected, manifest):
    manifest.write_text(json.dumps(json.loads(manifest.read_text()), indent=4), newline="\r\n")
    assert list(Classifier.load(manifest.parent.parent).classes) == ["red", "black", "green"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda record: dict(sorted((record | {"classes": dict(sorted(record["classes"].items()))}).items())), "order"),
        (lambda record: record | {"classes": {"1": 4, "2": 4, "7": 4}}, "order"),  # JavaScript sorts numbers alone.
        (lambda record: record | {"classes": record["classes"] | {"red": 5}}, "counts"),
    ],
)
def test_a_manifest_whose_classes_are_in_doubt_is_refused(manifest, edit, message):
    manifest.write_text(json.dumps(edit(json.loads(manifest.read_text()))))
    with pytest.raises(JaxcilError, match=f"damaged: .*{message}"):
        Classifier.load(manifest.parent.parent)


def test_an_old_backup_that_is_copied_over_a_newer_model_is_refused(manifest):
    Classifier.load(folder := manifest.parent.parent).learn(*images_of("yellow")).save(folder)
    shutil.copytree("models/analytic", folder, dirs_exist_ok=True)
    with pytest.raises(JaxcilError, match="mixes two models: snapshot-000001"):
        Classifier.load(folder)


def test_no_spoiled_manifest_gives_a_traceback(manifest):
    @settings(max_examples=60)
    @given(spoiled(manifest.read_bytes()))
    def check(other):
        manifest.write_bytes(other)
        with contextlib.suppress(JaxcilError):
            assert list(Classifier.load(manifest.parent.parent).classes.values()) == [4, 4, 4]

    check()


@pytest.mark.parametrize(
    ("method", "changes", "opens_as"),
    [
        ("means", {"ridge": 1e6, "rank": 3, "top_k": 2}, "means"),
        ("acil", {"max_ridge": 10.0, "learning_rate": 0.5}, "acil"),
        ("aper", {"width": 9, "prompt_tokens": 7, "smooth_positions": True}, "aper"),
        ("ranpac", {"text_weight": 3.0, "frozen_resize": "crop"}, "ranpac"),
        *((method, {"first_task_scale": 0.5}, "vila") for method in ("means", "acil", "aper", "ranpac")),
    ],
    ids=str,
)
def test_a_baseline_that_was_saved_with_vilas_settings_predicts_the_same(expected, tmp_path, method, changes, opens_as):
    """None of these settings changed the saved arrays, so the release would have written this manifest."""
    manifest = next(shutil.copytree(f"models/{method}", tmp_path / "model").glob("*/manifest.json"))
    record = json.loads(manifest.read_text())
    assert changes.keys() <= record["settings"].keys()
    manifest.write_text(json.dumps(record | {"settings": record["settings"] | changes}, indent=1) + "\n")
    then = np.array(expected[method]["scores"]) * [changes.get("first_task_scale", 1), 1, 1]
    Classifier.load(tmp_path / "model").save(tmp_path / "again")
    for model in map(Classifier.load, (tmp_path / "model", tmp_path / "again")):
        assert model.method.name == opens_as and relative_error(model.scores("colours/test"), then) < 1e-4
