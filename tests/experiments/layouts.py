"""Generated files in each benchmark's real layout, with the real class counts."""

import numpy as np

from jaxcil import yaml_text
from jaxcil.experiments import shots
from jaxcil.experiments.benchmarks import TABLES
from tests import tiny

RNG = np.random.default_rng(0)


def write_picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    tiny.picture(RNG.integers(256, size=3), RNG, (8, 8)).save(path)


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def write_folders(root, classes, train=1):
    for name in classes:
        for path in [*(f"train/{{}}/{at}.jpg" for at in range(train)), "test/{}/b.jpg"]:
            write_picture(root / path.format(name))


def file_names(benchmark, base, made_up):
    """For each class a test image and a training image, and for a new class the five that the real lists name."""
    listed = [[]] * base + np.reshape(shots.standard()[benchmark], (-1, 5)).tolist()
    return [[f"{stem}.jpg" for stem in (made_up(at, 0), made_up(at, 1), *stems)] for at, stems in enumerate(listed)]


def write_cub(root):
    classes = file_names("cub200-official", 100, lambda at, index: f"Bird_{at}_{index}")
    paths = [f"{at + 1:03}.Bird_{at}/{name}" for at, names in enumerate(classes) for name in names]
    sides = [int(index > 0) for names in classes for index in range(len(names))]
    for path in paths:
        write_picture(root / "images" / path)
    for name, column in (("images.txt", paths), ("train_test_split.txt", sides)):
        write_lines(root / name, [f"{at} {value}" for at, value in enumerate(column, 1)])


def write_mini_imagenet(root):
    ids = list(yaml_text.names(TABLES / "mini-imagenet.yaml"))
    files = file_names("mini-imagenet", 60, lambda at, index: f"{ids[at]}9{index:07}")
    for split, rows in (("train", slice(1, None)), ("test", slice(1))):
        names = [name for each in files for name in each[rows]]
        write_lines(root / "split" / f"{split}.csv", ["filename,label", *(f"{name},{name[:9]}" for name in names)])
        for name in names:
            write_picture(root / "images" / name)


def write_cifar(root):
    """All 50,000 rows, with the standard lists' positions in their classes. Two pixels spell each row's number."""
    labels = np.arange(50_000) % 100
    labels[np.ravel(shots.standard()["cifar100"]).astype(int)] = np.repeat(np.arange(60, 100), 5)
    write_lines(root / "fine_label_names.txt", [*(f"thing_{label:02}" for label in range(100)), ""])
    for name, count in (("train.bin", 50_000), ("test.bin", 10_000)):
        records = np.zeros((count, 3074), np.uint8)
        records[:, 1], (records[:, 2], records[:, 3]) = labels[:count], divmod(np.arange(count), 256)
        records.tofile(root / name)


def write_all(root):
    write_cifar(root / "cifar-100-binary")
    write_cub(root / "CUB_200_2011")
    write_mini_imagenet(root / "miniimagenet")
    write_folders(root / "imagenet-r", yaml_text.names(TABLES / "imagenet-r.yaml"))
    write_folders(root / "cub", [f"{c + 1:03}.Bird_{c}" for c in range(200)])
    write_folders(root / "ucf", ["ApplyEyeMakeup", *(f"Sport{c}" for c in range(99)), "YoYo"])
    write_folders(root / "aircraft", [f"7{c:02}-320" for c in range(100)], train=5)
    write_folders(root / "cars", [f"Make_Model_{1900 + c}" for c in range(100)])
    write_folders(root / "food101", [f"dish_{c}" for c in range(100)])
    write_folders(root / "sun", [f"scene_{c}" for c in range(300)])
    return root


def untuned(settings):
    """VILA's settings without training, and so without those that only training reads."""
    return {key: value for key, value in settings.items() if key not in ("rank", "batch_size")} | {"epochs": 0}
