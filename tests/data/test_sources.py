import json
import shutil
import tracemalloc
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from jaxcil.data import from_memory, open_source
from jaxcil.data.batches import ahead
from jaxcil.data.screening import require_openable
from jaxcil.errors import JaxcilError
from tests import tiny


def contents(split):
    return [(example.label, example.digest, example.load().tobytes()) for example in split.examples]


def write_parquet(path, images, labels, names=None, column="label"):
    table = pa.table({"image": [{"bytes": image, "path": None} for image in images], column: labels})
    if names:
        features = {"image": {"_type": "Image"}, column: {"_type": "ClassLabel", "names": names}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
    return path


def dots(count):
    return [tiny.png(Image.new("RGB", (2, 2), (index, 0, 0))) for index in range(count)]


def test_litter_is_ignored_and_nesting_links_and_capitals_work(colours, tmp_path):
    root = shutil.copytree(colours / "train", tmp_path / "photos")
    for folder in (".ipynb_checkpoints", "__MACOSX/red", "red/.thumbs", "empty"):
        (root / folder).mkdir(parents=True)
    for name in ("notes.txt", "red/Thumbs.db", "red/._0.png", "__MACOSX/red/0.png", "red/.thumbs/0.png"):
        (root / name).write_text("not an image")
    (root / "red" / "9 more").mkdir()
    (root / "red" / "9.png").rename(root / "red" / "9 more" / "A.PNG")
    (root / "red" / "circle").symlink_to(root / "red")
    (root / "white").rename(tmp_path / "elsewhere")
    (root / "white").symlink_to(tmp_path / "elsewhere")
    dataset = open_source(root)
    assert dataset.test is None
    assert dataset.train.classes == sorted(tiny.COLOURS)
    assert contents(dataset.train) == contents(open_source(colours).train)


def test_both_unicode_forms_name_one_class(colours, tmp_path):
    for split, form in (("train", "NFC"), ("val", "NFD")):
        shutil.copytree(colours / "test" / "red", tmp_path / split / unicodedata.normalize(form, "rosé"))
    dataset = open_source(tmp_path)
    assert dataset.train.classes == dataset.test.classes == ["rosé"]


def test_classes_may_be_called_train_and_test(colours, tmp_path):
    for name in ("train", "test", "bus"):
        shutil.copytree(colours / "test" / "red", tmp_path / name)
    assert open_source(tmp_path).train.classes == ["bus", "test", "train"]
    shutil.copytree(colours / "test" / "red", tmp_path / "train" / "steam")
    with pytest.raises(JaxcilError, match="a class or a split"):
        open_source(tmp_path)


def test_every_unreadable_file_is_named(colours, tmp_path):
    root = shutil.copytree(colours / "test", tmp_path / "photos")
    (root / "red" / "empty.jpg").touch()
    (root / "green" / "gone.png").symlink_to(tmp_path / "nothing")
    with pytest.raises(JaxcilError, match=r"(?s)gone\.png cannot be read.*empty\.jpg is not an image"):
        require_openable(open_source(root).train.examples)


def test_a_folder_without_classes_is_refused(colours):
    with pytest.raises(JaxcilError, match="no class folders"):
        open_source(colours / "train" / "red")


def test_parquet_shards_and_splits(tmp_path):
    images, names = dots(6), ["zebra", "unused", "ant"]
    write_parquet(tmp_path / "data" / "train-00001-of-00002.parquet", images[2:4], [0, -1], names, "species")
    write_parquet(tmp_path / "data" / "train-00000-of-00002.parquet", images[:2], [2, 0], names, "species")
    write_parquet(tmp_path / "data" / "validation-00000-of-00001.parquet", images[4:], [0, 1], ["ant", "zebra"])
    write_parquet(tmp_path / "data" / "test-00000-of-00001.parquet", images[:1], [-1], names)  # Labels withheld.
    dataset = open_source(tmp_path)
    assert dataset.train.classes == ["zebra", "ant"]
    found = [(e.label, e.load().getpixel((0, 0))[0]) for e in [*dataset.train.examples, *dataset.test.examples]]
    assert found == [("ant", 0), ("zebra", 1), ("zebra", 2), ("ant", 4), ("zebra", 5)]


@pytest.mark.parametrize(("labels", "classes"), [([10, 2, 10], ["2", "10"]), (["b", "a", None], ["a", "b"])])
def test_parquet_without_class_names(tmp_path, labels, classes):
    assert open_source(write_parquet(tmp_path / "x.parquet", dots(3), labels)).train.classes == classes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((dots(1), [4], ["a"]), "names 1 classes"),
        (([*dots(1), None], [0, 0]), "row 1 .* no image bytes"),
        ((dots(1), [0], None, "kind"), "which column.*SOURCE#kind"),
        ((dots(1), [[0, 1]]), "holds lists"),
        ((dots(1), [-1]), "no labelled images"),
    ],
)
def test_bad_parquet_is_refused(tmp_path, arguments, message):
    with pytest.raises(JaxcilError, match=message):
        open_source(write_parquet(tmp_path / "x.parquet", *arguments))


@pytest.mark.parametrize("labels", [[0, -1, 1, None], [0.0, np.nan, 1.0, -1.0], ["0", "", "1", None]])
def test_unlabelled_parquet_rows_are_left_out_and_counted(tmp_path, labels, caplog):
    path = write_parquet(tmp_path / "x.parquet", dots(4), labels, column="kind")
    assert [example.label for example in open_source(f"{path}#kind").train.examples] == ["0", "1"]
    assert "Left out: 2 unlabelled images." in caplog.text


def test_parquet_splits_are_never_merged(tmp_path, caplog):
    names = ["training_0", "training_1", "testing", "ood_test-00000-of-00001", "train_noisy-00000-of-00002"]
    for name in names:
        write_parquet(tmp_path / f"{name}.parquet", dots(1), [name])
    train, test = open_source(tmp_path)
    assert (train.classes, test.classes) == (names[:2], ["testing"])
    assert "the splits ood_test, train_noisy" in caplog.text


@pytest.mark.parametrize(
    ("shards", "message"),
    [
        (["00-of-03", "02-of-03"], "number 01 is missing"),
        (["01-of-03", "03-of-03"], "number 02 is missing"),
        (["00-of-02-a1b2"], "number 01 is missing"),
        (["00-of-01", "00-of-02", "01-of-02"], "different exports"),
    ],
)
def test_incomplete_parquet_shards_are_refused(tmp_path, shards, message):
    for shard in shards:
        path = write_parquet(tmp_path / f"train-{shard}.parquet", dots(1), [0])
    with pytest.raises(JaxcilError, match=message):
        open_source(tmp_path)
    assert len(open_source(path).train.examples) == 1


def test_stray_parquet_files_among_class_folders(colours, tmp_path):
    root = shutil.copytree(colours / "test", tmp_path / "photos")
    pq.write_table(pa.table({"id": [1, 2], "size": [40, 40]}), root / "index.parquet")
    (root / "red" / "broken.parquet").write_text("half")
    write_parquet(root / "export.parquet", dots(1), [0])
    assert contents(open_source(root).train) == contents(open_source(colours).test)
    write_parquet(root / "train.parquet", dots(1), [0])
    with pytest.raises(JaxcilError, match="both class folders and images in Parquet"):
        open_source(root)


def test_one_image_is_no_source(colours):
    with pytest.raises(JaxcilError, match="one image, without a class"):
        open_source(colours / "train" / "red" / "0.png")


def test_an_opened_source_holds_no_image_in_memory(tmp_path):
    image = tiny.png(tiny.picture((99, 99, 99), np.random.default_rng(0), (128, 128)))
    path = write_parquet(tmp_path / "x.parquet", [image] * 500, [0] * 500)
    tracemalloc.start()
    dataset = open_source(path)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(dataset.train.examples) == 500
    assert held + pa.total_allocated_bytes() < 500 * len(image) / 10


def test_decoding_runs_only_a_bounded_distance_ahead():
    items = iter(range(1000))
    results = ahead(lambda item: -item, items, distance=10)
    assert [next(results) for _ in range(5)] == [0, -1, -2, -3, -4]
    assert next(items) == 15


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        ([np.zeros((4, 4, 3))], None, "must be uint8"),
        ([np.zeros((4, 4), np.uint8)], [None], "not None"),
        ([np.zeros((4, 4), np.uint8)], "cat", "as a list"),
        ([np.zeros((4, 4), np.uint8)], ["a", "b"], "1 images but 2 labels"),
    ],
)
def test_bad_images_in_memory_are_refused(images, labels, message):
    with pytest.raises(JaxcilError, match=message):
        from_memory(images, labels)
