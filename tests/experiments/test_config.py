import pytest

from jaxcil.errors import UsageError
from jaxcil.experiments.config import build
from jaxcil.methods import create
from tests.support import ROOT

CLEAN = "data: café\ntasks: 10\nsettings:\n  epochs: 3\n  ridge: 1e-2\n"


def read(tmp_path, content, options=None, assignments=()):
    (tmp_path / "config.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return build(tmp_path / "config.yaml", options or {}, assignments)


@pytest.mark.parametrize(
    "content",
    [CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN.encode("utf-8-sig"), CLEAN.encode("utf-16"), CLEAN.replace("10", "010")],
)
def test_files_as_people_save_them(tmp_path, content):
    experiment = read(tmp_path, content)
    assert (experiment.data, experiment.tasks, create("vila", experiment.settings).ridge) == ("café", 10, 0.01)


def test_flags_beat_the_file_and_assignments_reach_both_levels(tmp_path):
    assignments = ["epochs=0", "test_per_class = 4", "encoders=a/b,c/d", "templates=a {}, a bird: rare", "cse=false"]
    experiment = read(tmp_path, CLEAN, {"tasks": 5, "method": None}, assignments)
    assert (experiment.tasks, experiment.method, experiment.test_per_class) == (5, "analytic", 4)
    method = create("vila", experiment.settings)
    assert (method.epochs, method.encoders, method.templates) == (0, ("a/b", "c/d"), ("a {}, a bird: rare",))
    assert method.cse is False
    assert read(tmp_path, CLEAN, {"base": 6, "ways": 2, "shots": 1}).protocol["tasks"] is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "tasks: 5\n", "tasks is given twice.*line 6"),
        (CLEAN + "task: 5\n", "Did you mean 'tasks'"),
        (CLEAN.replace("  epochs", "\tepochs"), "not valid YAML.*line 4"),
        (CLEAN + "seeds: [1, 1]\n", "each seed may appear once"),
        (CLEAN + "seeds: !!python/object/apply:os.getpid []\n", "not valid YAML"),
        ("", "must hold `key: value`"),
        ("tasks: 3", "No data given"),
    ],
)
def test_bad_files_are_explained(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, content)


def test_the_shipped_configurations_are_valid():
    experiments = [build(path, {"data": "photos"}, []) for path in (ROOT / "configs").glob("*.yaml")]
    assert experiments
    assert all(create(experiment.method, experiment.settings).preset for experiment in experiments)
