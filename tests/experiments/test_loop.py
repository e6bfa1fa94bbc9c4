import collections
import json
import os
import shutil

import filelock
import fsspec
import numpy as np
import pytest
from PIL import Image

from jaxcil import Classifier, devices
from jaxcil.encoders.image import ImageEncoder
from jaxcil.errors import JaxcilError
from jaxcil.experiments import loop, report
from jaxcil.experiments.config import Experiment
from tests.experiments.layouts import untuned


@pytest.fixture
def experiment(colours, small):
    return Experiment(data=str(colours), method="vila", tasks=3, settings=untuned(small))


def test_results_of_two_seeds_with_each_image_encoded_once(experiment, colours, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCIL_CACHE_GB", "0")
    passes, encode = collections.Counter(), ImageEncoder.encode

    def counted(encoder, examples):
        passes.update((encoder.checkpoint.name, example.digest) for example in examples)
        return encode(encoder, examples)

    monkeypatch.setattr(ImageEncoder, "encode", counted)
    # An overwhelming random text score makes errors, so that the figures below differ from each other.
    noisy = experiment.model_copy(update={"seeds": (1993, 1), "settings": experiment.settings | {"text_weight": 30}})
    loop.run(noisy, tmp_path, loop.Options(keep=2, tensorboard=True))
    assert (len(passes), set(passes.values())) == (2 * 84, {1})

    results = json.loads((tmp_path / "results.json").read_text())
    first, second = results["runs"]
    assert first["tasks"] != second["tasks"]
    assert results["last"] == pytest.approx((first["accuracy"][-1] + second["accuracy"][-1]) / 2)
    assert results["average"] == pytest.approx(np.mean(first["accuracy"] + second["accuracy"]))
    evaluation = Classifier.load(tmp_path / "seed-1993" / "model").evaluate(colours)
    assert first["accuracy"][-1] == evaluation.accuracy < 100
    assert first["matrix"][-1] == [np.mean([evaluation.per_class[name] for name in task]) for task in first["tasks"]]
    assert results["settings"]["top_k"] == 6 and results["versions"]["jax"] and results["device"]["count"]
    assert len(list((tmp_path / "seed-1" / "model").glob("snapshot-*"))) == 2
    assert b"harmonic_mean" in next((tmp_path / "seed-1" / "tensorboard").glob("*task-3")).read_bytes()
    assert Image.open(tmp_path / "accuracy.png").width > 500


def test_a_finished_run_is_left_alone_and_another_experiment_is_refused(experiment, colours, tmp_path):
    out = tmp_path / "out"
    loop.run(experiment, out)
    finished = (out / "results.json").read_bytes()
    moved = experiment.model_copy(update={"data": str(shutil.copytree(colours, tmp_path / "moved"))})
    loop.run(moved, out)
    changed = experiment.model_copy(update={"tasks": 2, "settings": experiment.settings | {"width": 64}})
    with pytest.raises(JaxcilError, match="tasks was 3 and is now 2; width was 600 and is now 64"):
        loop.run(changed, out)
    (tmp_path / "moved" / "test" / "red" / "0.png").unlink()
    with pytest.raises(JaxcilError, match="fingerprint"):
        loop.run(moved, out)
    assert (out / "results.json").read_bytes() == finished


def test_a_sweep_over_head_settings_neither_trains_nor_encodes_again(experiment, small, tmp_path, monkeypatch):
    points = {f"w{width}": experiment.model_copy(update={"settings": small | {"width": width}}) for width in (600, 64)}
    runs = loop.sweep(points, tmp_path, loop.Options())
    assert next(runs)[1].runs[0].encoded > 2 * 84
    monkeypatch.setattr("jaxcil.training.loop.train", None)
    assert next(runs)[1].runs[0].encoded == 0


def test_a_run_in_a_bucket_resumes_and_keeps_only_its_latest_model(experiment, tmp_path):
    def interrupt(run):
        raise KeyboardInterrupt

    bucket, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/run"
    bucket.pipe(f"{url}/notes.txt", b"mine")
    with pytest.raises(KeyboardInterrupt):
        loop.run(experiment, url, loop.Options(after_task=interrupt))
    tasks = []
    results = loop.run(experiment, url, loop.Options(after_task=lambda run: tasks.append(len(run.accuracy))))
    assert tasks == [2, 3]
    assert report.read([url])["run"].runs == results.runs
    assert {path.split("/")[5] for path in bucket.find(f"{url}/seed-1993")} == {"jaxcil.json", "snapshot-000003"}
    assert bucket.cat(f"{url}/notes.txt") == b"mine"


def test_a_wrong_setting_can_be_corrected_in_place(experiment, tmp_path):
    with pytest.raises(JaxcilError, match="Raise `ridge`"):
        loop.run(experiment.model_copy(update={"settings": experiment.settings | {"ridge": 1e-9}}), tmp_path)
    assert loop.run(experiment, tmp_path).headline["last"] == 100


def test_a_source_without_splits_records_its_own(experiment, colours, tmp_path):
    split = loop.run(experiment.model_copy(update={"data": str(colours / "train")}), tmp_path).split
    assert (split.train_images, split.test_images, len(split.held_out)) == (48, 12, 12)


def test_a_run_that_cannot_fit_is_refused_before_it_starts(experiment, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "free_host_memory", lambda: 8 * 2**30)
    with pytest.raises(JaxcilError, match=r"8\.0 GiB is free.*lower `width`"):
        loop.run(experiment.model_copy(update={"settings": experiment.settings | {"width": 2**18}}), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_foreign_files_and_busy_folders_are_respected(experiment, tmp_path):
    (tmp_path / "results.json").write_text('{"mine": 1}')
    with pytest.raises(JaxcilError, match="not written by jaxcil"):
        loop.run(experiment, tmp_path)
    assert (tmp_path / "results.json").read_text() == '{"mine": 1}'
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(JaxcilError, match="Another run"):
        loop.run(experiment, tmp_path)


def test_vila_under_the_few_shot_protocol_measured_at_the_ends(experiment, tmp_path):
    few_shot = {"tasks": None, "base": 2, "ways": 2, "shots": 3, "evaluate": "ends"}
    loop.run(experiment.model_copy(update=few_shot), tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["runs"][0]["accuracy"] == [100, None, 100]
    assert (results["average"], results["harmonic_mean"], results["split"]["train_images"]) == (None, 100, 32)


def interrupted(experiment, out):
    def interrupt(run):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        loop.run(experiment, out, loop.Options(after_task=interrupt))


def test_test_images_that_are_learned_too_are_counted(experiment, colours, tmp_path, caplog):
    data = shutil.copytree(colours, tmp_path / "data")
    for number in range(3):
        shutil.copy(data / f"train/red/{number}.png", data / f"test/red/copy-{number}.png")
    loop.run(experiment.model_copy(update={"data": str(data)}), tmp_path / "out")
    assert json.loads((tmp_path / "out/results.json").read_text())["split"]["learned"] == 3
    assert "3 of the test images are training images" in caplog.text


def test_names_outside_utf8_can_be_read_back(experiment, colours, tmp_path):
    data = shutil.copytree(colours / "train", tmp_path / os.fsdecode(b"donn\xe9es"))
    for path in list(data.glob("*/*")):
        path.rename(path.with_name(os.fsdecode(b"caf\xe9") + path.name))
    odd, out = experiment.model_copy(update={"data": str(data)}), tmp_path / os.fsdecode(b"a\\r\xe9sultat")
    interrupted(odd, out)
    assert loop.run(odd, out).runs == next(iter(report.read([str(out)]).values())).runs


def test_a_resumed_run_cannot_mix_precisions_or_configurations(experiment, vit, clip, tmp_path, monkeypatch):
    weights, out = shutil.copytree(vit, tmp_path / "vit"), tmp_path / "out"
    experiment.settings["encoders"] = [str(weights), clip]
    interrupted(experiment, out)
    began = json.loads((out / "results.json").read_text())["precision"]
    with monkeypatch.context() as patch, pytest.raises(JaxcilError, match=f"began in {began}"):
        patch.setattr(devices, "has_bfloat16", lambda: began == "float32")
        loop.run(experiment, out)
    (weights / "config.json").write_text((weights / "config.json").read_text().replace("bicubic", "bilinear"))
    with pytest.raises(JaxcilError, match="interpolation was bicubic"):
        loop.run(experiment, out)
