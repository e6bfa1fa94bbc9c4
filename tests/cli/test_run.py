import json
import signal

import chex
import pytest

from jaxcil import Classifier
from tests.support import command_line, python, set_flags, stop


def arguments(data, settings, out, protocol=("--method", "vila", "--tasks", 3)):
    return ["run", "--data", data, *protocol, *set_flags(settings), "--out", out, "--save-every", 0]


def assert_same_outcome(first, second):
    def figures(out):
        (run,) = json.loads((out / "results.json").read_text())["runs"]
        return {key: value for key, value in run.items() if key not in ("seconds", "encoded", "peak_bytes")}

    assert figures(first) == figures(second)
    states = [Classifier.load(out / "seed-1993" / "model").state for out in (first, second)]
    chex.assert_trees_all_equal(*states)
    assert [path.name for path in (first / "seed-1993").iterdir()] == ["model"]


def test_a_run_stopped_at_every_stage_ends_like_an_unbroken_one(colours, small, tmp_path, monkeypatch):
    settings = small | {"preset": "authors"}
    unbroken = command_line(*arguments(colours, settings, tmp_path / "unbroken"))
    assert unbroken.returncode == 0, unbroken.stderr
    assert "Last" in unbroken.stdout and "Task 1/3" not in unbroken.stdout

    monkeypatch.setenv("JAXCIL_CACHE", str(tmp_path / "another cache"))
    command = arguments(colours, settings, tmp_path / "broken")
    stop(command, "jaxcil.training.step.step", 3)  # In mid-epoch.
    stderr = stop(command, "jaxcil.training.step.step", 3, signal.SIGTERM)
    assert "continues after step" in stderr and "same command" in stderr
    assert "continues after step" in stop(command, "jaxcil.heads.rls.step", 2)  # Fitting the second task.
    stop(command, "jaxcil.store.snapshots.write_json", 1)  # Its arrays are saved, but not its manifest.
    stop(command, "jaxcil.store.snapshots._prune", 2)  # A model is saved, and the one before it not yet removed.
    stop(command, "jaxcil.experiments.metrics.measure", 2, signal.SIGINT)  # The last task is saved, not measured.
    assert command_line(*command).returncode == 0
    assert_same_outcome(tmp_path / "broken", tmp_path / "unbroken")


def test_privilege_resumes_in_mid_epoch_and_in_a_later_task(colours, small_pkt, tmp_path):
    few_shot = ("--method", "privilege", "--base", 2, "--ways", 2, "--shots", 3)
    assert command_line(*arguments(colours, small_pkt, tmp_path / "unbroken", few_shot)).returncode == 0
    command = arguments(colours, small_pkt, tmp_path / "broken", few_shot)
    stop(command, "jaxcil.training.step.step", 5)
    assert "continues after step" in stop(command, "jaxcil.training.step.step", 6)
    assert "continues after step" in command_line(*command).stderr
    assert_same_outcome(tmp_path / "broken", tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("extra", "status", "message"),
    [
        (["--set", "epoch=1"], 2, "Did you mean 'epochs'?"),
        (["--set", "epochs"], 2, "KEY=VALUE"),
        (["--seeds", "1,x"], 2, "seeds cannot be 'x'"),
        (["--data", "[bold]\x1b[2Jnowhere"], 2, "[bold]\\x1b[2Jnowhere does not exist"),
        (["--base", "2"], 2, "not both"),
        (["--data", "tests/cli"], 1, "holds no images"),
        (["--hosts", "two"], 2, "I/N@ADDRESS"),
    ],
)
def test_bad_calls_get_one_line(colours, small, tmp_path, extra, status, message):
    result = command_line(*arguments(colours, small, tmp_path / "out"), *extra)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_help_does_not_import_jax():
    result = python("-X", "importtime", "-m", "jaxcil", "run", "--help")
    assert "--tasks" in result.stdout
    assert "typer" in result.stderr and " jax\n" not in result.stderr


def test_bench_covers_every_combination():
    result = python(
        "-m", "jaxcil", "bench", "rls", "--widths=64,600", "--blocks=16", "--devices=1,2", "--json", devices=2
    )
    timings = json.loads(result.stdout)["timings"]
    assert [(timing["width"], timing["devices"]) for timing in timings] == [(64, 1), (64, 2), (600, 1), (600, 2)]
    assert timings[2]["peak_mib"] > 3 * 300**2 * 4 / 2**20


def test_bench_encoder():
    result = command_line("bench", "encoder", "--batches=2", "--image-size=32", "--repeats=1", "--json")
    (timing,) = json.loads(result.stdout)["timings"]
    # Five tokens through eleven blocks of 7.1 million weights, and a little more.
    assert timing["gflops"] / timing["images_per_second"] == pytest.approx(2 * 5 * 11 * 7.1e-3, rel=0.06)


def test_bench_pkt():
    result = command_line("bench", "pkt", "--batches=2", "--image-size=32", "--repeats=1", "--json")
    (timing,) = json.loads(result.stdout)["timings"]
    assert timing["batch"] == 2
    assert timing["peak_mib"] > 4 * (85e6 + 2 * 14e6) / 2**20  # The weights, and the tuned blocks' moments.
