"""Data sets that tensorflow-datasets really prepared. It does so in another process, as it would for a user."""

import importlib.util
import json

import pytest

from tests.cli.test_run import arguments
from tests.support import python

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
            "coarse_label": tfds.features.ClassLabel(num_classes=1),
            "label": tfds.features.ClassLabel(names=names),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, manager):
        return {"train": self._generate_examples("train"), "validation": self._generate_examples("test")}

    def _generate_examples(self, split):
        for path in sorted((images / split).glob("*/*")):
            yield str(path.relative_to(images)), {"image": path, "coarse_label": 0, "label": path.parent.name}

Colours.code_path = images  # A builder outside any file has to be told where it lives.
for file_format in sys.argv[3:]:
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    Colours(data_dir=target / file_format, file_format=file_format).download_and_prepare(download_config=config)
"""


@pytest.fixture(scope="module")
def prepared(colours, tmp_path_factory):
    target = tmp_path_factory.mktemp("tfds")
    result = python("-c", PREPARE, colours, target, *FORMATS)
    assert result.returncode == 0, result.stderr
    return target


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_run_reads_a_prepared_data_set(prepared, small, tmp_path, monkeypatch, file_format):
    assert len(list((prepared / file_format).glob(f"colours/1.0.0/*train.{file_format}-*"))) == 2
    monkeypatch.setenv("TFDS_DATA_DIR", str(prepared / file_format))
    result = python("-m", "jaxcil", *arguments("tfds:colours", small | {"epochs": 0}, tmp_path))
    assert result.returncode == 0, result.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["split"]["train_images"], results["split"]["test_images"]) == (60, 24)
    assert results["runs"][0]["tasks"] == [["black", "green"], ["red", "white"], ["yellow", "dark_blue"]]
    assert results["last"] == 100
