import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcil.data import Dataset, Example
from jaxcil.data.examples import Split
from jaxcil.errors import JaxcilError
from jaxcil.experiments import metrics
from jaxcil.experiments.config import Experiment
from jaxcil.experiments.results import Run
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
    assert fingerprint([[first, second]]) != fingerprint([[first, second._replace(test=first.test)]])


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
    assert metrics.measure(scores, np.array([0, 0, 4, 5]), [1, 3]) == (
        50,
        75,
        [100, pytest.approx(100 / 3)],
        pytest.approx(100 / 3),
    )
    assert metrics.measure(np.zeros((2, 2)), np.array([0, 1]), [2]).accuracy == 50
    assert metrics.measure(np.full((2, 2), np.nan), np.array([0, 1]), [2]).accuracy == 0
    assert metrics.forgetting([[80], [90, 70], [60, 75, 99]]) == (30 + 0) / 2
    assert metrics.forgetting([[80]]) == 0


def few_shot(train, seed=0, **options):
    experiment = Experiment.parse({"data": "", "base": 2, "ways": 2, "shots": 2} | options)
    return make_tasks(partition(Dataset(train, split([1] * len(train.classes), "test")), experiment), experiment, seed)


def test_few_shot_tasks_keep_the_class_order_and_draw_shots_by_seed():
    tasks = few_shot(split([9] * 5))
    assert [task.classes for task in tasks] == [["0", "1"], ["2", "3"], ["4"]]
    assert [[example.label for example in task.train] for task in tasks[1:]] == [list("2233"), list("44")]
    assert len(tasks[0].train) == 18
    assert tasks == few_shot(split([9] * 5)) != few_shot(split([9] * 5), seed=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": 10}, "2 has only 9 training images"),
        ({"base": 5}, "Lower --base"),
        ({"ways": None}, "needs all of"),
        ({"shot_lists": "nowhere"}, "no list for task 2"),
        ({"shot_lists": "cifar100", "shuffle": True}, "class order"),
    ],
)
def test_impossible_few_shot_tasks_are_refused(options, message):
    with pytest.raises(JaxcilError, match=message):
        few_shot(split([9] * 5), **options)


def test_lists_of_file_names_or_positions(tmp_path):
    plain = split([3] * 4)
    named = Split([e._replace(name=f"/data/{e.digest.decode()}.jpg") for e in plain.examples], plain.classes)
    for text in ["set/2/2.jpg\nset/2/0.jpg\n3/1.jpg\n3/0.jpg", "\ufeff8\r\n2\\0.jpg \r\n\r\n10\r\n9\r\n"]:
        (tmp_path / "session_2.txt").write_bytes(text.encode())
        chosen = few_shot(named, shot_lists=str(tmp_path))[1].train
        assert [example.digest for example in chosen] == [b"2/2", b"2/0", b"3/1", b"3/0"]
    for text, message in [("0.jpg", "matches 2"), ("99", "matches 0"), ("6\n6\n9\n10", "not 2 each of 2, 3")]:
        (tmp_path / "session_2.txt").write_text(text)
        with pytest.raises(JaxcilError, match=message):
            few_shot(named, shot_lists=str(tmp_path))


def test_the_cifar_lists_are_refused_on_rows_in_another_order():
    rows = [Example("", str(row % 100), row.to_bytes(2), None) for row in range(50_000)]
    with pytest.raises(JaxcilError, match="original order"):
        few_shot(Split(rows, [str(c) for c in range(100)]), base=60, ways=5, shots=5, shot_lists="cifar100")


def test_base_new_and_harmonic_accuracy_with_unmeasured_tasks():
    run = Run(seed=0, tasks=[["a"], ["b"], ["c"]])
    for measurement in (metrics.Measurement(90, 100, [90], None), None, metrics.Measurement(50, 99, [80, 10, 30], 20)):
        run.record(measurement)
    expected = {"base": 90, "last": 50, "base_classes": 80, "new_classes": 20, "harmonic_mean": 32, "top5": 99}
    assert run.headline == expected | {"average": None, "forgetting": None}
