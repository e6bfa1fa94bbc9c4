"""The default method on real features of CIFAR-100, which are those of its earlier encoders."""

import dataclasses

import jax
import numpy as np
import pytest

from jaxcil import Classifier
from jaxcil.data import Example
from jaxcil.heads.names import TrustedNames, UnguardedNames
from jaxcil.methods import Context
from jaxcil.methods.analytic import Analytic
from jaxcil.model.learner import Learner, Removal
from jaxcil.model.outcomes import Evaluation, Prediction

ENGLISH = ["bear", "bee", "castle", "crab", "fox", "mouse", "ray", "rose", "seal", "shrew", "tank", "wardrobe"]
FOREIGN = {
    "Japanese": "熊 蜂 城 蟹 狐 ネズミ エイ バラ アザラシ トガリネズミ 戦車 たんす",
    "German": "Bär Biene Burg Krabbe Fuchs Maus Rochen Rose Robbe Spitzmaus Panzer Kleiderschrank",
}


class Stored:
    """Runs the method on stored image features in place of its image encoders. Text is really encoded."""

    def __init__(self, shared):
        with np.load(shared / "cifar100-features.npz") as data:
            self.tables = {name: np.vstack([data[f"train_{name}"], data[f"test_{name}"]]) for name in ("vit", "siglip")}
            self.labels, self.names = np.hstack([data["train_label"], data["test_label"]]), data["names"].tolist()
        self.test = np.arange(5000, 7000)
        tables, model = self.tables, Classifier(encoders=Analytic.legacy["encoders"])

        class StoredContext(Context):
            def features(self, encoder, examples):
                table = tables["siglip" if encoder.checkpoint.text else "vit"]
                return table[[int.from_bytes(example.digest) for example in examples]].astype(np.float32)

        self.method, self.context = model.method, StoredContext(**vars(model.context()))

    def examples(self, rows):
        return [Example("", self.names[self.labels[row]], int(row).to_bytes(16), None) for row in rows]

    def learn(self, counts, seed):
        """`counts` images of randomly chosen classes, from the training rows."""
        rng = np.random.default_rng(seed)
        pools = [rng.permutation(np.flatnonzero(self.labels[:5000] == label)) for label in rng.permutation(100)]
        rows = np.hstack([pool[:count] for pool, count in zip(pools, counts, strict=False)])
        return Learner(self.method).learn(self.examples(rows), self.context)

    def scores(self, learner, rows):
        return learner.method.scores(learner.state, self.examples(rows), learner.context(self.context))

    def evaluate(self, learner):
        confidences, classes = self.method.confidences(self.scores(learner, self.test)), list(learner.classes)
        predictions = [Prediction("", classes[row.argmax()], row.max(), []) for row in confidences]
        return Evaluation.of([example.label for example in self.examples(self.test)], predictions, {})

    def without_text(self, learner):
        return dataclasses.replace(learner, method=self.method.model_copy(update={"text_weight": 0}))

    def misnamed(self, learner):
        shuffled = np.random.default_rng(0).permutation(self.names).tolist()
        return [
            learner.rename({}, dict(zip(self.names, names, strict=True)), self.context)
            for names in (shuffled, map(str, range(100)))
        ]


@pytest.fixture(scope="module")
def stored(shared):
    return Stored(shared)


@pytest.mark.parametrize(("shots", "draws", "target"), [(50, 1, 88.5), (5, 5, 86), (1, 5, 82)])
def test_accuracy_calibration_and_the_cost_of_meaningless_names(stored, shots, draws, target):
    results = []
    for seed in range(draws):
        learner = stored.learn([50] * 60 + [shots] * 40, seed)
        results.append(stored.evaluate(learner))
    print(shots, [(result.accuracy, round(result.calibration_error, 1)) for result in results])
    assert np.mean([result.accuracy for result in results]) >= target
    assert max(result.calibration_error for result in results) < 5
    textless = stored.evaluate(stored.without_text(learner)).accuracy
    assert all(stored.evaluate(misnamed).accuracy > textless - 0.5 for misnamed in stored.misnamed(learner))


@pytest.mark.parametrize(("kept", "gone"), [(1, 199), (100, 4900)])
def test_forgetting_nearly_everything_restores_the_scores(stored, kept, gone):
    rows = np.argsort(stored.labels[:5000] // 4, kind="stable")  # A few classes at a time.
    learner = Learner(stored.method).learn(stored.examples(rows[:kept]), stored.context)
    before, extra = stored.scores(learner, stored.test), stored.examples(rows[kept : kept + gone])
    learner, removals = learner.learn(extra, stored.context), [Removal(*pair) for pair in enumerate(extra, start=kept)]
    learner.require_reversible(removals, stored.context, "forget")
    np.testing.assert_allclose(stored.scores(learner.forget(removals, stored.context), stored.test), before, atol=1e-3)


def test_a_thousand_images_do_not_drown_one(stored):
    """Ten classes get 1,000 simulated images each, around their real mean, with all classes' covariance."""
    rng, start = np.random.default_rng(0), len(stored.labels)
    pools = [np.flatnonzero(stored.labels[:5000] == label) for label in range(100)]
    mixtures = rng.standard_normal((10_000, 2000), np.float32) / 2000**0.5
    for name, table in stored.tables.items():
        centres = table[pools].mean(axis=1, dtype=np.float32)
        spread = mixtures @ (table[:2000] - centres[stored.labels[:2000]])
        stored.tables[name] = np.vstack([table, (np.repeat(centres[:10], 1000, axis=0) + spread).astype(np.float16)])
    stored.labels = np.hstack([stored.labels, np.repeat(np.arange(10), 1000)])
    rows = [*range(start, start + 10_000), *(pool[0] for pool in pools[10:])]
    learner = Learner(stored.method).learn(stored.examples(rows), stored.context)
    plain = dataclasses.replace(learner, method=stored.method.model_copy(update={"text_weight": 0, "balance": 0}))
    results = [stored.evaluate(each).per_class for each in (learner, plain)]
    (large, small), (_, unaided) = (
        [np.mean([result[name] for name in names]) for names in (stored.names[:10], stored.names[10:])]
        for result in results
    )
    print(large, small, unaided)
    assert min(large, small) > 70 and small > unaided + 15


def test_names_in_other_languages_help_and_spoil_no_small_model(stored):
    """Models of four classes with one image each, which are measured on the other training images."""
    rng, context = np.random.default_rng(0), stored.context
    method, gains = stored.method.model_copy(update={"width": 1024}), {name: [] for name in FOREIGN}
    for _ in range(20):
        chosen = rng.permutation(len(ENGLISH))[:4]
        classes = [ENGLISH[at] for at in chosen]
        pools = [rng.permutation(np.flatnonzero(stored.labels[:5000] == stored.names.index(name))) for name in classes]
        learner = Learner(method).learn(stored.examples([pool[0] for pool in pools]), context)
        rows = np.hstack([pool[1:] for pool in pools])
        truth = [list(learner.classes).index(example.label) for example in stored.examples(rows)]
        for language, names in FOREIGN.items():
            named = learner.rename({}, {ENGLISH[at]: names.split()[at] for at in chosen}, context)
            textless = dataclasses.replace(named, method=method.model_copy(update={"text_weight": 0}))
            right = [np.mean(stored.scores(each, rows).argmax(axis=1) == truth) for each in (named, textless)]
            gains[language].append(100 * (right[0] - right[1]))
    print({language: (np.mean(each), min(each)) for language, each in gains.items()})
    assert all(np.mean(each) > 2 and min(each) > -2 for each in gains.values())


def add_names(scores, cosines, affinity, counts, kind=TrustedNames):
    term, spare = kind(templates=(), weight=1), [(0, 0), (0, 128 - len(counts))]
    parameters = term.parameters(np.eye(len(counts)), affinity, counts, 128)
    with jax.enable_x64(True):
        padded = (np.pad(table, spare, constant_values=-np.inf) for table in (scores, cosines))
        return np.asarray(term.add(parameters, *padded))[:, : len(counts)]


def test_the_name_rule_on_a_worked_example():
    # Four of five classes pick their own name, so the trust is (4 - 2) / (5 - 2). The last prefers the first name.
    affinity, counts = np.diag([0.1, 0.15, 0.1, 0.1, 0]), np.array([16, 4, 1, 1, 1])
    affinity[4, 0] = 0.05  # The first two names now have equal biases.
    scores, cosines = np.array([[0.5, 0.4, 0, 0, 0], [0, 0, 0, 0, 0.5]]), np.array([[0.2, 0.2, -1, -1, -1]] * 2)
    bonus = (2 / 3) ** 2 * np.array([[0.5 / 4, 0.5 / 2, 0, 0, 0], [0, 0.5 / 2, 0, 0, 0]])
    np.testing.assert_allclose(add_names(scores, cosines, affinity, counts), scores + bonus, atol=1e-7)
    np.testing.assert_array_equal(add_names(scores, cosines, np.roll(affinity, 1, axis=0), counts), scores)


def test_format_1s_name_rule_on_a_worked_example():
    # Three of four names fit their classes, so the trust is (3 - 1) / (4 - 1). The last class has no real name.
    affinity, counts = np.diag([0.1, 0.1, 0.1, 0.02]), np.array([16, 4, 1, 1])
    scores, cosines = np.array([[0.5, 0.4, 0, 0], [0, 0, 0, 0.5]]), np.array([[0.2, 0.2, -1, -1]] * 2)
    bonus = (2 / 3) ** 2 * np.array([0.5 / 4, 0.5 / 2, 0, 0])
    actual = add_names(scores, cosines, affinity, counts, UnguardedNames)
    np.testing.assert_allclose(actual, scores + np.stack([bonus, 0 * bonus]), atol=1e-7)


@pytest.mark.parametrize(
    ("lead", "images", "misread", "winner"),
    [(0.25, 1, False, 1), (0.35, 1, False, 0), (0.55, 16, False, 1), (0.65, 16, False, 0), (0.01, 1, True, 0)],
)
def test_names_settle_only_close_calls_between_classes_that_they_tell_apart(lead, images, misread, winner):
    """The ridge head says class 0, and the names are sure of class 1."""
    affinity, counts = 0.1 * np.eye(5), np.array([images, 1, 1, 1, 1])
    affinity[0, 1] = 0.15 * misread  # Even the images of class 0 look like the name of class 1.
    given = np.array([[0.3 + lead, 0.3, 0, 0, 0]]), 0.2 * np.eye(5)[[1]], affinity, counts
    assert add_names(*given).argmax() == winner
    assert add_names(*given, UnguardedNames).argmax() == 1
