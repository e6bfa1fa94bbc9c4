"""Cutting a data set into tasks, the same way for every kind of source."""

import collections
import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcil.data import Dataset, Example
from jaxcil.errors import JaxcilError, UsageError, some
from jaxcil.experiments.config import Experiment

TEST_SHARE = 0.2
SPLIT_SEED = 0  # One split serves all seeds, so that their results can be averaged.


class Task(NamedTuple):
    classes: list[str]
    train: list[Example]
    test: list[Example]


class Partition(NamedTuple):
    """The images of an experiment, by class. The classes are in the source's order."""

    train: dict[str, list[Example]]
    test: dict[str, list[Example]]
    own_split: bool  # Whether the test images were drawn here, for want of a test split.


def partition(dataset: Dataset, experiment: Experiment) -> Partition:
    train = _by_class(dataset.train.examples, dataset.train.classes)
    if dataset.test is None:
        train, test = _hold_out(train)
    elif unknown := [name for name in dataset.test.classes if name not in train]:
        raise JaxcilError(f"These test classes have no training images: {some(unknown)}. Rename or remove them.")
    else:
        test = _by_class(dataset.test.examples, dataset.train.classes)
    return Partition(
        {name: examples[: experiment.train_per_class] for name, examples in train.items()},
        {name: examples[: experiment.test_per_class] for name, examples in test.items()},
        own_split=dataset.test is None,
    )


def class_order(classes: Sequence[str], seed: int) -> list[str]:
    """The field's order, which comes from NumPy's legacy generator."""
    return [classes[index] for index in np.random.RandomState(seed).permutation(len(classes))]


def make_tasks(images: Partition, experiment: Experiment, seed: int) -> list[Task]:
    """Consecutive slices of the class order. If they cannot be equal, the first ones get a class more."""
    names = class_order(list(images.train), seed) if experiment.shuffle else list(images.train)
    if experiment.tasks > len(names):
        raise UsageError(f"{len(names)} classes cannot fill {experiment.tasks} tasks. Lower --tasks.")
    tasks = []
    for positions in np.array_split(np.arange(len(names)), experiment.tasks):
        classes = [names[position] for position in positions]
        train, test = ([image for name in classes for image in side[name]] for side in (images.train, images.test))
        if not test:
            raise JaxcilError(f"The task of {some(classes)} has no test images. Add some, or lower --tasks.")
        tasks.append(Task(classes, train, test))
    return tasks


def fingerprint(images: Partition) -> str:
    """Changes with any image's content, class, side of the split or place in the order; not with paths."""
    content = [
        [[name, [example.digest.hex() for example in examples]] for name, examples in side.items()]
        for side in (images.train, images.test)
    ]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def _by_class(examples: Sequence[Example], classes: Sequence[str]) -> dict[str, list[Example]]:
    groups = collections.defaultdict(list)
    for example in examples:
        groups[example.label].append(example)
    return {name: groups[name] for name in classes}


def _hold_out(groups: dict[str, list[Example]]) -> tuple[dict[str, list[Example]], dict[str, list[Example]]]:
    """A fifth of each class. The draw goes by content, so copies of an image never land on both sides."""
    train, test = {}, {}
    for name, examples in groups.items():
        distinct = sorted({example.digest for example in examples}, key=_lot)
        count = max(1, round(TEST_SHARE * len(distinct))) if len(distinct) > 1 else 0
        held = set(distinct[:count])
        train[name] = [example for example in examples if example.digest not in held]
        test[name] = [example for example in examples if example.digest in held]
    return train, test


def _lot(digest: bytes) -> bytes:
    return hashlib.sha256(SPLIT_SEED.to_bytes(4) + digest).digest()
