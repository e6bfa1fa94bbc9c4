import dataclasses
import io

import numpy as np
import pytest
from scipy.special import softmax

from jaxcil import Classifier
from jaxcil.data import open_source
from jaxcil.errors import UsageError
from jaxcil.experiments.diagnostics import charts, geometry, probes
from jaxcil.model.outcomes import Evaluation, Prediction
from tests.experiments.layouts import untuned

AXES = np.eye(4)


def test_residuals():
    first = np.array([3 * AXES[0], 2 * AXES[1], AXES[2]])
    assert geometry.projection_residual(first, [3 * AXES[0] + 4 * AXES[2]], rank=2) == pytest.approx(16 / 25)
    # One direction fits the two images of class a, and leaves each of the others an error of 1.
    features, labels = np.array([2 * AXES[0], 2 * AXES[0], AXES[1], AXES[2]]), ["a", "a", "b", "c"]
    assert [geometry.label_residual(features, labels, rank) for rank in (1, 3)] == pytest.approx([0.5, 0])
    with pytest.raises(UsageError, match="from 1 to 3"):
        geometry.projection_residual(first, first, 4)


def test_grassmann_distance():
    tilted = [AXES[0], np.cos(0.3) * AXES[1] + np.sin(0.3) * AXES[2]]
    assert geometry.grassmann_distance(AXES[:2], tilted, 2) == pytest.approx(np.sin(0.3))
    assert geometry.grassmann_distance(AXES[:2], AXES[2:], 2) == pytest.approx(2**0.5)


def test_similarity_overlap():
    assert geometry.similarity_overlap(AXES[[0, 0, 1, 1]], list("aabb")) == 0
    # Half the pairs within a class are orthogonal, as are all pairs across.
    assert geometry.similarity_overlap(AXES[[0, 0, 1, 2]], list("aabb")) == 0.5


def test_tsne_keeps_clusters_apart():
    points = geometry.tsne(np.repeat(AXES[:2], 10, axis=0) + 0.01 * np.random.default_rng(0).normal(size=(20, 4)))
    nearest = np.linalg.norm(points[:, None] - points, axis=-1).argsort(axis=1)[:, 1]
    assert (nearest // 10 == np.arange(20) // 10).all()


def test_rollout():
    # In the last block token 0 reads token 1, which read token 2 in the first. The extra key is a prefix.
    first, last = np.eye(3)[None, [0, 2, 2]], np.array([[[0, 0, 1, 0]]])
    np.testing.assert_allclose(geometry.rollout([first, last], discard=0), [0.5, 0.25, 0.25])


def test_per_class_gain():
    def evaluation(guesses):
        return Evaluation.of("aabb", [Prediction("", guess, 1, []) for guess in guesses], {})

    assert list(probes.per_class_gain(evaluation("abbb"), evaluation("aaaa")).items()) == [("b", 100), ("a", -50)]


def test_cse_corrections_are_the_predictions_that_change(colours, small):
    model = Classifier("vila", **untuned(small) | {"text_weight": 30}).learn(colours)  # Loud, random names.
    changes = probes.cse_corrections(model, colours)
    wrong = [each.path for each in model.predict(colours / "test") if f"/{each.label}/" not in each.path]
    assert wrong and sorted(change.path for change in changes["broken"]) == wrong and not changes["fixed"]
    rows, labels = probes.features(model, colours)
    np.testing.assert_allclose((rows**2).sum(axis=1), [2] * len(labels), rtol=1e-5)


def test_gradient_norms_and_fisher_information_match_finite_differences(colours, small_pkt):
    """With one image and no other loss, both come from the gradient of log p(label | image)."""
    settings = small_pkt | {"alpha": 0, "beta": 0, "logits": "cosine", "incremental_epochs": 2, "learning_rate": 1e-12}
    del settings["text_encoder"]
    model, image = Classifier("privilege", **settings).learn(colours), colours / "test/red/0.png"
    tokens, column = model.state.additions["tokens"].copy(), list(model.classes).index("green")
    context, slopes = dataclasses.replace(model.context(), classes=list(model.classes)), []
    examples = open_source(colours).test.examples[12:13]
    for step in 0.02 * np.eye(tokens.size, dtype=np.float32).reshape(-1, *tokens.shape):
        moved = (
            model.state._replace(additions=model.state.additions | {"tokens": tokens + each}) for each in (step, -step)
        )
        up, down = (np.log(softmax(model.method.scores(state, examples, context)[0])[column]) for state in moved)
        slopes.append((up - down) / 0.04)
    assert examples[0].name == str(image)
    assert probes.fisher_information(model, [image], ["green"])["tokens"] == pytest.approx(
        np.mean(np.square(slopes)), rel=0.02
    )

    outputs, (pixels, weights) = probes.token_features(model, image), probes.attention_map(model, image)
    np.testing.assert_allclose(outputs[:, :2].mean(axis=1), probes.features(model, [image], ["red"])[0], atol=1e-5)
    assert (pixels.shape, weights.shape) == ((32, 32, 3), (4, 4)) and 0 < weights.sum() < 1

    # At so low a rate, the model afterwards is the one that was watched.
    norms = probes.prompt_gradient_norms(model, [image], ["green"], part="tokens")
    assert norms == pytest.approx(
        [(64 * probes.fisher_information(model, [image], ["green"])["tokens"]) ** 0.5] * 2, rel=1e-3
    )


def test_charts_show_odd_names_as_they_are():
    names = ["_a", "$x_{$", "=<&%"]
    figures = [
        charts.curves(dict.fromkeys(names, (1, 2)), "Task", "Residual"),
        charts.embedding(np.eye(3, 2), np.array(names)),
        charts.bars(dict(zip(names, [1, -1, 2], strict=True)), "Gain"),
    ]
    for figure in figures:
        figure.savefig(io.BytesIO())
        texts = figure.legends[0].get_texts() if figure.legends else figure.axes[0].get_yticklabels()
        assert {text.get_text() for text in texts} == set(names)
