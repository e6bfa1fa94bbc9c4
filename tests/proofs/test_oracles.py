"""Encoders and trained methods against NumPy: scores, losses, and gradients by finite differences.

The closed-form methods' own oracles, in tests/methods, start from the features that are checked here.
"""

import dataclasses
import functools
import shutil
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import pytest
from safetensors.numpy import load_file, save_file
from scipy.special import log_softmax, rel_entr, softmax

from jaxcil.data import from_memory
from jaxcil.encoders import additions as tunings
from jaxcil.encoders.checkpoint import Checkpoint
from jaxcil.encoders.text import TextEncoder
from jaxcil.training import step as steps
from tests.methods.test_vila import encode
from tests.proofs import reference
from tests.proofs.lessons import CLASSES, LABELS, TASKS, TEST, TRAIN, taught
from tests.proofs.reference import dense, unit
from tests.support import image_encoder, relative_error


def wide(tree):
    return jax.tree.map(lambda leaf: np.array(leaf, float), tree)


@pytest.mark.parametrize("tuning", [None, "adapter", "lora", "prompt"])
def test_the_vit_with_each_tuning(vit, tuning):
    encoder, rng = image_encoder(Checkpoint(vit), resize="squash"), np.random.default_rng(0)
    start = tuning and tunings.init(tuning, encoder.tower.shape, 4, rng)
    additions = jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype(np.float32), start)
    expected = [reference.vit(reference.read_vit(vit), image, additions)[0] for image in TEST]
    assert relative_error(encode(dataclasses.replace(encoder, additions=additions), from_memory(TEST)), expected) < 1e-5


def test_both_towers_of_clip(clip):
    images = encode(image_encoder(Checkpoint(clip), resize="squash"), from_memory(TEST))
    assert relative_error(images, [reference.clip_image(clip, image) for image in TEST]) < 1e-5
    texts = encode(TextEncoder(Checkpoint(clip)), ["a dark blue.", "red"])
    expected = [reference.clip_text(clip, words) for words in (["a", "dark", "blue", "."], ["red"])]
    assert relative_error(texts, expected) < 1e-5


class Step(NamedTuple):
    trained: Any  # Before it.
    frozen: Any
    images: np.ndarray
    labels: np.ndarray
    loss: float
    gradient: Any


@pytest.fixture
def history(monkeypatch):
    """Every step that training takes. Its gradient is read from the change in Adam's first moment."""
    taken, step = [], steps.step

    def recording(objective, optimizer, state, frozen, batch, *rest):
        trained, before = wide((state.trained, optax.tree.get(state.moments, "mu")))
        state, loss = step(objective, optimizer, state, frozen, batch, *rest)
        after, real = wide(optax.tree.get(state.moments, "mu")), np.asarray(batch.shares) > 0
        gradient = jax.tree.map(lambda new, old: (new - 0.9 * old) / 0.1, after, before)
        images, labels = np.asarray(batch.inputs)[real], np.asarray(batch.labels)[real]
        taken.append(Step(trained, wide(frozen), images, labels, float(loss), gradient))
        return state, loss

    monkeypatch.setattr(steps, "step", recording)
    return taken


def check(step, loss):
    """Compare the loss, and its slope along a random direction within each part of the trained tree."""
    assert step.loss == pytest.approx(loss(step.trained), rel=1e-4, abs=1e-5)
    paths, structure = jax.tree.flatten_with_path(step.trained)
    rng, gradients = np.random.default_rng(0), jax.tree.leaves(step.gradient)
    for part in dict.fromkeys(path[:2] for path, _ in paths):
        direction = [(path[:2] == part) * rng.normal(size=leaf.shape) for path, leaf in paths]
        ahead, behind = (
            loss(structure.unflatten([leaf + by * move for (_, leaf), move in zip(paths, direction, strict=True)]))
            for by in (1e-6, -1e-6)
        )
        slope = sum(np.vdot(gradient, move) for gradient, move in zip(gradients, direction, strict=True))
        assert slope == pytest.approx((ahead - behind) / 2e-6, rel=2e-3, abs=2e-5), part


def cross_entropy(logits, label):
    return -log_softmax(logits)[label]


@pytest.mark.parametrize("name", ["vila", "loranpac"])  # `aper` and `ranpac` have LoRanPAC's head without its buffer.
def test_first_task_tuning(tiny_settings, history, name):
    """With LoRA, since the adapters' dropout is JAX's own draw."""
    model = taught(name, tiny_settings[name] | {"tuning": "lora", "optimizer": "adamw"})
    weights, step = reference.read_vit(model.method.encoders[0]), history[-1]

    def loss(trained):
        rows = np.array([reference.vit(weights, image, trained["additions"])[0] for image in step.images])
        head = trained["head"]
        if name == "vila":
            logits = dense(head, rows)
        else:
            logits = head["scale"] * unit(np.maximum(rows @ wide(model.state.head.buffer), 0)) @ unit(head["weight"]).T
        return np.mean(list(map(cross_entropy, logits, step.labels, strict=True)))

    assert len(history) == 4
    check(step, loss)


def prefixed(weights, image, prompts):
    pairs = {f"block_{at}": {"prefix": {"key": key, "value": value}} for at, (key, value) in enumerate(prompts)}
    return reference.vit(weights, image, pairs)[0]


# Each of these gives an image's feature and its extra loss. `first` is what the first task left, if that is in use.
def finetune(weights, image, own, first, training):
    return reference.vit(own["weights"], image)[0], 0


def l2p(weights, image, own, first, training):
    similarities = unit(own["keys"]) @ unit(reference.vit(weights, image)[0])
    chosen = np.argsort(-similarities)[:5]
    outputs = reference.vit(weights, image, {"tokens": np.vstack(own["pool"][chosen])})
    return outputs[1:26].mean(axis=0), -0.1 * similarities[chosen].sum()


def dualprompt(weights, image, own, first, training):
    query = unit(reference.vit(weights, image)[0])
    task = own if training else max(first, own, key=lambda task: unit(task["key"]) @ query)
    return prefixed(weights, image, [*own["general"], *task["expert"]]), -0.1 * unit(task["key"]) @ query


def coda_prompt(weights, image, own, first, training):
    query = reference.vit(weights, image)[0]
    prompts = sum(
        ((unit(query * task["attention"]) * unit(task["keys"])).sum(axis=-1, keepdims=True) * task["prompts"]).sum(1)
        for task in (first, own)
    )
    return prefixed(weights, image, prompts.reshape(len(prompts), 2, 4, -1)), 0


@pytest.mark.parametrize("forward", [finetune, l2p, dualprompt, coda_prompt])
def test_a_method_that_trains_in_every_task(tiny_settings, history, forward):
    name = forward.__name__.replace("_", "-")
    model = taught(name, tiny_settings[name] | {"optimizer": "adamw"})
    weights, step, own = reference.read_vit(model.method.encoders[0]), history[-1], wide(model.state.additions)
    first = {key: table[0] for key, table in own.get("earlier", {}).items()}

    def loss(trained):
        outputs = [forward(weights, image, trained["additions"], first, training=True) for image in step.images]
        logits = dense(trained["head"], np.array([feature for feature, _ in outputs]))[:, 3:6]  # The task's classes.
        entropies = list(map(cross_entropy, logits, step.labels - 3, strict=True))
        return np.mean(entropies) + np.mean([extra for _, extra in outputs])

    check(step, loss)
    features = np.array([forward(weights, image, own, first, training=False)[0] for image in TEST])
    assert relative_error(model.scores(TEST), dense(model.state.head, features)) < 1e-4


def pkt(weights, image, own, plain_passes):
    """Give the class, vision and language tokens. No gradient flows through a block's plain pass, so it is kept."""

    def context(index, block, x):
        if index not in plain_passes:
            plain_passes[index] = reference.block(block, x, {})[1:]
        (heads, branch), specific, (key, value) = plain_passes[index], own["specific"], own["b_prompt"][index]
        per_head = [specific["weight"][at] @ heads[:, at] + bias for at, bias in enumerate(specific["bias"])]
        generic = own["generic"]["weight"] @ branch + own["generic"]["bias"]
        return {"context": {"key": key * np.hstack(per_head), "value": value * generic}}

    return reference.vit(weights, image, own | {f"block_{at}": functools.partial(context, at) for at in (0, 1)})[:3]


def divergence(first, second):
    return rel_entr(softmax(first), softmax(second)).sum()


@pytest.mark.parametrize("preset", [None, "paper"])
def test_privilege(tiny_settings, history, preset, tmp_path):
    # Features of the usual length saturate the softmax, which leaves divergences below float32's rounding.
    folder = shutil.copytree(tiny_settings["privilege"]["encoders"], tmp_path / "vit")
    tensors = load_file(folder / "model.safetensors")
    save_file(tensors | {"norm.weight": tensors["norm.weight"] / 3}, folder / "model.safetensors")
    settings = tiny_settings["privilege"] | {"preset": preset, "encoders": str(folder)}
    model, weights = taught("privilege", settings), reference.read_vit(settings["encoders"])
    texts = [reference.bert(settings["text_encoder"], ["a", *name.split("_"), "."]) for name in CLASSES]
    own = wide(model.state.additions)
    plain = np.array([reference.vit(weights | own["weights"], image)[0] for image in TRAIN])
    means = np.array([plain[label == LABELS].mean(axis=0) for label in range(6)])
    assert relative_error(history[4].trained["classifier"][:6], means) < 1e-5  # As the second task begins.
    assert relative_error(history[4].frozen.prototypes[3:6], means[3:]) < 1e-5

    def loss(step, task, passes, trained):
        classes, terms = LABELS[TASKS[task]].max() + 1, []
        prototypes, additions = step.frozen.prototypes[:classes], (own if task else {}) | trained["additions"]
        classifier = prototypes if preset and not task else trained["classifier"][:classes]
        for image, label, kept in zip(step.images, step.labels, passes, strict=True):
            tokens = pkt(weights, image, additions, kept)
            logits = tokens @ prototypes.T
            distillation = divergence(texts[label] / 2, tokens[2] / 2) + 0.1 * cross_entropy(logits[2], label)
            total = cross_entropy(classifier @ tokens[:2].mean(axis=0), label) + 0.5 * distillation
            entropy = cross_entropy(logits[0], label) + cross_entropy(logits[1], label)
            apart = divergence(*(logits[[1, 0]] if preset else logits[:2] * (np.arange(classes) != label)))
            terms.append((total, entropy, apart))
        total, entropy, apart = np.transpose(terms) if preset else np.mean(terms, axis=0)
        return np.mean(total + (0 if task else 0.5) * np.log(1 + entropy / (apart + 1e-8)))

    for task, step in enumerate([history[3], history[-1]]):
        check(step, functools.partial(loss, step, task, [{} for _ in step.images]))
    features = np.array([pkt(weights, image, own, {})[:2].mean(axis=0) for image in TEST])
    assert relative_error(model.scores(TEST), features @ model.state.classifier.T) < 1e-4
