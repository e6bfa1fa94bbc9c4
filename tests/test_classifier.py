import json
import shutil
from typing import ClassVar

import numpy as np
import pytest
from PIL import Image

import jaxcil
from jaxcil import Classifier, JaxcilError
from jaxcil.data import open_source
from jaxcil.encoders.checkpoint import Checkpoint
from jaxcil.encoders.towers import ImageTower
from jaxcil.errors import UnreadableError
from jaxcil.heads import rls, tiles
from jaxcil.methods import Method
from jaxcil.model.outcomes import Evaluation, Prediction
from jaxcil.store import snapshots
from tests import tiny
from tests.support import python


@pytest.fixture
def model(colours, frozen):
    return Classifier(**frozen).learn(colours)


@pytest.fixture
def photos(colours, tmp_path):
    return shutil.copytree(colours / "train", tmp_path / "photos")


def assert_alike(first, second, colours):
    assert first.classes == second.classes
    ours, theirs = (model.scores(colours / "test")[:, np.argsort(list(model.classes))] for model in (first, second))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_every_form_of_an_image_gives_the_same_prediction(model, colours):
    path = colours / "test" / "green" / "0.png"
    forms = [path, str(path), Image.open(path), np.asarray(Image.open(path))]
    predictions = model.predict(forms) + [model.predict(form)[0] for form in forms] + model.predict(path.parent)[:1]
    first = predictions[0]
    assert (first.path, first.label, first.top[0]) == (str(path), "green", ("green", first.confidence))
    for prediction in predictions:
        assert dict(prediction.top) == pytest.approx(dict(first.top), abs=1e-5)
    assert sum(candidate.confidence for candidate in model.predict(path, top=99)[0].top) == pytest.approx(1)
    assert model.predict([]) == []


def test_one_image_is_enough_and_classes_are_matched_by_name(frozen):
    rng = np.random.default_rng(0)
    red, blue = (lambda name=name: tiny.picture(tiny.COLOURS[name], rng) for name in ("red", "dark_blue"))
    model = Classifier(**frozen).learn([red()], [7])
    assert model.predict(blue())[0][1:3] == ("7", 1.0)
    model.learn([blue()], ["синий"])
    result = model.evaluate([blue(), red(), blue(), red()], ["синий", 7, 7, "cyan"])
    assert (result.images, result.per_class, result.unknown) == (3, {"7": 50, "синий": 100}, {"cyan": 1})
    assert result.confusions == [("7", "синий", 1)]
    with pytest.raises(JaxcilError, match="only of cyan"):
        model.evaluate([red()], ["cyan"])


def test_calibration_error_on_a_worked_example():
    predictions = [Prediction("", "a", confidence, []) for confidence in (1.0, 1.0, 0.5, 0.5)]
    assert Evaluation.of(["a", "b", "a", "a"], predictions, {}).calibration_error == (50 + 50) / 2


def test_a_folder_that_has_grown_and_been_tidied(photos, colours, frozen, caplog):
    model = Classifier(**frozen).learn(photos)
    assert not model.learn(photos).change.happened
    shutil.copy(colours / "test" / "red" / "0.png", photos / "red" / "new.png")
    shutil.copy(photos / "red" / "1.png", photos / "red" / "copy.png")
    shutil.copy(photos / "red" / "2.png", photos / "green" / "both.png")
    (photos / "white").rename(photos / "ivory")
    assert model.learn(photos).change[:6] == (1, 11, 49, 0, ["ivory"], ["white"])
    assert "both.png (green) and" in caplog.text
    assert (model.classes["red"], model.classes["green"]) == (11, 11)
    assert_alike(model, Classifier(**frozen).learn(photos), colours)
    assert model.forget([photos / "green" / "both.png"], ["green"]).classes["red"] == 11


def test_a_retired_class_is_gone_and_its_images_can_still_be_forgotten_or_learned(photos, colours, frozen):
    frozen = frozen | {"cascade": False}  # With fewer rivals, other images would be in doubt.
    model = Classifier(**frozen).learn(photos)
    before = model.scores(colours / "test")
    with pytest.raises(JaxcilError, match="Did you mean 'green'"):
        model.retire("gren")
    with pytest.raises(JaxcilError, match="without any class"):
        model.retire(*model.classes)
    np.testing.assert_allclose(
        model.retire("black", "red").scores(colours / "test"), before[:, [1, 2, 4, 5]], atol=1e-6
    )
    model.forget(photos / "black")
    shutil.rmtree(photos / "black")
    assert model.learn(photos).change.learned == 10
    assert_alike(model, Classifier(**frozen).learn(photos), colours)


def test_what_cannot_be_forgotten_exactly_is_refused(model, photos, colours, frozen, monkeypatch):
    everything = sorted(photos.glob("*/*"))
    with pytest.raises(JaxcilError, match=r"has not learned .*test.red.0\.png"):
        model.forget([everything[0], colours / "test" / "red" / "0.png"])
    with pytest.raises(JaxcilError, match="solver=gram"):
        Classifier(**frozen | {"solver": "recursive"}).learn(photos).forget(everything[0])
    with pytest.raises(JaxcilError, match="choose the ridge"):
        Classifier(**frozen | {"ridge": "hold-out"}).learn(photos).forget(everything[0])
    with monkeypatch.context() as patch:
        patch.setattr("jaxcil.devices.has_bfloat16", lambda: True)
        rounded = Classifier(**frozen, dtype="bfloat16").learn(photos)
        patch.setattr("jaxcil.devices.has_bfloat16", lambda: False)  # Another card rounds otherwise.
        for path in everything[::6]:
            with pytest.raises(JaxcilError, match="differ from those that were learned"):
                rounded.forget(path)
    assert_alike(model, Classifier(**frozen).learn(photos), colours)


def test_what_an_accelerator_learns_by_default_can_be_forgotten_anywhere(photos, colours, frozen, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("jaxcil.devices.has_bfloat16", lambda: True)  # As on an accelerator.
        model, experiment = Classifier(**frozen).learn(photos).forget(photos / "red"), Classifier(**frozen)
        rounded = model.scores(colours / "test")
        experiment.learn_task(open_source(photos).train.examples, experiment.context())
        assert "red" not in experiment.forget(photos / "red").classes
    assert 0 < np.abs(rounded - model.scores(colours / "test")).max() < 0.1
    model.forget(photos / "green")
    for name in ("red", "green"):
        shutil.rmtree(photos / name)
    assert_alike(model, Classifier(**frozen).learn(photos), colours)


def test_readable_names_can_come_early_or_late(colours, frozen, tmp_path):
    names = {"red": "a rose", "later": "unused so far"}
    early, late = Classifier(**frozen).learn(colours, names=names), Classifier(**frozen).learn(colours)
    plain = late.state.texts
    late.learn(colours, names=names).save(tmp_path)
    np.testing.assert_array_equal(Classifier.load(tmp_path).state.texts, early.state.texts)
    assert (plain != early.state.texts).any(axis=1).tolist() == [name == "red" for name in early.classes]
    with pytest.raises(JaxcilError, match="None of the names"):
        late.learn(colours, names={"rde": "a rose"})


def test_unreadable_images_are_all_named_and_change_nothing_unless_skipped(model, colours, tmp_path):
    good = colours / "test" / "red" / "0.png"
    for name, length in (("half.png", 500), ("most.png", 900)):
        (tmp_path / name).write_bytes(good.read_bytes()[:length])
    images, before, faults = [tmp_path / "half.png", good, tmp_path / "most.png"], model.scores(good), []
    for attempt in (lambda: model.learn(images, ["new"] * 3), lambda: model.predict(images)):
        with pytest.raises(UnreadableError, match=r"(?s)half\.png.*most\.png"):
            attempt()
    np.testing.assert_array_equal(model.scores(good), before)
    assert model.learn(images, ["new"] * 3, on_unreadable=faults.append).classes["new"] == 1
    assert len(faults) == 2


def test_memory_is_estimated_from_the_jobs_real_size(colours, frozen, monkeypatch):
    workloads = []
    monkeypatch.setattr(Classifier, "check", lambda self, workload: workloads.append(workload._asdict()))
    Classifier(**frozen).learn(colours).learn(colours / "test")
    assert workloads == [
        {"first_images": 60, "images": 60, "classes": 6, "largest_task": 60, "tasks": None},
        {"first_images": 0, "images": 24, "classes": 6, "largest_task": 24, "tasks": None},
    ]


def test_predictions_stream(model, colours):
    endless = iter(lambda: colours / "test" / "red" / "0.png", None)
    assert next(model.stream(endless)).label == "red"


def test_prediction_reads_neither_r_nor_the_text_tower(model, colours, tmp_path, monkeypatch):
    model.save(tmp_path)
    read, convert, touched = snapshots.Snapshot.read, Checkpoint.convert, []
    monkeypatch.setattr(snapshots.Snapshot, "read", lambda self, part: touched.append(part) or read(self, part))
    monkeypatch.setattr(Checkpoint, "convert", lambda self, tower: touched.append(type(tower)) or convert(self, tower))
    assert Classifier.load(tmp_path).predict(colours / "test") == model.predict(colours / "test")
    assert touched in (["scoring", ImageTower], ["scoring", ImageTower, ImageTower])  # The second is for doubts.
    assert sum(file.stat().st_size for file in tmp_path.glob("*/scoring/**/*")) < 4 * 600 * (56 + 2 * 128) + 99_000


def test_a_loaded_model_outlives_its_folder_and_never_undoes_another_save(model, colours, tmp_path):
    model.save(tmp_path / "first")
    one, other = Classifier.load(tmp_path / "first"), Classifier.load(tmp_path / "first")
    one.learn(colours / "test").save(tmp_path / "first")
    with pytest.raises(JaxcilError, match="has changed since"):
        other.save(tmp_path / "first")
    moved = Classifier.load((tmp_path / "first").rename(tmp_path / "second"))
    shutil.rmtree(tmp_path / "second")
    assert_alike(moved.forget(colours / "test"), other, colours)


def test_other_weights_are_refused_and_moved_ones_are_accepted(colours, tmp_path):
    name = tiny.write_vit(tmp_path / "weights")
    Classifier(encoders=name, width=600, ridge=0.01).learn(colours).save(tmp_path / "model")
    moved = str(shutil.copytree(name, tmp_path / "moved"))
    tiny.write_vit(tmp_path / "weights", seed=9)
    with pytest.raises(JaxcilError, match="other weights than this model learned with"):
        Classifier.load(tmp_path / "model").evaluate(colours)
    assert Classifier.load(tmp_path / "model", checkpoints={name: moved}).evaluate(colours).accuracy == 100


@pytest.mark.parametrize("sound_blocks", [0, 1])
def test_a_failed_update_leaves_the_model_as_it_was(colours, frozen, tmp_path, monkeypatch, sound_blocks):
    model = Classifier(**frozen | {"solver": "recursive"}).learn(colours)
    model.save(tmp_path)
    expected, multiply = model.evaluate(colours), tiles.multiply
    factors = iter([1] * sound_blocks + [-1e6])  # Nothing can factorise the last.
    monkeypatch.setattr(tiles, "multiply", lambda *arguments: next(factors) * multiply(*arguments))
    with pytest.raises(rls.UpdateError):
        model.learn(np.random.default_rng(0).integers(256, size=(600, 2, 2, 3), dtype=np.uint8), ["noise"] * 600)
    assert model.evaluate(colours) == expected
    model.save(tmp_path)
    assert Classifier.load(tmp_path).evaluate(colours) == expected


@pytest.mark.parametrize("part", ["scoring", "learning"])
def test_one_flipped_bit_is_noticed(model, colours, tmp_path, part):
    model.save(tmp_path)
    largest = max(tmp_path.glob(f"*/{part}/**/*"), key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    with pytest.raises(JaxcilError, match="snapshot-000001 is damaged"):
        Classifier.load(tmp_path).learn(colours / "test")


def test_incomplete_newer_and_missing_models_are_explained(model, tmp_path):
    with pytest.raises(JaxcilError, match="holds no jaxcil model"):
        Classifier.load(tmp_path)
    model.save(tmp_path)
    shutil.rmtree(tmp_path / "snapshot-000001" / "learning")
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
