import dataclasses

import chex
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from jaxcil import Classifier, devices
from jaxcil.bench.timing import peak_bytes
from jaxcil.bench.workloads import VIT_B
from jaxcil.data import open_source
from jaxcil.encoders.checkpoint import Checkpoint, shapes
from jaxcil.encoders.text import TextEncoder
from jaxcil.encoders.towers import ImageTower
from jaxcil.encoders.views import View
from jaxcil.errors import JaxcilError, UsageError
from jaxcil.heads.base import Workload
from jaxcil.methods.privilege import network as pkt
from jaxcil.methods.privilege.objective import Fixed, PktObjective
from jaxcil.training import budget
from jaxcil.training import step as steps
from tests import tiny
from tests.methods.test_vila import encode
from tests.support import acting, image_encoder

TASKS = [["white", "red", "green"], ["yellow", "dark_blue"], ["black"]]
NO_LOSSES = {"alpha": 0, "beta": 0}


def images(colours, classes):
    return [example for example in open_source(colours).train.examples if example.label in classes]


def states(colours, settings, tasks=TASKS):
    """The model, and its state after each task."""
    model = Classifier("privilege", **acting("privilege", settings))
    return model, [model.learn(images(colours, task)).state for task in tasks]


def changed(before, after):
    before, after = (flatten_dict(state.additions, sep=".") for state in (before, after))
    assert before.keys() == after.keys()
    return {name for name in before if not np.array_equal(before[name], after[name])}


def class_means(colours, settings, classes, tuned=None):
    encoder = dataclasses.replace(
        image_encoder(Checkpoint(settings["encoders"])), additions=tuned and {"weights": tuned}
    )
    return np.array([encode(encoder, images(colours, [name])).mean(axis=0) for name in classes])


def test_exactly_the_intended_parameters_change_in_each_phase(colours, small_pkt):
    _, (untrained,) = states(colours, small_pkt | {"epochs": 0}, TASKS[:1])
    # Dot products saturate the softmax on colours this easy, which would leave some rows no gradient.
    model, (base, second, third) = states(colours, small_pkt | {"logits": "cosine"})
    assert base.additions.keys() == {"weights", "tokens", "b_prompt", "specific", "generic"}
    assert base.additions["weights"].keys() == {"block_0", "block_1"}
    assert changed(untrained, base) == flatten_dict(base.additions, sep=".").keys()
    assert changed(base, second) == changed(second, third) == {"tokens"}
    assert (third.classifier[:5] != second.classifier).any(axis=1).all()
    np.testing.assert_array_equal(base.prototypes, untrained.prototypes)
    np.testing.assert_array_equal(third.prototypes[:3], base.prototypes)
    checkpoint = model.checkpoints[small_pkt["encoders"]]
    tower = checkpoint.image.tower
    chex.assert_trees_all_equal(checkpoint.weights(tower, "float32"), checkpoint.convert(tower))


def test_the_blocks_take_their_share_of_the_rate(colours, small_pkt):
    """Adam moves a value with a steady gradient by its rate in each step."""
    before, after = (states(colours, small_pkt | {"epochs": n}, TASKS[:1])[1][0].additions for n in (0, 1))
    moves = jax.tree.map(lambda old, new: np.abs(new - old).max(), before, after)
    assert moves["weights"]["block_0"]["mlp"]["up"]["weight"] == pytest.approx(0.1 * moves["tokens"], rel=0.3)


def test_class_rows_are_means_of_the_plain_feature_under_the_tuned_blocks(colours, small_pkt):
    settings = small_pkt | {"incremental_epochs": 0, "learning_rate": 0.01, "block_rate_share": 1}
    model, (base, *_) = states(colours, settings)
    model.learn_task(images(colours, ["red"]), model.context())  # A known class again: the same mean.
    expected = class_means(colours, settings, model.classes, base.additions["weights"])
    np.testing.assert_allclose(model.state.classifier, expected, atol=1e-5)
    np.testing.assert_allclose(model.state.prototypes[3:], expected[3:], atol=1e-5)
    assert np.abs(expected - class_means(colours, settings, model.classes)).max() > 0.1


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_names_stay_attached_to_their_classes(colours, small_pkt, seed):
    order = list(np.random.default_rng(seed).permutation(list(tiny.COLOURS)))
    model, _ = states(colours, small_pkt | {"epochs": 0, "incremental_epochs": 0}, [order[:3], order[3:4], order[4:]])
    sentences = [f"a photo of {name.replace('_', ' ')}" for name in model.classes]
    expected = encode(TextEncoder(Checkpoint(small_pkt["text_encoder"])), sentences)
    assert len(np.unique(expected, axis=0)) == 6
    np.testing.assert_allclose(model.state.texts, expected, atol=1e-6)
    np.testing.assert_allclose(model.state.classifier, class_means(colours, small_pkt, model.classes), atol=1e-5)


def test_the_shuffled_control_leaves_no_class_its_name(colours, small_pkt):
    true, shuffled = (
        states(colours, small_pkt | {"epochs": 0, "name_form": names}, [tiny.COLOURS])[1][0].texts
        for names in ("readable", "shuffled")
    )
    np.testing.assert_array_equal(np.unique(true, axis=0), np.unique(shuffled, axis=0))
    assert (true != shuffled).any(axis=1).all()


@pytest.mark.parametrize(
    ("switches", "parts"),
    [
        (NO_LOSSES | {"finetune": True, "vl_prompt": False, "prompt_blocks": 0}, "weights"),
        (NO_LOSSES | {"tuned_blocks": 0, "vl_prompt": False, "b_prompt": False}, "specific generic"),
        (NO_LOSSES | {"tuned_blocks": 0, "modulation": "none"}, "tokens b_prompt"),
        (NO_LOSSES | {"tuned_blocks": 0, "vl_prompt": False, "prompt_blocks": 0}, ""),
        ({"preset": "authors", "prompt_blocks": 3, "modulation": "generic"}, "weights tokens b_prompt generic"),
        ({"preset": "paper", "augmentation": "shift", "modulation": "specific"}, "weights tokens b_prompt specific"),
        ({"logits": "cosine", "prototypes": "prompted", "dtype": "bfloat16", "prompt_blocks": 0}, "weights tokens"),
    ],
    ids=str,
)
def test_variants_learn_and_survive_saving(colours, small_pkt, tmp_path, switches, parts):
    model, (base, second) = states(colours, small_pkt | switches, TASKS[:2])
    assert base.additions.keys() == set(parts.split())
    assert ("weights.positions" in changed(base, second)) == ("finetune" in switches)
    test = images(colours, TASKS[0] + TASKS[1])
    assert model.evaluate(test).accuracy >= 75
    model.save(tmp_path)
    loaded = Classifier.load(tmp_path)
    for each in (model, loaded):
        each.learn(images(colours, TASKS[2]))
    np.testing.assert_array_equal(loaded.scores(test), model.scores(test))


def test_the_clip_variant_takes_its_targets_from_its_own_text_tower(colours, small_pkt, clip):
    settings = small_pkt | {"encoders": clip, "text_encoder": None, "tuned_blocks": 1, "prompt_blocks": 1}
    model, (base, _) = states(colours, settings, TASKS[:2])
    assert model.checkpoints.identities.keys() == {clip}
    np.testing.assert_allclose(base.texts[:1], encode(TextEncoder(Checkpoint(clip)), ["a photo of green"]), atol=1e-6)


def test_a_text_encoder_of_another_width_gives_evenly_spaced_coordinates(colours, small_pkt, tmp_path):
    wide = tiny.write_bert(tmp_path, width=64)
    _, (base,) = states(colours, small_pkt | {"text_encoder": wide}, TASKS[:1])
    expected = encode(TextEncoder(Checkpoint(wide)), ["a photo of green"])[0, ::2]
    np.testing.assert_allclose(base.texts[0], expected, atol=1e-6)


def test_the_total_class_count_changes_nothing_and_later_tasks_compile_nothing(colours, small_pkt):
    informed, (model, _) = Classifier("privilege", **small_pkt), states(colours, small_pkt, TASKS[:2])
    for task in TASKS:
        informed.learn_task(
            images(colours, task), dataclasses.replace(informed.context(), workload=Workload(0, 0, 300, 0))
        )
    with jax.no_tracing():
        model.learn(images(colours, TASKS[2]))
    test = images(colours, tiny.COLOURS)
    np.testing.assert_allclose(informed.scores(test), model.scores(test), atol=1e-3)


def test_images_cannot_be_forgotten_or_relabelled_but_classes_can_be_retired(colours, small_pkt):
    model, _ = states(colours, small_pkt, TASKS[:2])
    red = images(colours, ["red"])
    before = model.scores(red)
    with pytest.raises(JaxcilError, match=r"Cannot forget .* no exact way"):
        model.forget(red)
    with pytest.raises(JaxcilError, match="Cannot relabel"):
        model.learn(red[:1], ["green"])
    np.testing.assert_allclose(model.retire("green").scores(red), before[:, 1:], rtol=1e-5)


@pytest.mark.parametrize("scale", [0, 1e4], ids=["no divergence", "underflow"])
def test_the_losses_stay_finite(small_pkt, scale):
    encoder, rng = image_encoder(Checkpoint(small_pkt["encoders"])), np.random.default_rng(0)
    additions = pkt.init_prompts(encoder.tower, rng, blocks=2, vl_prompt=True, b_prompt=True, modulation="both")
    table = (scale * rng.normal(size=(8, 32))).astype(np.float32)
    objective = PktObjective(pkt.PktNetwork(encoder.tower, encoder.network.view, 2), 0.5, 0.5, 0.1)
    batch = steps.pack(rng.integers(256, size=(4, 32, 32, 3), dtype=np.uint8), np.arange(4), 4, 4)
    trained, frozen = (
        {"additions": additions, "classifier": table},
        Fixed(encoder.weights, {}, table, table, np.arange(8) < 5),
    )
    outcome = jax.jit(steps.loss_and_gradient, static_argnums=0)(objective, trained, frozen, batch, jax.random.key(0))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(outcome))


def test_the_papers_model_and_batch_fit_an_accelerator_of_16_gb(monkeypatch):
    tower = ImageTower(VIT_B, patch_size=16, image_size=224)
    additions = pkt.init_prompts(
        tower, np.random.default_rng(0), blocks=2, vl_prompt=True, b_prompt=True, modulation="both"
    )
    additions["weights"] = {name: shapes(tower)[name] for name in ("block_0", "block_1")}
    table = np.zeros((100, 768), np.float32)
    trained = {"additions": additions, "classifier": table}
    assert sum(leaf.size for leaf in jax.tree.leaves(trained)) == 14_259_752

    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(devices, "device_memory", lambda: 12e9)  # JAX takes three quarters of the card.
    batch = steps.pack(np.zeros((128, 224, 224, 3), np.uint8), np.zeros(128), 128, budget.microbatch(tower, 128))
    objective = PktObjective(pkt.PktNetwork(tower, View(224, None, (0.5,) * 3, (0.5,) * 3), 2), 0.5, 0.5, 0.1)
    optimizer, frozen = steps.Optimizer("adamw"), Fixed(shapes(tower), {}, table, table, np.ones(100, bool))
    state = jax.eval_shape(lambda trained: steps.init(optimizer, trained), trained)
    compiled = steps.step.lower(objective, optimizer, state, frozen, batch, 2e-4, np.zeros(2, np.uint32)).compile()
    assert peak_bytes(compiled) < 12e9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"vl_prompt": False}, "set alpha=0 and beta=0"),
        ({"tuned_blocks": 4}, "3 blocks"),
        ({"encoders": ["a/b", "c/d"]}, "at most 1"),
    ],
)
def test_contradictory_settings_are_refused(colours, small_pkt, settings, message):
    with pytest.raises(UsageError, match=message):
        states(colours, small_pkt | settings)
