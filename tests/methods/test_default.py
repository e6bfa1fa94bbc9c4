"""What the default method adds to its head: sizes, the cascade, precision, and small files."""

import numpy as np
import pytest

from jaxcil import Classifier, devices
from jaxcil.data import from_memory, open_source
from jaxcil.errors import UsageError
from jaxcil.methods import analytic, create
from jaxcil.methods.predictor import Predictor, cascade
from jaxcil.model import saving
from tests import tiny
from tests.support import relative_error


@pytest.fixture(scope="module")
def blends():
    """Colours between the classes', so that some are plain and some are in doubt."""
    rng = np.random.default_rng(0)
    return [tiny.picture(rng.uniform(0, 255, 3), rng) for _ in range(40)]


def test_each_encoder_has_its_own_size(colours, frozen):
    model = Classifier(**frozen, image_size=[16, None]).learn(colours)
    assert [pixels.shape[1] for pixels in model.predictor().pixels(colours / "test/red/0.png")] == [16, 32]
    with pytest.raises(UsageError, match="3 sizes for 2 encoders"):
        Classifier(**frozen, image_size=[16, 16, 16])
    assert (create("analytic", {}).image_size, create("analytic", frozen).image_size) == ((160, None), None)


def test_only_images_in_doubt_meet_the_second_encoder(colours, frozen, blends):
    model, whole = (Classifier(**frozen, cascade=on).learn(colours) for on in (True, False))
    context = model.context()
    scores = model.scores(blends, context)
    early = model.predictor().early
    alone = early.score_features([context.features(early.encoders[0], from_memory(blends))])
    sure = ~np.isnan(alone[:, 0])
    assert 0 < sure.sum() < len(blends) and (np.diff(np.sort(scores[sure])[:, -2:]) >= 0.3).all()
    np.testing.assert_array_equal(scores[sure], alone[sure])
    assert sorted(context.encoded.values()) == [(~sure).sum(), len(blends)]
    assert (np.abs(scores - whole.scores(blends)).max(axis=1)[~sure] < 1e-5).any()


def test_the_cascade_never_jumps():
    stages = (Predictor([], None, lambda _, features, at=at: features[at], 2) for at in (0, -1))
    leads = np.linspace(0.1, 0.4, 301)[:, None] * [1, 0]
    scores = np.asarray(cascade(*stages, 0, (0.2, 0.3)).scores((None, None), [leads, np.ones_like(leads)]))
    np.testing.assert_allclose(scores[[0, 100, 200, 300]], [[1, 1], [1, 1], [0.3, 0], [0.4, 0]], atol=1e-5)
    assert np.abs(np.diff(scores, axis=0)).max() < 0.011


def test_an_answer_does_not_depend_on_the_other_images(colours, frozen, blends):
    model = Classifier(**frozen).learn(colours)
    together = model.predict(blends)
    for apart in ([model.predict([image])[0] for image in blends[:8]], model.predict(blends[7::-1])[::-1]):
        assert [each.label for each in apart] == [each.label for each in together[:8]]
        assert [each.confidence for each in apart] == pytest.approx(
            [each.confidence for each in together[:8]], abs=1e-4
        )


def test_a_processor_with_bfloat16_predicts_in_it_and_still_forgets(colours, frozen, blends, monkeypatch):
    def confidences(model):
        return [each.confidence for each in model.predict(blends)]

    model, former = Classifier(**frozen).learn(colours), Classifier(**frozen, weighting="equal").learn(colours)
    exact, scores, before = confidences(model), model.scores(blends), confidences(former)
    monkeypatch.setattr(devices, "cpu_has_bfloat16", lambda: True)
    monkeypatch.setattr(analytic, "_WIDE_TOWER", 0)
    assert 1e-5 < np.median(np.abs(np.subtract(confidences(model), exact))) < 0.03
    assert confidences(former) == before
    extra = open_source(colours).test.examples
    assert relative_error(model.learn(extra).forget(extra).scores(blends), scores) < 1e-3


def test_a_small_model_has_small_files(colours, vit, clip, tmp_path):
    Classifier(encoders=[vit, clip]).learn(colours).save(tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 7e6


def test_a_model_of_format_1_keeps_its_encoders_and_rules():
    method = saving.stored_method("analytic", {"width": 64, "image_size": None})
    assert not (method.weighs or method.guard_names or method.image_size) and "siglip-base" in method.encoders[1]
