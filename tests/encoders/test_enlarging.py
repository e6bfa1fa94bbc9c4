"""Pillow is the oracle for what the device makes of small pictures."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from PIL import Image

from jaxcil import Classifier
from jaxcil.data import from_memory
from jaxcil.encoders import enlarging, feeding
from jaxcil.encoders.views import Augmentation, View


def noise(rng, width, height):
    return Image.fromarray(rng.choice(np.uint8([0, 255, *rng.integers(256, size=4)]), (height, width, 3)))


@hypothesis.given(st.integers(0, 2**32), st.sampled_from([64, 224]), st.sampled_from(["bilinear", "bicubic"]))
def test_every_view_is_pillows_to_the_byte(seed, size, interpolation):
    rng, cuts = np.random.default_rng(seed), []
    for resize in ("squash", "crop"):
        view = View(size, None, (), ()).resizing(resize).interpolating(interpolation)
        picture = noise(rng, *rng.integers(1, 65, size=2))
        cuts += [view.random_cut(Augmentation(kind, 0.05), picture, rng) for kind in ("crop", "shift")]
        cuts.append(view.fixed_cut(picture))
    assert all(map(enlarging.fits, cuts))
    np.testing.assert_array_equal(enlarging.enlarged(enlarging.stack(cuts)), [cut.pixels() for cut in cuts])


def test_a_large_picture_hands_the_rest_to_pillow(monkeypatch):
    monkeypatch.setattr(feeding, "enlarges", lambda: True)
    rng, view = np.random.default_rng(0), View(64, None, (), ())
    pictures = [noise(rng, 100 if at == 20 else 32, 32) for at in range(48)]
    jobs = [feeding.Job(example, view.fixed_cut) for example in from_memory(pictures)]
    batches = list(feeding.batches(jobs[at : at + 16] for at in (0, 16, 32)))
    assert [type(batch) for batch in batches] == [enlarging.Small, np.ndarray, np.ndarray]
    expected = [picture.resize((64, 64), Image.Resampling.BICUBIC) for picture in pictures]
    np.testing.assert_array_equal(np.concatenate([enlarging.enlarged(batch) for batch in batches]), expected)


def test_a_model_is_the_same_wherever_its_pictures_were_enlarged(small, monkeypatch, tmp_path):
    rng, scores = np.random.default_rng(0), []
    pictures = [noise(rng, 12, 16) for _ in range(20)]
    for on_device in (False, True):
        monkeypatch.setattr(feeding, "enlarges", lambda on_device=on_device: on_device)
        monkeypatch.setenv("JAXCIL_CACHE", str(tmp_path / str(on_device)))
        model = Classifier("vila", **small | {"batch_size": 16, "ridge": 1}).learn(pictures, ["a", "b"] * 10)
        scores.append(model.scores(pictures))
    assert from_memory(pictures)[0].digest in feeding._decoded
    assert scores[1] == pytest.approx(scores[0], abs=1e-5)
