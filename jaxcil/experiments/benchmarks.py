"""The papers' data sets: where each is kept, which of its classes count, and what they are called."""

import dataclasses
import logging
import os
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxcil import yaml_text
from jaxcil.data import Dataset, open_source
from jaxcil.data.examples import Split, numbered
from jaxcil.errors import JaxcilError, UsageError, some, suggest

TABLES = Path(__file__).parent / "tables"

_LAMDA = "the LAMDA group's archive, linked from github.com/LAMDA-CL/C3Box"
_log = logging.getLogger(__name__)


def _expand(pattern: str) -> tuple[str, ...]:
    """Every way to pick one word from each (a|b) in a template."""
    if not (choice := re.search(r"\((.*?)\)", pattern)):
        return (" ".join(pattern.split()),)
    return tuple(text for word in choice[1].split("|") for text in _expand(pattern.replace(choice[0], word, 1)))


@dataclasses.dataclass(frozen=True)
class Benchmark:
    folder: str  # Under the data folder.
    origin: str
    classes: int  # The first so many by name.
    images: tuple[int, int]  # The paper's training and test counts.
    patterns: tuple[str, ...]  # The templates of VILA's authors.
    tfds: str | None = None
    spell: Callable[[str], str] = str
    table: str | None = None  # Of names, for classes that go by WordNet ids.

    @property
    def templates(self) -> list[str]:
        return [template for pattern in self.patterns for template in _expand(pattern)]

    @property
    def home(self) -> Path:
        return Path(os.environ.get("JAXCIL_DATA") or "data").expanduser() / self.folder

    def is_papers(self, train: int, test: int) -> bool:
        """Say whether these are the paper's counts. Papers do not state every count, so 1 % is allowed."""
        return np.allclose((train, test), self.images, rtol=0.01, atol=0)

    def locate(self) -> str:
        """Find the paper's own files if they are there, or else the copy that tensorflow-datasets can fetch."""
        if self.home.exists():
            return str(self.home)
        if not self.tfds:
            raise JaxcilError(f"There is no data set in {self.home}. {self._advice()}")
        _log.info("There is no data set in %s, so tfds:%s stands in for it.", self.home, self.tfds)
        return f"tfds:{self.tfds}"

    def open(self, source: str) -> Dataset:
        try:
            train, test = open_source(source)
        except JaxcilError as error:
            raise type(error)(f"{error} {self._advice()}") from None
        classes = sorted(train.classes)
        if len(classes) < self.classes:
            raise JaxcilError(f"{source} has {len(classes)} classes, not {self.classes}. {self._advice()}")

        def subset(split: Split) -> Split:
            kept = set(classes[: self.classes])
            return numbered([example for example in split.examples if example.label in kept], classes)

        return Dataset(subset(train), test and subset(test))

    def names(self, classes: list[str]) -> dict[str, str]:
        table = yaml_text.names(TABLES / self.table) if self.table else {}
        nameless = [name for name in classes if re.fullmatch(r"n?\d+", name) and name not in table]
        if len(nameless) > len(classes) / 2:
            raise UsageError(
                f"These classes have no names: {some(nameless)}. Set `names` to a file of `class: readable name` lines."
            )
        return {name: table.get(name, self.spell(name)) for name in classes}

    def _advice(self) -> str:
        return f"Get {self.origin}, and unpack it as {self.folder} in ./data, or in the folder that JAXCIL_DATA names."


_BIRD = ("a photo of a {}, a type of bird.",)
BENCHMARKS = {
    "cifar100": Benchmark(
        "cifar-100-binary",
        "the binary version from www.cs.toronto.edu/~kriz/cifar.html",
        100,
        (50_000, 10_000),
        (
            "a (|blurry|black and white|low contrast|high contrast|bad|good) photo of (a|the) {}.",
            "a photo of (a|the) (small|big) {}.",
        ),
        tfds="cifar100",
    ),
    "imagenet-r": Benchmark(
        "imagenet-r",
        _LAMDA,
        200,
        (24_000, 6_000),
        (
            "(itap of a|a bad photo of the|a origami|art of the) {}.",
            "a photo of the (large|small) {}.",
            "a {} in a video game.",
        ),
        tfds="imagenet_r",
        table="imagenet-r.yaml",
    ),
    "cub200": Benchmark("cub", _LAMDA, 200, (9_430, 2_358), _BIRD, tfds="caltech_birds2011"),
    "cub200-official": Benchmark(
        "CUB_200_2011",
        "CUB_200_2011.tgz from www.vision.caltech.edu/datasets/cub_200_2011",
        200,
        (5_994, 5_794),
        _BIRD,
        tfds="caltech_birds2011",
    ),
    "ucf101": Benchmark(
        "ucf",
        _LAMDA,
        100,
        (10_053, 2_639),
        ("a (photo|video|example|demonstration) of (a|the) person (|using|doing|during|performing|practicing) {}.",),
        spell=lambda name: re.sub("(?<=[a-z])(?=[A-Z])", " ", name),
    ),
    "aircraft": Benchmark("aircraft", _LAMDA, 100, (6_667, 3_333), ("a photo of (a|the) {}, a type of aircraft.",)),
    "cars": Benchmark(
        "cars",
        _LAMDA,
        100,
        (4_135, 4_083),
        ("a photo of (a|the|my|my dirty|my clean|my new|my old) {}.", "i love my {}!"),
    ),
    "food101": Benchmark("food101", _LAMDA, 100, (79_998, 20_012), ("a photo of {}, a type of food.",), tfds="food101"),
    "sun397": Benchmark("sun", _LAMDA, 300, (72_870, 18_179), ("a photo of (a|the) {}.",)),
    "mini-imagenet": Benchmark(
        "miniimagenet",
        "the archive linked from github.com/icoz69/CEC-CVPR2021",
        100,
        (50_000, 10_000),
        ("a photo of a {}.",),
        table="mini-imagenet.yaml",
    ),
}


def known(name: str) -> str:
    if name not in BENCHMARKS:
        raise ValueError(suggest(name, BENCHMARKS).rstrip("."))
    return name
