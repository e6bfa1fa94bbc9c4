"""The baselines without gradient steps of their own, against NumPy."""

import dataclasses

import numpy as np
import pytest

from jaxcil import Classifier
from jaxcil.data import open_source
from jaxcil.encoders.checkpoint import Checkpoint
from jaxcil.encoders.text import TextEncoder
from jaxcil.methods import create
from tests.heads.test_rls import joint_ridge
from tests.methods.test_vila import encode, unit
from tests.support import image_encoder


@pytest.fixture
def learned(colours, vit):
    """A model after two tasks, and for the training and test images the frozen and the adapted features."""

    def learn(name, **settings):
        train, test = (split.examples for split in open_source(colours))
        model, plain = (
            Classifier(name, encoders=vit, **settings).learn(train[:30]).learn(train[30:]),
            image_encoder(Checkpoint(vit)),
        )
        encoders = plain, dataclasses.replace(plain, additions=model.state.additions)
        features = [[encode(encoder, examples) for examples in (train, test)] for encoder in encoders]
        return model, model.scores(test), np.repeat(np.eye(6), 10, axis=0), *features

    return learn


def test_zero_shot(colours, clip):
    model, test = (
        Classifier("zero-shot", encoders=clip, templates=["a {}.", "{}!"]).learn(colours),
        open_source(colours).test.examples,
    )
    names = [name.replace("_", " ") for name in model.classes]
    texts = unit(
        np.array([unit(encode(TextEncoder(Checkpoint(clip)), [f"a {name}.", f"{name}!"])).sum(0) for name in names])
    )
    np.testing.assert_allclose(
        model.scores(test), unit(encode(image_encoder(Checkpoint(clip)), test)) @ texts.T, atol=1e-5
    )


def test_means(learned):
    _, scores, onehot, (train, test), _ = learned("means")
    np.testing.assert_allclose(scores, unit(test) @ unit(onehot.T @ train).T, atol=1e-5)


def test_aper(learned):
    _, scores, onehot, frozen, adapted = learned("aper", epochs=2, rank=4, batch_size=8, learning_rate=1)
    assert np.abs(frozen[0] - adapted[0]).max() > 0.005
    train, test = (np.hstack(pair) for pair in zip(frozen, adapted, strict=True))
    np.testing.assert_allclose(scores, unit(test) @ unit(onehot.T @ train).T, atol=1e-5)


def test_acil(learned):
    model, scores, onehot, frozen, _ = learned("acil", width=600)
    train, test = (np.maximum(rows @ np.asarray(model.state.head.buffer), 0) for rows in frozen)
    np.testing.assert_allclose(scores, test @ joint_ridge(train, onehot, 0.1), atol=1e-4)


def test_ranpac_chooses_its_ridge_on_the_latest_task_alone(learned):
    model, scores, onehot, _, adapted = learned(
        "ranpac", epochs=2, rank=4, batch_size=8, width=600, head_dtype="float64"
    )
    buffer = np.asarray(model.state.head.buffer)
    train, test = (np.maximum(rows @ buffer, 0) for rows in adapted)
    fit, held = np.split(30 + np.random.default_rng(1993).permutation(30), [24])
    errors = {
        10.0**power: train[held] @ joint_ridge(train[fit], onehot[fit], 10.0**power) - onehot[held]
        for power in range(-8, 9)
    }
    ridge = min(errors, key=lambda ridge: (errors[ridge] ** 2).sum())
    assert model.method.summary(model.state) == {"ridge": pytest.approx(ridge)}
    assert buffer.std() == pytest.approx(1, rel=0.03)
    np.testing.assert_allclose(scores, unit(test) @ unit(joint_ridge(train, onehot, ridge).T).T, atol=1e-4)


def test_loranpac_without_truncation_is_the_least_norm_fit(learned):
    model, scores, onehot, frozen, _ = learned("loranpac", epochs=0, width=600, kept_share=1)
    train, test = (np.maximum(rows @ np.asarray(model.state.head.buffer), 0) for rows in frozen)
    np.testing.assert_allclose(scores, test @ np.linalg.pinv(train) @ onehot, atol=5e-3)
    assert learned("loranpac", epochs=0, width=600)[0].state.head.basis.shape == (600, 45)


def test_schedules():
    assert create("l2p", {}).rates == [1.875e-3] * 5
    assert create("coda-prompt", {}).rates[:3] == pytest.approx([1e-3, 1e-3, 0.997e-3], rel=5e-4)
    assert create("aper", {}).rates[10] == pytest.approx(0.005)
    assert [create("finetune", {}).recipe(task).weight_decay for task in (0, 1)] == [5e-4, 2e-4]
