import functools
from pathlib import Path

import numpy as np
import pytest

from jaxcil import methods
from jaxcil.encoders import files
from jaxcil.errors import JaxcilError
from jaxcil.experiments import benchmarks, inputs, loop
from jaxcil.experiments.benchmarks import BENCHMARKS
from jaxcil.experiments.config import Experiment
from jaxcil.experiments.sweeps import build
from jaxcil.experiments.tasks import make_tasks, partition
from tests import tiny
from tests.experiments import layouts
from tests.support import ROOT

CONFIGS = sorted(path.relative_to(ROOT / "configs").as_posix() for path in (ROOT / "configs").glob("*/*.yaml"))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return layouts.write_all(tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True)
def data_folder(data, monkeypatch):
    monkeypatch.setenv("JAXCIL_DATA", str(data))


@functools.cache
def opened(benchmark):
    return inputs.open_inputs(Experiment(benchmark=benchmark))


def points(config, **options):
    return build(ROOT / "configs" / config, options)


def test_every_setting_has_its_tasks_and_every_published_row_is_claimed():
    everything = [point for config in CONFIGS for point in points(config).values()]
    for point in {repr(point.protocol): point for point in everything}.values():
        tasks = make_tasks(partition(opened(point.benchmark).dataset, point), point, 1993)
        assert sum(len(task.classes) for task in tasks) == BENCHMARKS[point.benchmark].classes
        assert len({len(task.classes) for task in tasks[bool(point.base) :]}) == 1
    claimed = {
        (point.published, point.benchmark, point.tasks) for point in everything if inputs.published_figures(point)
    }
    rows = (benchmarks.TABLES / "published.csv").read_text().splitlines()[1:]
    assert len(claimed) == len(rows)
    assert inputs.published_figures(points("vila/main.yaml")["cifar100-10"]).last == 91.94
    assert inputs.published_figures(points("privilege/main.yaml")["cub200"]).average == 77.5


@pytest.mark.parametrize("config", CONFIGS)
def test_every_configuration_runs(config, small_pkt, clip, tmp_path, monkeypatch):
    """Its last run, shrunk. The methods' own tests cover the other runs' switches."""
    locate = files.locate
    kinds = {"clip": clip, "siglip": clip, "bert": small_pkt["text_encoder"], "": small_pkt["encoders"]}
    monkeypatch.setattr(
        files, "locate", lambda name: locate(next(kinds[kind] for kind in kinds if kind in name.lower()))
    )
    point = list(points(config).values())[-1]
    shrunk = {
        "width": 600,
        "batch_size": 128,
        "tuned_blocks": 1,
        "prompt_blocks": 1,
        "epochs": 1,
        "incremental_epochs": 1,
        "rank": 4,
        "expert_blocks": 1,
    }
    settings = point.settings | {
        key: value for key, value in shrunk.items() if key in methods.find(point.method).model_fields
    }
    limits = {"test_per_class": 1, "train_per_class": 1, "evaluate": "ends"}
    if point.tasks:
        protocol = {"tasks": 2}
    elif config == "privilege/main.yaml":  # One run goes through all the tasks of the standard lists.
        protocol = {}
    else:
        protocol = {"ways": (BENCHMARKS[point.benchmark].classes - point.base) // 2, "shots": 1, "shot_lists": None}
    point = point.model_copy(update={"seeds": (1,), "settings": settings, **limits, **protocol})
    results = loop.run(point, tmp_path, inputs=opened(point.benchmark))
    assert results.finished and sum(map(len, results.runs[0].tasks)) == BENCHMARKS[point.benchmark].classes
    assert (results.split.kind, results.published) == ("source", None)


def test_the_standard_lists_select_the_right_images():
    chosen = {}
    for label, point in points("privilege/main.yaml").items():
        chosen[label] = make_tasks(partition(opened(point.benchmark).dataset, point), point, 1)[1].train
    rows = [np.asarray(example.load())[0, :2, 0] @ [256, 1] for example in chosen["cifar100"]]
    assert (rows[:2], rows[-1], chosen["cifar100"][0].label) == ([29774, 33344], 47866, "thing_60")
    assert chosen["cub200"][0].name.endswith("101.Bird_100/White_Pelican_0081_96148.jpg")
    assert Path(chosen["mini-imagenet"][0].name).name == "n0354414300000811.jpg"


def test_the_published_figure_is_recorded_for_the_papers_split(clip, tmp_path, monkeypatch):
    monkeypatch.setattr(benchmarks.Benchmark, "is_papers", lambda self, train, test: (train, test) == (100, 100))
    point = Experiment(
        benchmark="cars",
        tasks=10,
        published="ablation all",
        method="zero-shot",
        settings={"encoders": clip, "templates": "{}"},
    )
    assert loop.run(point, tmp_path).published.last == 90.58


def test_names_subsets_and_templates():
    def names(benchmark):
        return inputs.class_names(Experiment(benchmark=benchmark), list(opened(benchmark).dataset.train.classes))

    assert names("imagenet-r")["n01484850"] == "great_white_shark"
    assert names("mini-imagenet")["n03544143"] == "hourglass"
    assert names("ucf101") == {"ApplyEyeMakeup": "Apply Eye Makeup"}
    assert "YoYo" not in opened("ucf101").dataset.test.classes
    counts = {name: len(set(BENCHMARKS[name].templates)) for name in ("cifar100", "imagenet-r", "ucf101", "cars")}
    assert counts == {"cifar100": 18, "imagenet-r": 7, "ucf101": 48, "cars": 8}
    assert points("vila/main.yaml")["cifar100-10"].create_method().templates[0] == "a photo of a {}."
    assert BENCHMARKS["cub200"].is_papers(9430, 2358) and not BENCHMARKS["cub200"].is_papers(5994, 5794)
    with pytest.raises(JaxcilError, match="have no names"):
        BENCHMARKS["cars"].names(["0", "1"])


def test_missing_and_wrong_data_say_where_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCIL_DATA", str(tmp_path))
    with pytest.raises(JaxcilError, match=r"no data set in .*cars.*LAMDA.*unpack it as cars"):
        inputs.open_inputs(Experiment(benchmark="cars"))
    with pytest.raises(JaxcilError, match=r"no data set in .*sun.*LAMDA"):
        BENCHMARKS["sun397"].locate()
    assert BENCHMARKS["food101"].locate() == "tfds:food101"
    with pytest.raises(JaxcilError, match="has 6 classes, not 100"):
        inputs.open_inputs(Experiment(benchmark="cars", data=str(tiny.write_colours(tmp_path / "colours", 1, 1))))
    with pytest.raises(JaxcilError, match="Choose one with --only"):
        points("vila/main.yaml", data="photos")
