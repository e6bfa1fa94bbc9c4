import json
import shutil
from typing import ClassVar

import numpy as np
import pytest
from PIL import Image

import jaxcil
from jaxcil import Classifier, JaxcilError
from jaxcil.heads import rls
from jaxcil.methods import Method
from tests import tiny
from tests.support import python


@pytest.fixture
def model(colours, small):
    return Classifier("vila", **small | {"epochs": 0}).learn(colours)


def test_paths_pictures_and_arrays_give_the_same_prediction(model, colours):
    path = colours / "test" / "green" / "0.png"
    predictions = model.predict([path, str(path), Image.open(path), np.asarray(Image.open(path))], top=2)
    assert predictions[0].label == predictions[0].top[0].label == "green"
    assert len(predictions[0].top) == 2
    assert all(prediction == predictions[0] for prediction in predictions)
    assert model.predict([]) == []


def test_one_image_is_enough_and_classes_may_return(small):
    rng = np.random.default_rng(0)
    red, blue = (lambda name=name: tiny.picture(tiny.COLOURS[name], rng) for name in ("red", "dark_blue"))
    model = Classifier("vila", **small | {"epochs": 0}).learn([red()], [7])
    model.learn([blue(), red()], ["blue", 7])
    assert model.classes == {"7": 2, "blue": 1}
    assert model.evaluate([red(), blue(), blue()], [7, "blue", 7]) == (
        pytest.approx(200 / 3),
        3,
        {"7": 50, "blue": 100},
    )
    with pytest.raises(JaxcilError, match="has not learned cyan"):
        model.evaluate([red()], ["cyan"])


def test_other_weights_are_refused_and_moved_ones_are_accepted(colours, tmp_path):
    name = tiny.write_vit(tmp_path / "weights")
    Classifier("vila", encoders=name, width=64, epochs=0).learn(colours).save(tmp_path / "model")
    moved = str(shutil.copytree(name, tmp_path / "moved"))
    tiny.write_vit(tmp_path / "weights", seed=9)
    with pytest.raises(JaxcilError, match="other weights than this model learned with"):
        Classifier.load(tmp_path / "model").evaluate(colours)
    assert Classifier.load(tmp_path / "model", checkpoints={name: moved}).evaluate(colours).accuracy == 100


def test_an_unreadable_image_leaves_the_model_as_it_was(model, colours, tmp_path):
    good = colours / "test" / "red" / "0.png"
    (tmp_path / "half.png").write_bytes(good.read_bytes()[:500])
    before = model.scores([good])
    with pytest.raises(JaxcilError, match=r"half\.png"):
        model.learn([good, tmp_path / "half.png"], ["new", "new"])
    np.testing.assert_array_equal(model.scores([good]), before)


def test_a_failed_update_leaves_the_saved_model_as_it_was(model, colours, tmp_path):
    model.save(tmp_path)
    expected = model.evaluate(colours)
    solver = model.state.head.solver
    model.state = model.state._replace(
        head=model.state.head._replace(solver=solver._replace(inv_gram=-solver.inv_gram))
    )
    with pytest.raises(rls.UpdateError):
        model.learn(colours / "test")
    with pytest.raises(JaxcilError, match="Load the saved model again"):
        model.save(tmp_path)
    assert Classifier.load(tmp_path).evaluate(colours) == expected


def test_damaged_newer_and_missing_models_are_explained(model, tmp_path):
    with pytest.raises(JaxcilError, match="holds no jaxcil model"):
        Classifier.load(tmp_path)
    model.save(tmp_path)
    shutil.rmtree(tmp_path / "snapshot-000001" / "arrays")
    with pytest.raises(JaxcilError, match="is damaged"):
        Classifier.load(tmp_path)
    (tmp_path / "snapshot-000001" / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(JaxcilError, match=r"format 99.*Upgrade"):
        Classifier.load(tmp_path)


def test_a_method_can_live_outside_the_package(colours, tmp_path):
    def colour(examples):
        return np.array([np.asarray(example.load()).mean(axis=(0, 1)) for example in examples])

    @jaxcil.register
    class NearestColour(Method):
        name: ClassVar[str] = "nearest-colour"

        def learn(self, state, examples, context):
            labels = context.labels(examples)
            return {"means": np.array([colour(examples)[labels == label].mean(axis=0) for label in np.unique(labels)])}

        def scores(self, state, examples, context):
            return -np.linalg.norm(colour(examples)[:, None] - state["means"], axis=-1)

        def restore(self, saved):
            return saved

    Classifier("nearest-colour").learn(colours).save(tmp_path)
    assert Classifier.load(tmp_path).evaluate(colours).accuracy == 100


def test_learning_needs_neither_pytorch_nor_tensorflow(colours, small):
    code = f"""
import sys
sys.modules.update(torch=None, torchvision=None, tensorflow=None)
import jaxcil
print(jaxcil.Classifier("vila", **{small!r}).learn({str(colours)!r}).evaluate({str(colours)!r}).accuracy)
"""
    result = python("-c", code)
    assert result.stdout == "100.0\n", result.stderr
