import chex
import jax
import numpy as np
import pytest

from jaxcil import Classifier
from tests.proofs.lessons import NAMES, pictures, taught
from tests.support import relative_error


@pytest.mark.parametrize("name", NAMES)
def test_the_jitted_predictor_gives_the_models_scores(tiny_settings, name, tmp_path):
    # With the oracles' optimiser, whose steps are compiled already.
    trains = "optimizer" in type(Classifier(name).method).model_fields
    model = taught(name, tiny_settings[name] | ({"optimizer": "adamw"} if trains else {})).retire("green")
    model.save(tmp_path / "model")
    predictor = Classifier.load(tmp_path / "model").predictor()
    chex.clear_trace_counter()
    apply = jax.jit(chex.assert_max_traces(predictor.apply, n=1))
    for seed in (1, 2):
        images = pictures(range(6), seed, size=(45, 36))
        with jax.enable_x64(any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(predictor.parameters))):
            scores = apply(predictor.variables, predictor.pixels(images))
        assert relative_error(scores, model.scores(images)) < 1e-4
