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


def write_lists(root, base, ways, entries):
    """`entries` has each class's lines."""
    for task, start in enumerate(range(base, len(entries), ways), start=2):
        write_lines(
            root / "lists" / f"session_{task}.txt", [line for lines in entries[start : start + ways] for line in lines]
        )


def write_cub(root):
    """A base class has one training image. A new one has six, of which the lists name the last five."""
    paths = [[f"{c + 1:03}.Bird_{c}/Bird_{c}_{i}.jpg" for i in range(2 if c < 100 else 7)] for c in range(200)]
    flat = [path for each in paths for path in each]
    for path in flat:
        write_picture(root / "images" / path)
    write_lines(root / "images.txt", [f"{at} {path}" for at, path in enumerate(flat, 1)])
    write_lines(
        root / "train_test_split.txt", [f"{at} {int(not path.endswith('_0.jpg'))}" for at, path in enumerate(flat, 1)]
    )
    write_lists(root, 100, 10, [[f"CUB_200_2011/images/{path}" for path in each[2:]] for each in paths])


def write_mini_imagenet(root):
    ids = list(yaml_text.names(TABLES / "mini-imagenet.yaml"))
    files = [[f"{id}{i:08}.jpg" for i in range(2 if at < 60 else 7)] for at, id in enumerate(ids)]
    for split, rows in (("train", slice(1, None)), ("test", slice(1))):
        names = [name for each in files for name in each[rows]]
        write_lines(root / "split" / f"{split}.csv", ["filename,label", *(f"{name},{name[:9]}" for name in names)])
        for name in names:
            write_picture(root / "images" / name)
    write_lists(root, 60, 5, [[f"MINI-ImageNet/train/{name[:9]}/{name}" for name in each[2:]] for each in files])


def write_cifar(root):
    """All 50,000 rows, with the standard lists' positions in their classes. Two pixels spell each row's number."""
    labels = np.arange(50_000) % 100
    labels[np.ravel(shots._CIFAR100)] = np.repeat(np.arange(60, 100), 5)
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
