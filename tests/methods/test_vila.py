import dataclasses

import chex
import jax
import numpy as np
import pytest

from jaxcil import Classifier
from jaxcil.data import open_source
from jaxcil.encoders.checkpoint import Checkpoint
from jaxcil.encoders.text import TextEncoder
from jaxcil.errors import JaxcilError, UsageError
from jaxcil.heads.buffered import RidgeHead
from jaxcil.methods import create
from tests.heads.test_rls import joint_ridge
from tests.support import acting, image_encoder, on_devices

TASKS = [["green", "red", "white"], ["black"], ["dark_blue", "yellow"]]
NAMES = [name for task in TASKS for name in task]


def learned(colours, settings):
    dataset, model = open_source(colours), Classifier("vila", **acting("vila", settings))
    for task in TASKS:
        model.learn([example for example in dataset.train.examples if example.label in task])
    return model, dataset


def encode(encoder, items):
    return np.concatenate(list(encoder.encode(items))).astype(float)


def unit(vectors):
    return vectors / np.sqrt((vectors**2).sum(axis=-1, keepdims=True))


@pytest.mark.parametrize(
    "switches",
    [
        {},
        {"epochs": 0, "cse": False},
        {"epochs": 0, "ugc": False},
        {"epochs": 0, "dual_branch": False},
        {"epochs": 0, "width": 0, "head_dtype": "float64"},
        {"epochs": 0, "head": "means"},
        {"epochs": 0, "first_task_scale": 0.9, "text_weight": 1.0, "text_average": "raw"},
    ],
    ids=str,
)
def test_scores_follow_the_specification(colours, small, vit, clip, switches):
    """Sections 4 to 6 as one joint solve in NumPy, given the model's buffer and adapters."""
    model, dataset = learned(colours, small | {"ridge": 0.5, "top_k": 2, "templates": ["a {}.", "{} art!"]} | switches)
    adapted = dataclasses.replace(image_encoder(Checkpoint(vit)), additions=model.state.additions)
    universal = image_encoder(Checkpoint(clip), resize="squash")

    def joined(examples):
        parts = [encode(adapted, examples), encode(universal, examples)][
            : 2 if switches.get("dual_branch", True) else 1
        ]
        z = np.hstack([unit(part) if switches.get("ugc", True) else part for part in parts])
        return (
            z if "width" in switches or "head" in switches else np.maximum(z @ np.asarray(model.state.head.buffer), 0)
        )

    train, test = dataset.train.examples, dataset.test.examples
    onehot = np.array([[example.label == name for name in NAMES] for example in train], float)
    if "head" in switches:
        expected = unit(joined(test)) @ unit(onehot.T @ joined(train)).T
    else:
        expected = joined(test) @ joint_ridge(joined(train), onehot, 0.5)
    expected[:, :3] *= switches.get("first_task_scale", 1)
    if switches.get("cse", True):
        spelled = [name.replace("_", " ") for name in NAMES]
        texts = np.array([encode(TextEncoder(Checkpoint(clip)), [f"a {name}.", f"{name} art!"]) for name in spelled])
        directions = unit((texts if "text_average" in switches else unit(texts)).mean(axis=1))
        candidates = expected >= np.sort(expected, axis=1)[:, [-2]]
        expected += switches.get("text_weight", 0.25) * candidates * (unit(encode(universal, test)) @ directions.T)
    assert list(model.classes) == NAMES
    np.testing.assert_allclose(model.scores(test), expected, atol=2e-4)


@pytest.mark.parametrize(
    "variant",
    [
        {"preset": "authors"},
        {"preset": "paper"},
        {"tuning": "lora", "dtype": "bfloat16"},
        {"tuning": "prompt", "image_size": 48},
        {"head": "means", "epochs": 0},
        {"head_dtype": "float64", "width": 0, "ridge": 1e-6, "epochs": 0},
    ],
    ids=str,
)
def test_variants_learn_and_survive_saving(colours, small, tmp_path, variant):
    model, dataset = learned(colours, small | variant)
    assert model.evaluate(colours).accuracy >= 95
    model.save(tmp_path)
    loaded = Classifier.load(tmp_path)
    for each in (model, loaded):
        each.learn(dataset.test.examples[:5])
    np.testing.assert_array_equal(loaded.scores(dataset.test.examples), model.scores(dataset.test.examples))


def test_the_clip_tower_can_be_tuned_while_cse_reads_its_frozen_copy(colours, small, clip):
    model, dataset = learned(colours, small | {"encoders": clip, "top_k": 6, "text_weight": 1.0})
    scores, (plain, _) = model.scores(dataset.test.examples), learned(colours, small | {"encoders": clip, "cse": False})
    cosines = unit(encode(image_encoder(Checkpoint(clip)), dataset.test.examples)) @ model.state.texts.T
    np.testing.assert_allclose(scores - plain.scores(dataset.test.examples), cosines, atol=1e-5)
    assert np.abs(model.state.additions["block_0"]["adapter"]["up"]["weight"]).max() > 0


def test_only_the_first_task_trains_and_later_ones_compile_nothing(colours, small, tmp_path, monkeypatch):
    dataset, model = open_source(colours), Classifier("vila", **small | {"width": 555})
    monkeypatch.setattr(RidgeHead, "scores", chex.assert_max_traces(RidgeHead.scores, 1))
    model.learn(dataset.train.examples[:20]).save(tmp_path)
    model.scores(dataset.test.examples[:8])
    adapters = jax.tree.map(np.array, model.state.additions)
    for start, stop in ((20, 23), (23, 60)):
        with jax.no_tracing(start > 20):  # The second task is the first to copy the head.
            model.learn(dataset.train.examples[start:stop]).save(tmp_path)
            model.scores(dataset.test.examples[:stop])
    chex.assert_trees_all_equal(model.state.additions, adapters)


def finish_from_a_saved_model(colours, saved):
    Classifier.load(saved).learn(f"{colours}/test").save(saved)


def test_a_model_moves_between_one_and_four_devices(colours, small, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCIL_CACHE_GB", "0")
    model, dataset = learned(colours, small | {"epochs": 0})
    model.save(tmp_path)
    on_devices(4, finish_from_a_saved_model, str(colours), str(tmp_path))
    expected = model.learn(colours / "test").scores(dataset.train.examples)
    np.testing.assert_allclose(Classifier.load(tmp_path).scores(dataset.train.examples), expected, atol=1e-4)


def test_cse_is_dropped_without_a_text_tower_unless_demanded(colours, small, vit):
    settings = small | {"encoders": [vit, vit], "epochs": 0}
    assert learned(colours, settings)[0].state.texts is None
    with pytest.raises(UsageError, match="needs a CLIP or SigLIP"):
        learned(colours, settings | {"cse": True})


def test_the_multiplier_is_a_setting(colours, small):
    examples = open_source(colours).train.examples[:11]  # Ten of one class, and one of the next.
    plain, balanced = (
        Classifier("vila", **acting("vila", small | {"epochs": 0, "cse": False, "balance": power}))
        .learn(examples)
        .scores(examples)
        for power in (0, 0.5)
    )
    np.testing.assert_allclose(balanced, plain * [1, 10**0.5], rtol=1e-5)


@pytest.mark.parametrize("variant", [{"preset": "authors", "solver": "gram"}, {"head": "means"}], ids=str)
def test_later_tasks_can_be_forgotten_but_not_the_first(colours, small, variant):
    model, dataset = learned(colours, small | variant)
    before = model.scores(dataset.test.examples)
    model.learn(dataset.test.examples, ["extra", "red"] * 12).forget(dataset.test.examples)
    with pytest.raises(JaxcilError, match="tuned the encoder"):
        model.forget(colours / "train" / "red")
    np.testing.assert_allclose(model.scores(dataset.test.examples), before, atol=1e-3)
    assert model.retire("red").state.first_classes == 2


def test_explicit_settings_beat_the_preset():
    method = create("vila", {"preset": "authors", "ridge": "1e-2"})
    assert (method.ridge, method.first_task_scale) == (0.01, 0.9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "no setting 'epoch'. Did you mean 'epochs'"),
        ({"epochs": -1}, "epochs cannot be -1"),
        ({"ridge": "loo"}, "number.*or.*'leave-one-out' or 'hold-out'"),
        ({"ridge": float("nan")}, "ridge cannot be nan"),
        ({"preset": "author"}, "Did you mean 'authors'"),
        ({"templates": ["a photo"]}, "needs {}"),
        ({"encoders": []}, "at least 1"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(UsageError, match=message):
        create("vila", settings)


def test_an_encoder_that_no_setting_uses_is_never_opened(colours, vit, tmp_path):
    settings = {"encoders": [vit, str(tmp_path)], "epochs": 0, "width": 64, "dual_branch": False, "cse": False}
    model = Classifier("vila", **settings).learn(colours)
    assert list(model.checkpoints.identities) == [str(vit)]
    assert model.evaluate(colours).accuracy == 100
