"""What earlier releases saved must keep opening, whole. `record.py` made the files."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

from jaxcil import Classifier
from jaxcil.experiments import loop, report
from jaxcil.experiments.config import Experiment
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
