import json
import re

import pytest

from tests.support import ROOT, python, stop

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_the_settings_page_is_current():
    assert python("tools/settings_page.py").stdout == (ROOT / "docs/settings.md").read_text()


def test_links_lead_somewhere():
    links = [(page, target) for page in PAGES for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for link in links if not (link[0].parent / link[1]).exists()] == []


def test_the_readme_shows_the_command_that_ci_runs():
    assert (ROOT / ".ci/run").read_text().splitlines()[-1] in (ROOT / "README.md").read_text().splitlines()


def test_the_example_method_runs_and_resumes_from_outside_the_package(colours, vit, tmp_path, monkeypatch):
    page = (ROOT / "docs/extending.md").read_text()
    (tmp_path / "nearest.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    (installed := tmp_path / "nearest-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: nearest\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[jaxcil.methods]\nnearest = nearest:Nearest\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    settings = ["--method=nearest", "--tasks=3", "--set=order=1", f"--set=encoders={vit}"]
    command = ["run", "--data", colours, *settings, "--out", tmp_path / "out"]
    stop(command, "jaxcil.experiments.metrics.measure", 3)
    assert "Resuming" in python("-m", "jaxcil", *command).stderr
    assert json.loads((tmp_path / "out/results.json").read_text())["runs"][0]["accuracy"] == [100] * 3


def test_the_comparison_with_pytorch_runs_every_part_and_both_sides_agree():
    pytest.importorskip("timm")
    result = python("tools/compare.py", "--small")
    assert result.returncode == 0, result.stderr
    assert len(re.findall(r"(?m)^\| (Error|Ridge|Encoding|Adapter|PKT|L2P|VILA) ", result.stdout)) == 11
