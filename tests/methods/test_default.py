"""What the default method adds to its head: sizes, the cascade, precision, and small files."""

import numpy as np
import pytest

from jaxcil import Classifier, devices
from jaxcil.data import open_source
from jaxcil.errors import UsageError
from jaxcil.methods import analytic, create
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
    model, whole = (Classifier(**frozen, cascade=cascade).learn(colours) for cascade in (True, False))
    context = model.context()
    scores = model.scores(blends, context)
    lead = np.diff(np.sort(scores)[:, -2:])[:, 0]
    settled = np.abs(scores - whole.scores(blends)).max(axis=1) < 1e-5
    assert 0 < settled.sum() < len(blends) and (lead[~settled] > 0.25).all()
    assert sorted(context.encoded.values()) == [settled.sum(), len(blends)]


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
