"""What must hold for any method."""

from pathlib import Path

import chex
import numpy as np
import pytest

from jaxcil import Classifier, methods
from jaxcil.experiments import loop
from jaxcil.experiments.config import Experiment
from jaxcil.training import step as steps
from tests.support import on_devices

NAMES = [method.name for method in methods.BUILT_IN]


def experiment(colours, name, settings):
    return Experiment(data=colours, method=name, tasks=2, settings=settings)


def final(folder):
    return Classifier.load(folder / "seed-1993" / "model")


@pytest.fixture(scope="module")
def settings(small_pkt, clip):
    """Each method takes those of these that it has."""
    tiny = small_pkt | {"rank": 4, "width": 600, "templates": "a {}.", "expert_blocks": 1, "prompt_blocks": 2}
    own = {
        "analytic": {"encoders": [tiny["encoders"], clip], "ridge": 0.05},
        "vila": {"encoders": [tiny["encoders"], clip]},
        "zero-shot": {"encoders": clip},
        "finetune": {"learning_rate": 0.01},
        **{name: {"learning_rate": 0.03} for name in ("l2p", "dualprompt", "coda-prompt")},
    }
    return {
        name: {key: value for key, value in tiny.items() if key in methods.find(name).model_fields} | own.get(name, {})
        for name in NAMES
    }


@pytest.mark.parametrize("name", NAMES)
def test_it_learns_resumes_exactly_and_judges_each_image_alone(colours, settings, name, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCIL_CACHE_GB", "0")
    job, test = experiment(str(colours), name, settings[name]), sorted(colours.glob("test/*/*"))
    results = loop.run(job, tmp_path / "unbroken")
    if name != "zero-shot":  # Random towers know no names.
        assert results.headline["base"] == 100 and results.headline["last"] >= 60

    def interrupt(*_):
        raise KeyboardInterrupt

    stopping, step = loop.Options(save_every=0, after_task=interrupt), steps.step
    with pytest.raises(KeyboardInterrupt):
        loop.run(job, tmp_path / "broken", stopping)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # In training, if the second task has any.
        calls = iter([step, step, interrupt])
        patch.setattr(steps, "step", lambda *arguments: next(calls)(*arguments))
        loop.run(job, tmp_path / "broken", stopping)
    assert loop.run(job, tmp_path / "broken").runs[0].matrix == results.runs[0].matrix
    model = final(tmp_path / "broken")
    together = model.scores(test)
    chex.assert_trees_all_equal(model.state, final(tmp_path / "unbroken").state)

    assert model.evaluate(colours).accuracy == results.headline["last"]
    alone = np.vstack([model.scores(path) for path in test[::3]])
    np.testing.assert_allclose(alone, together[::3], atol=1e-4 * np.abs(together).max())
    train, swap = sorted(colours.glob("train/*/*")), {"red": "green", "green": "red", "white": "ivory"}
    before = [prediction.label for prediction in model.predict(test)]
    model.learn(train, [swap.get(path.parent.name, path.parent.name) for path in train])
    assert model.change.relabelled == 30 and model.tasks == 2
    if name not in ("analytic", "vila", "zero-shot"):  # These read the names, which now say something else.
        assert [prediction.label for prediction in model.predict(test)] == [swap.get(each, each) for each in before]
    model.learn(colours)
    assert "red" not in {prediction.label for prediction in model.retire("red").predict(test)}
    assert len(model.learn(colours / "test").classes) == 6


def save_all_scores(colours, settings, out):
    scores = {}
    for name in NAMES:
        loop.run(experiment(colours, name, settings[name]), Path(out, name))
        scores[name] = final(Path(out, name)).scores(f"{colours}/test")
    np.savez(f"{out}.npz", **scores)


def test_one_and_four_devices_agree(colours, settings, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCIL_CACHE_GB", "0")
    save_all_scores(str(colours), settings, str(tmp_path / "one"))
    on_devices(4, save_all_scores, str(colours), settings, str(tmp_path / "four"))
    one, four = (np.load(tmp_path / f"{count}.npz") for count in ("one", "four"))
    for name in NAMES:
        np.testing.assert_allclose(four[name], one[name], atol=2e-3 * np.abs(one[name]).max(), err_msg=name)
