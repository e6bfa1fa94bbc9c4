"""Data sets that tensorflow-datasets really prepared. It does so in another process, as it would for a user."""

import importlib.util
import json

import pytest

from jaxcil.data import open_source
from tests.cli.test_run import arguments
from tests.experiments.layouts import untuned
from tests.support import on_devices, python

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("tensorflow_datasets"), reason="needs the tfds extra")

FORMATS = ["tfrecord", "array_record"]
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

class Birds(Colours):  # With the features of caltech_birds2011.
    def _info(self):
        features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(num_classes=6)}
        features |= {"image/filename": tfds.features.Text(), "label_name": tfds.features.Text()}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _generate_examples(self, split):
        for key, row in super()._generate_examples(split):
            labels = {"label": names.index(row["label"]), "label_name": ""}
            yield key, {"image": row["image"], "image/filename": key, **labels}

Birds.code_path = Colours.code_path = images  # A builder outside any file has to be told where it lives.
for file_format in sys.argv[3:]:
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    Colours(data_dir=target / file_format, file_format=file_format).download_and_prepare(download_config=config)
Birds(data_dir=target / "tfrecord").download_and_prepare(download_config=config)
"""


@pytest.fixture(scope="module")
def prepared(colours, tmp_path_factory):
    target = tmp_path_factory.mktemp("tfds")
    result = python("-c", PREPARE, colours, target, *FORMATS)
    assert result.returncode == 0, result.stderr
    return target


def test_ids_restore_the_original_order_and_name_numbered_classes(prepared, colours, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(prepared / "tfrecord"))
    on_devices(1, check_order_and_names, str(colours), "birds")  # tfds reads that variable on import.


def check_order_and_names(colours, name):
    ours, original = (open_source(source).train for source in (f"tfds:{name}", colours))
    assert ours.classes == original.classes
    assert [(each.name.split("/")[-2:], each.label) for each in ours.examples] == [
        (each.name.split("/")[-2:], each.label) for each in original.examples
    ]


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_run_reads_a_prepared_data_set(prepared, small, tmp_path, monkeypatch, file_format):
    assert len(list((prepared / file_format).glob(f"colours/1.0.0/*train.{file_format}-*"))) == 2
    monkeypatch.setenv("TFDS_DATA_DIR", str(prepared / file_format))
    result = python("-m", "jaxcil", *arguments("tfds:colours", untuned(small), tmp_path))
    assert result.returncode == 0, result.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["split"]["train_images"], results["split"]["test_images"]) == (60, 24)
    assert results["runs"][0]["tasks"] == [["black", "green"], ["red", "white"], ["yellow", "dark_blue"]]
    assert results["last"] == 100
