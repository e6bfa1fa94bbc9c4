import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from jaxcil import Classifier, yaml_text
from jaxcil.errors import UsageError
from jaxcil.store import snapshots
from tests.support import command_line, python, set_flags, stop

ODD_NAME = "=[bold]a <b> & $x_{$ 100%"


def jaxcil(*arguments, status=0):
    result = command_line(*arguments)
    assert result.returncode == status and "Traceback" not in result.stderr, result.stderr
    return result


def classes(model):
    return json.loads(jaxcil("info", model, "--json").stdout)["classes"]


def folder_of(colours, target, *names, split="train"):
    for name in names:
        shutil.copytree(colours / split / name, target / name)
    return target


@pytest.fixture
def model(colours, frozen, tmp_path):
    Classifier(**frozen).learn(folder_of(colours, tmp_path / "first", "red", "green")).save(tmp_path / "model")
    return tmp_path / "model"


def test_the_whole_workflow(colours, frozen, tmp_path):
    model, photos = tmp_path / "my model", folder_of(colours, tmp_path / "photos", "red", "green")
    (photos / "green").rename(photos / ODD_NAME)
    (tmp_path / "names.yaml").write_text("red: a rose\n")
    command = ["learn", model, photos, *set_flags(frozen), "--names", tmp_path / "names.yaml"]
    assert "Learned 20 images." in jaxcil(*command).stdout
    folder_of(colours, photos, "white")
    (photos / "white" / "broken.jpg").write_text("<html>")
    stderr = jaxcil(*command, status=1).stderr
    assert "broken.jpg is not an image" in stderr and "--skip-unreadable" in stderr
    assert classes(model) == {"red": 10, ODD_NAME: 10}
    assert "Learned 10 images. Already knew 20 images." in jaxcil(*command, "--skip-unreadable").stdout
    assert all(text in jaxcil("info", model).stdout for text in (ODD_NAME, "red (a rose)"))

    result = jaxcil(
        "predict", model, photos / "white", "absent.png", photos / "red/0.png", "--json", "--top=2", status=1
    )
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["label"] for line in lines] == ["white"] * 10 + ["red"]
    assert lines[-1]["path"] == str(photos / "red/0.png")
    assert [candidate.keys() for candidate in lines[0]["top"]] == [{"label", "confidence"}] * 2
    assert "broken.jpg" in result.stderr and "absent.png" in result.stderr

    test = folder_of(colours, tmp_path / "test", "red", "black", split="test")
    shutil.copytree(colours / "test" / "green", test / ODD_NAME)
    shutil.copy(colours / "test" / "white" / "0.png", test / "red" / "wrong.png")
    result = jaxcil("eval", model, test, "--json", "--plot", tmp_path / "plot.png")
    evaluation = json.loads(result.stdout)
    assert (evaluation["images"], evaluation["per_class"]) == (9, {"red": 80, ODD_NAME: 100})
    assert "not learned: black" in result.stderr and Image.open(tmp_path / "plot.png").width > 400

    assert "Forgot 10 images. Removed classes: red." in jaxcil("forget", model, photos / "red").stdout
    jaxcil("forget", model, "--class", ODD_NAME)
    assert classes(model) == {"white": 10}


def test_eval_and_forget_say_which_images_were_learned_before(model, colours, tmp_path):
    second = folder_of(colours, tmp_path / "second", "red", "white")
    result = jaxcil("eval", model, folder_of(colours, second, "green", split="test"), "--json")
    assert json.loads(result.stdout)["learned"] == 10 and "has learned 10 of these 14 images" in result.stderr
    jaxcil("learn", model, second)
    (second / "green" / "empty.jpg").touch()
    assert "--skip-unreadable" in jaxcil("forget", model, second, status=1).stderr
    said = jaxcil("forget", model, second, "--skip-unreadable").stdout
    assert "Forgot 24 images. 10 of them came from earlier calls" in said
    assert classes(model) == {"green": 10}


def test_eval_scores_the_class_folders_beside_a_training_split_that_a_table_labels(model, colours, tmp_path):
    source = folder_of(colours, tmp_path / "source" / "test", "red", "green", split="test").parent
    (source / "train").mkdir()
    for number, name in enumerate(["red", "green"]):
        shutil.copy(colours / "train" / name / "0.png", source / "train" / f"photo{number}.png")
    (source / "train.csv").write_text("file,label\nphoto0.png,red\nphoto1.png,green\n")
    evaluation = json.loads(jaxcil("eval", model, source, "--json").stdout)
    assert (evaluation["counts"], evaluation["learned"], evaluation["accuracy"]) == ({"green": 4, "red": 4}, 0, 100)


def test_info_counts_the_images_of_retired_classes_without_naming_them(model):
    jaxcil("forget", model, "--class", "green")
    assert "Images of retired classes: 10" in (shown := jaxcil("info", model).stdout) and "green" not in shown
    assert json.loads(jaxcil("info", model, "--json").stdout)["retired_images"] == 10


def test_a_cache_that_cannot_be_made_stops_learning_but_not_prediction(model, colours, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("JAXCIL_CACHE", str(tmp_path / "file" / "cache"))
    assert "\tred\t" in jaxcil("predict", model, colours / "test/red/0.png").stdout
    assert "Set JAXCIL_CACHE" in jaxcil("learn", model, colours, status=1).stderr


def test_two_learners_at_once_lose_nothing(colours, frozen, tmp_path):
    def learn(name):
        python(
            "-m", "jaxcil", "learn", tmp_path / "model", folder_of(colours, tmp_path / name, name), *set_flags(frozen)
        )

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(learn, ["red", "green"]))
    assert classes(tmp_path / "model") == {"red": 10, "green": 10}


def test_names_that_the_terminal_cannot_show(colours, frozen, tmp_path, monkeypatch):
    Classifier(**frozen).learn([colours / "test/red/0.png"], ["café"]).save(tmp_path)
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "caf\\xe9" in python("-m", "jaxcil", "info", tmp_path).stdout


def test_prediction_works_while_a_learner_holds_the_model(model, colours):
    with snapshots.locked(model):
        assert python("-m", "jaxcil", "predict", model, colours / "test/red/0.png").stdout.split("\t")[1] == "red"


def test_kills_during_a_save_leave_a_whole_model(model, colours, tmp_path):
    command = ["learn", model, folder_of(colours, tmp_path / "second", "white")]
    # Loading takes three checksums, so the fourth comes after the first part is written.
    for function, nth, count in [("_checksum", 4, 2), ("write_json", 1, 2), ("_prune", 2, 3)]:
        stop(command, f"jaxcil.store.snapshots.{function}", nth)
        assert len(Classifier.load(model).learn(tmp_path / "first").classes) == count
    assert "Already knew 10 images." in jaxcil(*command).stdout


def test_repeating_a_killed_forget_leaves_no_older_snapshot(model, tmp_path):
    command = ["forget", model, tmp_path / "first" / "red"]
    stop(command, "jaxcil.store.snapshots._remove", 1)
    assert len(list(model.glob("snapshot-*"))) == 2
    assert "has not learned" in jaxcil(*command, status=1).stderr
    assert len(list(model.glob("snapshot-*"))) == 1 and classes(model) == {"green": 10}


def test_a_disk_that_fills_up_leaves_the_old_model(model, colours, tmp_path):
    limited = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)); import jaxcil.__main__"
    result = python("-c", limited, "learn", model, folder_of(colours, tmp_path / "second", "white"))
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert Classifier.load(model).learn(tmp_path / "first").classes == {"green": 10, "red": 10}


def test_wrong_calls_change_nothing(model, colours, tmp_path):
    assert "its width is 600" in jaxcil("learn", model, colours, "--set", "width=64", status=2).stderr
    assert "something other than" in jaxcil("learn", tmp_path / "first", colours, status=1).stderr
    assert "does not exist" in jaxcil("learn", tmp_path / "new", tmp_path / "typo", status=2).stderr
    assert "holds no jaxcil model" in jaxcil("forget", tmp_path / "new", "--class", "red", status=1).stderr
    assert sorted(path.name for path in tmp_path.glob("*/*") if path.is_dir()) == [
        "green",
        "red",
        "snapshot-000001",
    ]
    assert not (tmp_path / "new").exists()


def test_names_files_hold_text(tmp_path):
    (tmp_path / "names.yaml").write_bytes("007: Bond\r\nno: yes\r\n1.50: café\r\n".encode("utf-8-sig"))
    assert yaml_text.names(tmp_path / "names.yaml") == {"007": "Bond", "no": "yes", "1.50": "café"}
    for content, message in [(b"a,b\n", "on each line"), (b"a: b\na: c", "given twice"), (b"a: caf\xe9", "as UTF-8")]:
        (tmp_path / "names.yaml").write_bytes(content)
        with pytest.raises(UsageError, match=message):
            yaml_text.names(tmp_path / "names.yaml")
