import logging
import os
import pickle

import pytest

from jaxcil.data import given, open_source
from jaxcil.data.names import require_distinct
from jaxcil.errors import JaxcilError
from jaxcil.experiments.config import Experiment
from jaxcil.experiments.tasks import partition
from tests.data.making import found, image, write
from tests.support import command_line

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training", "Testing"),
        ("training_set", "test_set"),
        ("TrainData", "ValData"),
        ("trainset", "testset"),
        ("Train Images", "Test Images"),
        ("trainval", "test"),
        ("ｔｒａｉｎ", "ＴＥＳＴ　Ｓｅｔ"),  # Full-width, as a Japanese keyboard types them.
        ("train2017", "val2017"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train/images", "valid/images"),
        ("download/birds/train", "download/birds/dev"),
    ],
)
def test_splits_go_by_many_names(tmp_path, train, test):
    write(tmp_path, [f"{train}/cat/1.png", f"{train}/dog/2.png", f"{test}/cat/3.png"])
    assert found(tmp_path) == ("cat:1 dog:2", "cat:3")


@pytest.mark.parametrize(
    ("images", "train", "test"),
    [
        ("cat/train/1 cat/test/2 dog/Train/3 dog/test/4", "cat:1 dog:3", "cat:2 dog:4"),
        ("train/a/1 train_noisy/a/2 test/a/3 ood_test/a/4 val/a/5", "a:1", "a:3"),
        ("train/a/1 ood_test/a/2", "a:1", ""),
        ("train/a/1 test/2 val/a/3", "a:1", "a:3"),
        ("train/a/1 test/2", "a:1", ""),
        ("train/a/1 test/unknown/2", "a:1", ""),
        ("train/a/1 test/test/2", "a:1", ""),
        ("train/a/1 test/a/2 single_prediction/3", "a:1", "a:2"),
        ("train/a/images/1 train/b/images/2 val/images/3", "a:1 b:2", ""),
        ("train/train/1 train/bus/2 test/train/3 test/bus/4", "bus:2 train:1", "bus:4 train:3"),
        ("train/train/1 train/bus/2", "bus:2 train:1", None),
        ("bullet_train/1 test_tube/2", "bullet_train:1 test_tube:2", None),
        ("bullet_train/red/1 bus/2", "bullet_train:1 bus:2", None),
        ("train_hall/a/1 test_lab/a/2 bus/a/3", "bus:3 test_lab:2 train_hall:1", None),
        ("train/1 steam_train/2", "steam_train:2 train:1", None),
        ("train/unknown/1", "unknown:1", None),
        ("emu/1 emu/2", "emu:1 emu:2", None),
        ("emu/1 emu/2 emu/more/3", "emu:1 emu:2 emu:3", None),
        ("cat/2023/1 cat/2024/2 dog/2023/3", "cat:1 cat:2 dog:3", None),
        ("images/cat/1 images/dog/2 cover", "cat:1 dog:2", None),
        ("photos/1 screenshots/2", "photos:1 screenshots:2", None),
        ("trash/1 glass/2 #recycle/glass/3 @Recycle/4 glass/$RECYCLE.BIN/5 .Trash-1000/6", "glass:2 trash:1", None),
    ],
)
def test_layouts_with_one_reading(tmp_path, images, train, test):
    assert found(write(tmp_path, [f"{path}.png" for path in images.split()])) == (train, test)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ("birds/emu/1 birds/kea/2", r"give \S+/birds\."),
        ("a/b/birds/emu/1 a/b/birds/kea/2", r"give \S+/a/b/birds\."),
        ("images/emu/1 images/kea/2 docs/3", r"give \S+/images\."),
        ("birds/emu/1 birds/kea/2 docs/3", r"give \S+/birds\."),
        ("train_2023/1 test_2024/2", "train_2023 has no class folders"),
        ("train/1 test/2", "train has no class folders"),
        ("train/1 test/2 images/3", "train has no class folders"),
        ("images/train/1 images/val/2", "train has no class folders"),
        ("train/images/1 valid/images/2", "no class folders, only images"),
        ("images/1 masks/2", "no class folders, only images, masks"),
        ("images_001/1 images_002/2", "no class folders"),
        ("1 2 3 thumbnails/4", "no class folders"),
        ("flu/images/1 flu/masks/2 well/images/3", "holds masks"),
        ("train/a/1 Training/a/2 test/a/3", "several training splits"),
        ("train/a/1 val/a/2 validation/a/3", "several validation splits"),
        ("val/a/1 test/a/2", "no train split"),
        ("cat/train/1 cat/test/2 dog/3", "not all of .*dog"),
        ("x/train/a/1 x/train/b/2 x/test/a/3 y/train/a/4", "data sets with splits of their own"),
        ("Emu/1 emu/2", "'Emu' and the class 'emu'"),
        ("train/Emu/1 test/emu/2", "'Emu' and the class 'emu'"),
    ],
)
def test_layouts_with_no_or_two_readings_are_refused(tmp_path, images, message):
    with pytest.raises(JaxcilError, match=message):
        open_source(write(tmp_path, [f"{path}.png" for path in images.split()]))


def test_an_unlabelled_test_split_is_not_scored_but_a_run_holds_images_out(tmp_path):
    write(tmp_path, "train/a/1.png train/a/2.png test/3.png")
    with pytest.raises(JaxcilError, match="no labels"):
        given.labelled(tmp_path, None, test=True)
    images = partition(open_source(tmp_path), Experiment(data=str(tmp_path)))
    assert (images.own_split, len(images.train["a"]), len(images.test["a"])) == (True, 1, 1)


@pytest.mark.parametrize(
    "pair", [("llama ", "llama"), ("cat.", "cat"), ("sea lion", "Sea_Lion"), ("ｅｍｕ", "emu"), ("emu\u200b", "emu")]
)
def test_near_names_are_refused_unless_the_model_has_both(pair):
    with pytest.raises(JaxcilError, match="differ only in"):
        require_distinct(pair)
    with pytest.raises(JaxcilError, match="The model's class"):
        require_distinct(pair[:1], known=pair[1:])
    require_distinct([*pair, "a", "A", "A+", "A-"], known=pair)


def test_images_go_by_content_and_one_line_counts_the_rest(tmp_path, caplog):
    write(tmp_path, "train/a/1 train/a/2.jpg_large train/b/3.png?w=9 train/4.png test/5.png val/a/6.png")
    others = {"x.NEF": image("TIFF"), "y.nef": image("TIFF"), "z.dcm": bytes(128) + b"DICM", "notes": "BMW " * 20}
    write(tmp_path / "train" / "a", **others)
    os.mkfifo(tmp_path / "train" / "a" / "pipe.png")
    with caplog.at_level(logging.INFO, "jaxcil"):
        assert found(tmp_path) == ("a:1 a:2 b:3", "a:6")
    assert caplog.messages == [
        f"{tmp_path}: 3 images of 2 classes in train, and 1 in val to test on, from class folders. Left out: "
        f"1 unlabelled image in test; 1 image without a class ({tmp_path}/train/4.png); "
        "4 other files (2 .nef, 1 without a suffix, 1 .dcm)."
    ]
    assert len(list(given.stream(tmp_path))) == 6
    assert "4 other files" in caplog.messages[-1]


def test_the_command_line_shows_what_was_found(colours, vit, tmp_path):
    result = command_line("learn", tmp_path / "model", colours, "--set", f"encoders=[{vit}]", "--set", "width=64")
    assert "60 images of 6 classes in train, and 24 in test" in result.stderr


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a/1.png": POINTER, "b/2.png": image()}, "git lfs pull"),
        ({"data/train.parquet": POINTER, "assets/logo.png": image()}, "git lfs pull"),
        ({"labels.csv": POINTER, "images/1.png": image()}, "git lfs pull"),
        ({"photos.zip": POINTER}, "git lfs pull"),
        ({"cifar-10-batches-py/data_batch_1": pickle.dumps({}, 2)}, "binary version"),
        ({"photos.7z": b"7z\xbc\xaf"}, "Unpack it"),
        ({"photos": b"Rar!\x1a\x07"}, "Unpack it"),
        ({"photos.zip": b"PK"}, "Give it as the source"),
        ({"labels.xlsx": b"PK\x03\x04", "images/1.png": image()}, "save it as CSV"),
        ({"Sheet.xlsx": b"PK\x03\x04", "skin/1.png": image()}, "one class skin, but .*Sheet.xlsx"),
        ({"Annotations/1.xml": "<box/>", "frames/1.png": image()}, "one class frames, but"),
        ({"a/1.dng": image("TIFF")}, "raw file. Convert"),
    ],
)
def test_what_is_not_read_is_named_with_its_cure(tmp_path, files, message):
    with pytest.raises(JaxcilError, match=message):
        open_source(write(tmp_path, **files))


@pytest.mark.parametrize("images", ["1.png a/2.png", "birds/emu/1.png birds/kea/2.png", "Emu/1.png emu/2", "1.png 2"])
def test_any_folder_can_be_forgotten_or_predicted(tmp_path, images):
    write(tmp_path, images)
    assert len(given.to_forget(tmp_path, None)) == len(list(given.stream(tmp_path))) == 2
