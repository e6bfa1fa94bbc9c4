import pytest

from jaxcil.errors import UsageError
from jaxcil.experiments.sweeps import build
from jaxcil.methods import create

CLEAN = "data: café\ntasks: 10\nsettings:\n  epochs: 3\n  ridge: 1e-2\nmethod: vila\n"


def read(tmp_path, content, options=None, assignments=()):
    (tmp_path / "config.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return build(tmp_path / "config.yaml", options or {}, assignments)[""]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("10", "010"),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    experiment = read(tmp_path, content)
    assert (experiment.data, experiment.tasks, create("vila", experiment.settings).ridge) == ("café", 10, 0.01)


def test_flags_beat_the_file_and_assignments_reach_both_levels(tmp_path):
    assignments = ["epochs=0", "test_per_class = 4", "encoders=a/b,c/d", "templates=a {}, a bird: rare", "ugc=false"]
    experiment = read(tmp_path, CLEAN, {"tasks": 5, "method": None}, assignments)
    assert (experiment.tasks, experiment.method, experiment.test_per_class) == (5, "vila", 4)
    method = create("vila", experiment.settings)
    assert (method.epochs, method.encoders, method.templates) == (0, ("a/b", "c/d"), ("a {}, a bird: rare",))
    assert method.ugc is False
    assert read(tmp_path, CLEAN, {"base": 6, "ways": 2, "shots": 1}).protocol["tasks"] is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "tasks: 5\n", "tasks is given twice.*line 7"),
        (CLEAN + "task: 5\n", "Did you mean 'tasks'"),
        (CLEAN.replace("  epochs", "\tepochs"), "not valid YAML.*line 4"),
        (CLEAN + "seeds: [1, 1]\n", "each seed may appear once"),
        (CLEAN + "seeds: !!python/object/apply:os.getpid []\n", "not valid YAML"),
        (CLEAN + "extends: config.yaml\n", "extends itself"),
        (CLEAN + "benchmark: cub\n", "Did you mean 'cub200'"),
        (CLEAN + "sweep:\n  topk: [1, 2]\n", "Did you mean 'top_k'"),
        (CLEAN + "sweep:\n  top_k: [1, 0]\n", "top_k cannot be 0"),
        (CLEAN + "sweep:\n  top_k: [1, 1]\n", "distinct values"),
        (CLEAN + "sweep:\n  top_k: 1\n", "distinct values"),
        (CLEAN + "seeds: " + "[" * 40 + "]" * 40, r"^\S+ has more than 32 levels"),
        ("", "must hold `key: value`"),
        ("tasks: 3", "No data given"),
    ],
)
def test_bad_files_are_explained(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, content)


SWEEP = """
extends: base.yaml
published: ablation $parts
sweep:
  parts:
    all: {}
    ../db: {ugc: false, cse: false}
  top_k: [1, 5]
"""


@pytest.fixture
def sweep(tmp_path):
    (tmp_path / "base.yaml").write_text(CLEAN + "published: vila\n")
    (tmp_path / "sweep.yaml").write_text(SWEEP)
    return tmp_path / "sweep.yaml"


def test_a_sweep_is_the_product_of_its_axes(sweep):
    points = build(sweep, {})
    assert list(points) == ["all/top_k-1", "all/top_k-5", "db/top_k-1", "db/top_k-5"]
    assert points["db/top_k-5"].settings == {"epochs": 3, "ridge": "1e-2", "ugc": False, "cse": False}  # top_k is idle.
    assert points["all/top_k-5"].settings == {"epochs": 3, "ridge": "1e-2", "top_k": 5}
    assert list(build(sweep, {}, only=["db"])) == ["db/top_k-1", "db/top_k-5"]
    assert list(build(sweep, {}, ["top_k=2"], ["rank=4,8"], ["all"])) == ["all/rank-4", "all/rank-8"]
    with pytest.raises(UsageError, match="Did you mean 'all'"):
        build(sweep, {}, only=["al"])


def test_a_setting_goes_to_the_runs_whose_method_has_it(tmp_path):
    (file := tmp_path / "methods.yaml").write_text("data: photos\nepochs: 3\nsweep: {method: [means, vila]}")
    points = build(file, {}, ["rank=4"])
    assert (points["means"].settings, points["vila"].settings) == ({}, {"epochs": 3, "rank": 4})
    assert build(file, {}, only=["means"])["means"].settings == {}
    with pytest.raises(UsageError, match="no setting 'rank'"):
        build(file, {}, ["rank=4"], only=["means"])


def test_only_an_unchanged_setting_claims_to_be_the_published_one(sweep, tmp_path):
    def claims(file, *arguments):
        return {point.published for point in build(file, *arguments).values()}

    assert claims(sweep, {"seeds": [1, 2], "data": "elsewhere"}, ["epochs=3"]) == {"ablation all", "ablation db"}
    assert claims(sweep, {}, ["epochs=1"]) == claims(sweep, {"tasks": 5}) == claims(sweep, {}, [], ["rank=4"]) == {None}
    (tmp_path / "mine.yaml").write_text("extends: sweep.yaml\nsettings: {width: 64}")
    assert claims(tmp_path / "mine.yaml", {}) == {None}
