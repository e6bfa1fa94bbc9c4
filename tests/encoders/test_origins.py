"""A saved model is tied to its checkpoints' content, and not to their place."""

import json
import os
import shutil

import pytest

from jaxcil import Classifier
from jaxcil.errors import JaxcilError
from tests import tiny
from tests.support import command_line


def learned_in(folder, weights, colours):
    shutil.copytree(weights, folder / "weights")
    model = Classifier(encoders=str(folder / "weights"), width=64).learn(colours)
    model.save(folder / "model")
    return model.predict(colours / "test/red")


def edit(path, change):
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content, sort_keys=True, indent=3))


@pytest.mark.parametrize(
    ("section", "key", "value", "fact"),
    [
        ("pretrained_cfg", "mean", [0.1, 0.2, 0.3], "mean"),
        ("pretrained_cfg", "crop_pct", 0.5, "short side"),
        ("pretrained_cfg", "interpolation", "bilinear", "interpolation"),
        ("model_args", "num_heads", 1, "image heads"),
    ],
)
def test_a_configuration_may_change_only_where_features_do_not(vit, colours, tmp_path, section, key, value, fact):
    before, config = learned_in(tmp_path, vit, colours), tmp_path / "weights/config.json"
    edit(config, lambda content: content.update(comment="harmless"))
    assert Classifier.load(tmp_path / "model").predict(colours / "test/red") == before
    edit(config, lambda content: content[section].update({key: value}))
    with pytest.raises(JaxcilError, match=f"{fact} was .* and is now"):
        Classifier.load(tmp_path / "model").predict(colours / "test/red")


def test_another_tokenizer_is_refused(clip, colours, tmp_path):
    learned_in(tmp_path, clip, colours)
    edit(tmp_path / "weights/vocab.json", lambda words: words.update(a=words["b"], b=words["a"]))
    with pytest.raises(JaxcilError, match=r"another tokenizer.*vocab\.json"):
        Classifier.load(tmp_path / "model").learn([colours / "test/red/0.png"], ["crab"])


@pytest.mark.parametrize("name", ["laptop", os.fsdecode(b"caf\xe9")])
def test_a_model_and_its_weights_move_together(vit, colours, tmp_path, name):
    before = learned_in(tmp_path / name, vit, colours)
    (tmp_path / name).rename(tmp_path / "server")
    (tmp_path / name / "weights").mkdir(parents=True)
    tiny.write_vit(tmp_path / name / "weights", seed=9)  # Others take their old place.
    assert Classifier.load(tmp_path / "server/model").predict(colours / "test/red") == before


def test_weights_that_move_alone_are_named_once(vit, colours, tmp_path):
    before, model = learned_in(tmp_path, vit, colours), tmp_path / "model"
    old, new = tmp_path / "weights", (tmp_path / "weights").rename(tmp_path / "a=b")
    refused = command_line("predict", model, colours / "test/red")
    assert refused.returncode == 1 and f"--weights {old}=PATH" in refused.stderr
    assert "names are" in command_line("predict", model, colours, "--weights", f"typo={new}").stderr

    Classifier.load(model, checkpoints={str(old): str(new)}).save(tmp_path / "copy")
    assert Classifier.load(tmp_path / "copy").predict(colours / "test/red") == before
    assert command_line("learn", model, colours, "--weights", f"{old}={new}").returncode == 0  # Nothing is new.
    assert Classifier.load(model).predict(colours / "test/red") == before
