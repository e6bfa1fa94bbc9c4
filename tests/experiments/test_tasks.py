import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcil.data import Dataset, Example
from jaxcil.data.examples import Split
from jaxcil.errors import JaxcilError
from jaxcil.experiments import metrics
from jaxcil.experiments.config import Experiment
from jaxcil.experiments.tasks import class_order, fingerprint, make_tasks, partition


def split(counts, tag=""):
    examples = [Example("", str(c), f"{tag}{c}/{i}".encode(), None) for c, n in enumerate(counts) for i in range(n)]
    return Split(examples, [str(c) for c, n in enumerate(counts) if n])


def test_the_class_order_is_the_papers():
    assert class_order(range(100), 1993)[:10] == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76]
    assert class_order(range(200), 1993)[:5] == [168, 136, 51, 9, 183]


@given(counts=st.lists(st.integers(2, 30), min_size=4, max_size=12), tasks=st.integers(1, 4), seed=st.integers(0, 99))
def test_tasks_share_out_every_image_once_and_copies_stay_on_one_side(counts, tasks, seed):
    single, experiment = split(counts), Experiment(data="", tasks=tasks)
    images = partition(Dataset(Split(single.examples * 2, single.classes), None), experiment)
    stream = make_tasks(images, experiment, seed)
    train, test = ([e for task in stream for e in getattr(task, side)] for side in ("train", "test"))
    assert sorted(train + test) == sorted(single.examples * 2)
    assert not set(train) & set(test)
    assert all({e.label for e in task.train} == {e.label for e in task.test} == set(task.classes) for task in stream)
    assert np.ptp([len(task.classes) for task in stream]) <= 1
    assert all(abs(len(images.test[str(c)]) / 2 - n / 5) < 1 for c, n in enumerate(counts))


def test_limits_natural_order_and_the_fingerprint():
    dataset = Dataset(split([5, 5, 5]), split([3, 3, 3], "test"))
    limited = Experiment(data="", tasks=2, shuffle=False, train_per_class=2, test_per_class=1)
    first, second = make_tasks(partition(dataset, limited), limited, 1993)
    assert (first.classes, second.classes) == (["0", "1"], ["2"])
    assert [example.digest for example in second.train + second.test] == [b"2/0", b"2/1", b"test2/0"]
    assert fingerprint(partition(dataset, limited)) != fingerprint(partition(dataset, Experiment(data="")))


@pytest.mark.parametrize(
    ("test", "tasks", "message"),
    [([1, 1, 1], 2, "no training images: 2"), ([1, 0], 2, "task of 1 has no test images"), ([1, 1], 3, "cannot fill")],
)
def test_impossible_splits_are_refused(test, tasks, message):
    experiment = Experiment(data="", tasks=tasks)
    with pytest.raises(JaxcilError, match=message):
        make_tasks(partition(Dataset(split([2, 2]), split(test)), experiment), experiment, 0)


def test_metrics_on_a_worked_example():
    scores = np.tile([7.0, 6, 5, 4, 3, 2, 1], (4, 1))
    assert metrics.measure(scores, np.array([0, 0, 4, 5]), [1, 3]) == (50, 75, [100, pytest.approx(100 / 3)])
    assert metrics.measure(np.zeros((2, 2)), np.array([0, 1]), [2]).accuracy == 50
    assert metrics.measure(np.full((2, 2), np.nan), np.array([0, 1]), [2]).accuracy == 0
    assert metrics.forgetting([[80], [90, 70], [60, 75, 99]]) == (30 + 0) / 2
    assert metrics.forgetting([[80]]) == 0
