"""Programs and commands that follow the docs of the first release must keep working.

Only the encoders and sizes differ from those pages. Change an example here only with an upgrade step in the changelog.
The papers' configurations run in `experiments/test_benchmarks.py`, and the notebooks in `test_notebooks.py`.
"""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxcil
from tests.support import ROOT, command_line, python, set_flags

NEAREST = '''
from typing import ClassVar

import numpy as np

import jaxcil
from jaxcil.heads import means
from jaxcil.methods.base import Method, OneEncoder


@jaxcil.register
class Nearest(OneEncoder, Method):
    name: ClassVar[str] = "nearest"

    order: float = 2
    """Of the norm."""

    def learn(self, state, examples, context):
        features = context.features(self.pretrained(context), examples)
        return {"means": means.update(state and state["means"], context.counts, features, context.labels(examples))}

    def scores(self, state, examples, context):
        features = context.features(self.pretrained(context), examples)
        return -np.stack([np.linalg.norm(features - mean, self.order, axis=1) for mean in state["means"]], axis=1)

    def restore(self, saved):
        return saved
'''

SWEEP = """
extends: vila/parts/vila.yaml
tasks: 10
settings: {epochs: 5}
sweep:
  top_k: [1, 5]
  branches:
    one: {dual_branch: false}
    two: {}
"""


@pytest.fixture(autouse=True)
def home(colours, tmp_path, monkeypatch):
    """A working folder with the files that the pages name."""
    monkeypatch.chdir(tmp_path)
    for folder, split, names in [
        ("january", "train", ["red", "green"]),
        ("february", "train", ["white", "black"]),
        ("held-out", "test", ["red", "green", "white", "yellow"]),
    ]:
        for name in names:
            shutil.copytree(colours / split / name, Path(folder, name))
    shutil.copytree(colours / "train", "photos")
    Image.open(colours / "test/red/0.png").save("photo.jpg")


def shell(line, settings=None):
    result = command_line(*shlex.split(line)[1:], *set_flags(settings or {}))
    assert result.returncode == 0, result.stderr
    return result.stdout


def results(folder):
    return json.loads(Path(folder, "results.json").read_text())


def test_the_model_commands(frozen):
    Path("names.yaml").write_text("white: tench\n")
    shell("jaxcil learn birds.model january", frozen)
    shutil.rmtree("january")
    shell("jaxcil learn birds.model february --names names.yaml --skip-unreadable")
    assert "tench" in shell("jaxcil info birds.model")

    path, label, confidence = shell("jaxcil predict birds.model photo.jpg").strip().split("\t")
    assert (path, label) == ("photo.jpg", "red") and 0 < float(confidence.strip(" %")) <= 100
    line = json.loads(shell("jaxcil predict birds.model photo.jpg --top 2 --json"))
    assert (line["path"], line["label"], len(line["top"])) == ("photo.jpg", "red", 2) and 0 < line["confidence"] <= 1

    assert "100.0" in shell("jaxcil eval birds.model held-out --plot confusion.png")
    assert Image.open("confusion.png").format == "PNG"
    report = json.loads(shell("jaxcil eval birds.model held-out --json"))
    assert report.keys() >= {"per_class", "calibration_error", "counts", "confusions"}
    assert (report["accuracy"], report["images"], report["unknown"]) == (100, 12, {"yellow": 4})

    shell("jaxcil forget birds.model february/white/0.png")
    assert jaxcil.Classifier.load("birds.model").classes["white"] == 9
    shell("jaxcil learn birds.model february")
    shell("jaxcil forget birds.model february")
    shell("jaxcil forget birds.model --class green")
    assert jaxcil.Classifier.load("birds.model").classes == {"red": 10}


def test_the_classifier(frozen, vit):
    model = jaxcil.Classifier(**frozen)
    model.learn("january")
    model.save("birds.model")
    (best,) = jaxcil.Classifier.load("birds.model").predict(["photo.jpg"])
    assert (best.path, best.label) == ("photo.jpg", "red") and 0.5 < best.confidence <= 1

    picture, dark = Image.open("photo.jpg"), np.zeros((9, 9), np.uint8)
    assert model.learn([dark], ["n01440764"], names={"n01440764": "tench"}).change.happened
    model.save("birds.model")
    images = ["photo.jpg", picture, np.asarray(picture), dark]
    for predictions in (model.predict(images, top=2), model.stream(images, top=2)):
        assert [(each.label, len(each.top)) for each in predictions] == [("red", 2)] * 3 + [("n01440764", 2)]
    assert [list(model.classes)[at] for at in model.scores(images).argmax(axis=1)] == ["red"] * 3 + ["n01440764"]
    assert model.evaluate(images, ["red"] * 4).accuracy == 75

    faults = []
    assert len(model.predict(["absent.jpg", "photo.jpg"], on_unreadable=faults.append)) == 1
    assert len(faults) == 1 and "absent.jpg" in faults[0]
    with pytest.raises(jaxcil.JaxcilError):
        model.predict(["absent.jpg"])

    other = jaxcil.Classifier.load("birds.model", checkpoints={vit: str(shutil.copytree(vit, "moved"))})
    other.forget([dark])
    other.retire("green")
    other.save("birds.model")
    assert other.classes == {"red": 10}
    with pytest.raises(jaxcil.JaxcilError):
        model.save("birds.model")


@pytest.mark.parametrize("options", [{}, {"dtype": "float64"}])
def test_the_ridge_head_alone(options):
    from jaxcil.heads import rls

    features, targets = np.random.default_rng(0).normal(size=(30, 8)), np.eye(3)[np.arange(30) % 3]
    state = rls.init(8, 3, ridge=0.1, **options)
    for rows in (slice(7), slice(7, None)):
        state = rls.update(state, features[rows], targets[rows])
    joint = np.linalg.solve(features.T @ features + 0.1 * np.eye(8), features.T @ targets)
    np.testing.assert_allclose(features @ state.weights, features @ joint, atol=1e-4)


def test_runs_and_their_report(small, small_pkt):
    command = "jaxcil run --data photos --method vila --tasks 3 --seeds 1993,1 --out runs/vila"
    shell(command, small)
    first = results("runs/vila")
    shell(command, small)
    assert results("runs/vila") == first and first["last"] > 90 and len(first["runs"]) == 2
    assert first.keys() >= {"base", "average", "base_classes", "new_classes", "harmonic_mean", "top5", "forgetting"}
    assert first["runs"][0].keys() >= {"tasks", "matrix", "seconds", "peak_bytes"}
    assert (
        Path("runs/vila/accuracy.png").exists() and len(jaxcil.Classifier.load("runs/vila/seed-1/model").classes) == 6
    )

    shell("jaxcil run --data photos --method privilege --base 4 --ways 2 --shots 5 --out runs/few-shot", small_pkt)
    assert list(map(len, results("runs/few-shot")["runs"][0]["tasks"])) == [4, 2]
    for suffix in ("html", "md", "csv", "tex"):
        shell(f"jaxcil report runs --out report.{suffix}")
        assert all(name in Path(f"report.{suffix}").read_text() for name in ("vila", "few-shot"))


def test_a_sweep_that_extends_a_shipped_file(small):
    shutil.copytree(ROOT / "configs", "configs")
    Path("configs/mine.yaml").write_text(SWEEP)
    settings = {key: small[key] for key in ("encoders", "templates")} | {"epochs": 0}
    flags = "--data photos --tasks 2 --only two,top_k-5 --sweep width=64,600"
    shell(f"jaxcil run configs/mine.yaml {flags} --out runs", settings)
    folders = sorted(path.parent.as_posix() for path in Path("runs").rglob("results.json"))
    assert folders == ["runs/top_k-5/two/width-600", "runs/top_k-5/two/width-64"]


def test_an_experiment_from_python(frozen):
    from jaxcil.experiments.config import Experiment
    from jaxcil.experiments.loop import run

    run(Experiment(data="photos", tasks=2, settings=frozen), "out")
    assert results("out")["last"] == 100


def test_the_diagnostics(frozen):
    from jaxcil.experiments.diagnostics import charts, geometry, probes

    features, labels = probes.features(jaxcil.Classifier(**frozen).learn("january"), "photos")
    assert len(features) == len(labels) == 60 and 0 <= geometry.similarity_overlap(features, labels) < 0.5
    charts.similarities(features, labels).savefig("overlap.png")
    assert Image.open("overlap.png").format == "PNG"


def test_a_registered_method(vit, tmp_path):
    """In a process of its own, since a method stays registered."""
    use = f"""
import os
os.chdir({str(tmp_path)!r})
jaxcil.Classifier("nearest", encoders={vit!r}, order=1).learn("january").save("model")
model = jaxcil.Classifier.load("model").learn("february")
print(model.evaluate("held-out").accuracy, len(model.classes))
"""
    Path("program.py").write_text(NEAREST + use)
    result = python(tmp_path / "program.py")
    assert result.stdout.split() == ["100.0", "4"], result.stderr
