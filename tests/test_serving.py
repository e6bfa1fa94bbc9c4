"""A model in a server: threads, interruptions, forks and endless streams."""

import copy
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jaxcil import Classifier
from jaxcil.heads import tiles
from tests.support import python
from tests.test_editing import images_of


@pytest.fixture
def model(colours, frozen):
    return Classifier(**frozen).learn(*images_of(colours, "red", "green"))


@pytest.mark.parametrize(
    "head", [{"width": 40}, {"weighting": "equal"}, {"solver": "recursive"}, {"head_dtype": "float64"}]
)
def test_the_old_model_answers_during_an_update_and_after_an_interrupted_one(colours, frozen, head, monkeypatch):
    model = Classifier(**frozen | head).learn(*images_of(colours, "red", "green"))
    test, add_outer, meanwhile = colours / "test" / "red", tiles.add_outer, []
    expected = model.predict(test)

    def interrupted(*arguments):
        add_outer(*arguments)
        meanwhile.append(pool.submit(model.predict, test).result(timeout=100))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        patch.setattr(tiles, "add_outer", interrupted)
        model.learn(*images_of(colours, "white"))
    assert [*meanwhile, model.predict(test)] == [expected] * 2
    model.learn(*images_of(colours, "white"))
    afresh = Classifier(**frozen | head).learn(*images_of(colours, "red", "green", "white"))
    assert model.scores(test).dtype == head.get("head_dtype", "float32")
    np.testing.assert_allclose(model.scores(test), afresh.scores(test), atol=1e-3)


def test_threads_that_learn_at_once_lose_nothing(model, colours, tmp_path):
    model.save(tmp_path)
    model, names = Classifier.load(tmp_path), ["white", "black", "yellow"]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: model.learn(*images_of(colours, name)), names))
    assert model.classes == dict.fromkeys(["red", "green", *names], 10)


def test_a_copy_learns_apart(model, colours):
    assert len(copy.deepcopy(model).learn(*images_of(colours, "white")).classes) == 3
    assert len(model.classes) == 2


def test_a_forked_worker_must_load_the_model_itself(model, colours, tmp_path):
    model.save(tmp_path)
    code = f"""
import os, signal
from jaxcil import Classifier, JaxcilError

def in_child(work):
    if os.fork() == 0:
        signal.alarm(200)
        try:
            print(work(), flush=True)
        except JaxcilError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()

folder, image = {str(tmp_path)!r}, {str(colours / "test/red/0.png")!r}
in_child(lambda: Classifier.load(folder).predict(image)[0].label)
model = Classifier.load(folder)
in_child(lambda: model.predict(image))
in_child(lambda: model.learn([image], ["red"]))
in_child(lambda: model.save(folder))
in_child(lambda: Classifier.load(folder))
"""
    answer, *refusals = python("-c", code).stdout.splitlines()
    assert answer == "red" and ["only after the fork" in line for line in refusals] == [True] * 4


def test_a_stream_answers_early_and_holds_few_frames(model):
    taken = 0

    def frames():
        nonlocal taken
        for taken in range(1, 131):
            yield np.full((1000, 1000, 3), taken, np.uint8)

    predictions = model.stream(frames())
    assert next(predictions).path == "image 0" and taken == 4
    tracemalloc.start()
    try:
        assert [each.path for each in predictions] == [f"image {number}" for number in range(1, 130)]
        assert tracemalloc.get_traced_memory()[1] < 40 * 3e6
    finally:
        tracemalloc.stop()
