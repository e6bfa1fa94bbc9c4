"""Data sets that tensorflow-datasets really prepared. It does so in another process, as it would for a user."""

import importlib.util
import json
from pathlib import Path

import pytest

from jaxcil.data import open_source
from tests.cli.test_run import arguments
from tests.experiments.layouts import untuned
from tests.support import command_line, on_devices, python

pytestmark = [
    pytest.mark.extras,
    pytest.mark.skipif(not importlib.util.find_spec("tensorflow_datasets"), reason="needs the tfds extra"),
]

PREPARE = """
import pathlib, sys
import tensorflow_datasets as tfds

images, target = map(pathlib.Path, sys.argv[1:3])
names = sorted(path.name for path in (images / "train").iterdir())

class Colours(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(),
            "id": tfds.features.Text(),
            "coarse_label": tfds.features.ClassLabel(num_classes=1),
            "label": tfds.features.ClassLabel(names=names),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, manager):
        return {"train": self._generate_examples("train"), "validation": self._generate_examples("test")}

    def _generate_examples(self, split):
        for path in sorted((images / split).glob("*/*")):
            key = str(path.relative_to(images))
            yield key, {"image": path, "id": key, "coarse_label": 0, "label": path.parent.name}

class Paints(Colours):
    pass

class Birds(Colours):  # With the features of caltech_birds2011.
    def _info(self):
        features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(num_classes=6)}
        features |= {"image/filename": tfds.features.Text(), "label_name": tfds.features.Text()}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _generate_examples(self, split):
        for key, row in super()._generate_examples(split):
            labels = {"label": names.index(row["label"]), "label_name": ""}
            yield key, {"image": row["image"], "image/filename": key, **labels}

config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
for builder, file_format in [(Colours, "tfrecord"), (Paints, "array_record"), (Birds, "tfrecord")]:
    builder.code_path = images  # A builder outside any file has to be told where it lives.
    builder(data_dir=target, file_format=file_format).download_and_prepare(download_config=config)
"""


def test_prepared_data_sets_are_read(colours, small, tmp_path, monkeypatch):
    result = python("-c", PREPARE, colours, prepared := tmp_path / "tfds")
    assert result.returncode == 0, result.stderr
    for name, file_format in [("colours", "tfrecord"), ("paints", "array_record")]:
        assert len(list(prepared.glob(f"{name}/1.0.0/*train.{file_format}-*"))) == 2
    monkeypatch.setenv("TFDS_DATA_DIR", str(prepared))  # tfds reads that variable on import.
    on_devices(1, check_all, str(colours), untuned(small), str(tmp_path))


def check_all(colours, settings, out):
    check_order_and_names(colours, "birds")
    for name in ("colours", "paints"):
        check_run(name, settings, Path(out, name))


def check_order_and_names(colours, name):
    """Ids restore the original order, and name numbered classes."""
    ours, original = (open_source(source).train for source in (f"tfds:{name}", colours))
    assert ours.classes == original.classes
    assert [(each.name.split("/")[-2:], each.label) for each in ours.examples] == [
        (each.name.split("/")[-2:], each.label) for each in original.examples
    ]


def check_run(name, settings, out):
    result = command_line(*arguments(f"tfds:{name}", settings, out))
    assert result.returncode == 0, result.stderr
    results = json.loads((out / "results.json").read_text())
    assert (results["split"]["train_images"], results["split"]["test_images"]) == (60, 24)
    assert results["runs"][0]["tasks"] == [["black", "green"], ["red", "white"], ["yellow", "dark_blue"]]
    assert results["last"] == 100
