"""No method accepts a setting that does nothing: a change to any one is refused, or changes the scores.

Compiling a network and a training step for each would be slow. So those have stand-ins here, whose output depends
on all that they are given. Views, batches, plans, heads and scoring are real, and the oracles check the rest.
"""

import functools
import typing
import zlib

import jax
import numpy as np
import pytest

from jaxcil import methods
from jaxcil.encoders import image
from jaxcil.encoders.text import TextEncoder
from jaxcil.errors import UsageError
from jaxcil.model import classifier
from jaxcil.training import step as steps
from tests import tiny
from tests.proofs.lessons import LABELS, NAMES, pictures, taught, uncached
from tests.support import acting

# A third of the images show another class of their task, so that a search wants more than the smallest ridge.
SHOWN = np.where(np.arange(len(LABELS)) % 3 == 1, LABELS // 3 * 3 + (LABELS + 1) % 3, LABELS)
TRAIN, TEST = pictures(SHOWN, 0, size=(45, 36)), pictures(range(6), 1, size=(45, 36))
_OPENED = functools.cache(classifier.Checkpoints)  # So that all models share the weights.
EXEMPT = {"attention"}  # It says how to run, and should change nothing.
OWN = {"vila": {"ridge": "hold-out"}}  # Here leave-one-out takes the smallest ridge, whatever `max_ridge` is.
SWITCHES = [
    ("zero-shot", {"image_size": 24}),
    ("acil", {"width": 0}),
    ("l2p", {"epochs": 0}),
    ("aper", {"tuning": "prompt", "augmentation": "shift", "schedule": "constant"}),
    ("vila", {"epochs": 0, "cse": False, "head": "means", "fit_view": "augmented"}),
    ("privilege", {"alpha": 0, "beta": 0, "prompt_blocks": 0, "tuned_blocks": 0}),
]


def noise(shape, *causes):
    seed = [zlib.crc32(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(causes)]
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def embedded(colours, dim, *causes):
    """Images and names of one colour lie near each other, so that names matter."""
    return np.sin(np.float32(colours) / 80 @ noise((3, dim), 0)) + 0.8 * noise((len(colours), dim), *causes)


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    def run_network(network, weights, additions, pixels):
        causes = repr(network), weights["patches"], additions, pixels
        return embedded(np.asarray(pixels).mean(axis=(1, 2)), network.tower.dim, causes)

    def encode(encoder, texts):
        colours = [next(rgb for name, rgb in tiny.COLOURS.items() if name[-3:] in text) for text in texts]
        yield embedded(colours, encoder.tower.dim, encoder.key, texts)

    def step(objective, optimizer, state, frozen, batch, rate, seed):
        seed = noise(1, repr((objective, optimizer)), state.trained, frozen, batch, rate, seed)
        trained = jax.tree.map(lambda leaf: np.asarray(leaf) + 0.01 * noise(leaf.shape, seed), state.trained)
        return state._replace(trained=trained), 0.0

    monkeypatch.setattr(classifier, "Checkpoints", _OPENED)
    monkeypatch.setattr(image, "run_network", run_network)
    monkeypatch.setattr(TextEncoder, "encode", encode)
    monkeypatch.setattr(steps, "step", step)
    monkeypatch.setattr(steps, "init", lambda optimizer, trained: steps.TrainState(trained, None))


def choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for part in typing.get_args(annotation) for choice in choices(part)]


def other_values(method, key, checkpoints):
    """Offer values of every kind. Validation sorts out those that the setting takes."""
    value = getattr(method, key)
    numbers = [value // 2, value + 1, value / 2] if type(value) in (int, float) else []
    named = [[each, *value[1:]] for each in checkpoints] if key == "encoders" else checkpoints
    listed = [*choices(type(method).model_fields[key].annotation), *(method.presets if key == "preset" else [])]
    return [*listed[::-1], *numbers, 24, 1, 0, 0.01, 1e-8, "{}!", *named]


def without_effect(name, settings, checkpoints):
    """List the settings that no value is known to make a difference to: neither other scores, nor a refusal."""

    @functools.cache
    def scores(method):
        model = taught(name, method.model_dump(), TRAIN)
        return model.scores(TEST, uncached(model))

    def acts_or_is_refused(key):
        accepted = refused = False
        for value in other_values(usual, key, checkpoints):
            try:
                method = methods.create(name, acting(name, settings | {key: value}) | {key: value})
                if getattr(method, key) == getattr(usual, key) or key in method.idle():  # It may keep its default.
                    continue
                if not np.array_equal(scores(method), scores(usual)):
                    return True
                accepted = True
            except UsageError as error:
                refused |= not str(error).startswith(f"{key} cannot be")  # That is only a value of another kind.
        return refused and not accepted

    usual = methods.create(name, settings)
    np.testing.assert_array_equal(scores(usual), scores.__wrapped__(usual))  # Or every change would seem to act.
    return [key for key in type(usual).model_fields if key not in EXEMPT and not acts_or_is_refused(key)]


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    make = tmp_path_factory.mktemp
    return [tiny.write_vit(make("vit"), seed=5, depth=3), tiny.write_clip(make("clip"), length=25)]


@pytest.mark.parametrize(("name", "switches"), [*((name, OWN.get(name, {})) for name in NAMES), *SWITCHES], ids=str)
def test_every_accepted_setting_changes_the_scores(tiny_settings, checkpoints, name, switches):
    assert without_effect(name, acting(name, tiny_settings[name] | switches), checkpoints) == []


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("means", {"ridge": 1e6}, "no setting 'ridge'"),
        ("acil", {"max_ridge": 10}, "max_ridge has no effect with a fixed ridge"),
        ("vila", {"epochs": 0, "rank": 8}, "rank has no effect with epochs=0"),
    ],
)
def test_a_refusal_names_the_setting(name, settings, message):
    with pytest.raises(UsageError, match=message):
        methods.create(name, settings)
