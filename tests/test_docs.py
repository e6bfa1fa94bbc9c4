import json
import os
import re
import sys
from unittest import mock

import chex
import pytest

from jaxcil import Classifier, methods
from jaxcil.data import open_source
from tests.support import ROOT, command_line, python, relative_error, set_flags, stop

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_the_settings_page_is_current():
    assert python("tools/settings_page.py").stdout == (ROOT / "docs/settings.md").read_text()


def test_links_lead_somewhere():
    links = [(page, target) for page in PAGES for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for link in links if not (link[0].parent / link[1]).exists()] == []


def test_the_readme_shows_the_command_that_ci_runs():
    assert (ROOT / ".ci/run").read_text().splitlines()[-1] in (ROOT / "README.md").read_text().splitlines()


@pytest.fixture
def outside(tmp_path, monkeypatch):
    """The examples of the extending page, installed as another package's methods."""
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    sources = dict(zip(["nearest", "bayes", "replay"], examples, strict=True))
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)
    (installed := tmp_path / "outside-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: outside\nVersion: 1\n")
    entries = [f"{name} = {name}:{name.title()}" for name in sources]
    (installed / "entry_points.txt").write_text("\n".join(["[jaxcil.methods]", *entries]))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.syspath_prepend(tmp_path)
    with mock.patch.dict(methods._REGISTERED):
        yield
    for name in sources:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("method", "settings", "killed_at"),
    [
        ("nearest", {"order": 1}, ("jaxcil.experiments.metrics.measure", 3)),
        ("bayes", {"smoothing": 0.2}, ("jaxcil.experiments.metrics.measure", 3)),
        ("replay", {"epochs": 2}, ("jaxcil.training.step.step", 6)),  # In its second phase.
    ],
)
def test_an_example_method_resumes_after_a_kill_and_is_reported(
    outside, colours, vit, tmp_path, method, settings, killed_at
):
    options = ["--method", method, "--tasks=3", "--save-every=0", *set_flags(settings | {"encoders": vit})]
    broken, unbroken = tmp_path / "runs" / method, tmp_path / "unbroken"
    stop(["run", "--data", colours, *options, "--out", broken], *killed_at)
    resumed, _ = (command_line("run", "--data", colours, *options, "--out", out) for out in (broken, unbroken))
    assert ("continues after step" if method == "replay" else "Resuming") in resumed.stderr
    runs = [json.loads((out / "results.json").read_text())["runs"][0] for out in (broken, unbroken)]
    assert runs[0]["accuracy"] == [100] * 3 and runs[0]["losses"] == runs[1]["losses"]
    chex.assert_trees_all_equal(*(Classifier.load(out / "seed-1993/model").state for out in (broken, unbroken)))
    assert re.search(f"{method}.*100", command_line("report", broken).stdout)


def test_the_example_head_forgets_and_retires(outside, colours, vit):
    train, test = open_source(colours).train.examples, colours / "test"
    model = Classifier("bayes", encoders=vit).learn(train[:30]).learn(train[30:]).forget(train[:15])
    afresh = Classifier("bayes", encoders=vit).learn(train[15:])
    assert model.classes == afresh.classes and len(model.classes) == 5
    assert relative_error(model.scores(test), afresh.scores(test)) < 1e-5
    assert relative_error(model.retire("yellow").scores(test), afresh.scores(test)[:, :4]) < 1e-5


@pytest.mark.extras
def test_the_comparison_with_pytorch_runs_every_part_and_both_sides_agree():
    pytest.importorskip("timm")
    result = python("tools/compare.py", "--small")
    assert result.returncode == 0, result.stderr
    assert len(re.findall(r"(?m)^\| (Error|Ridge|Encoding|Adapter|PKT|L2P|VILA) ", result.stdout)) == 11
