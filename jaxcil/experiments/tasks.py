"""Cutting a data set into tasks, the same way for every kind of source."""

import collections
import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcil.data import Dataset, Example
from jaxcil.errors import JaxcilError, UsageError, some
from jaxcil.experiments import shots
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
    source: Sequence[Example]  # All training images in the source's order, to which shot lists refer.
    own_split: bool  # Whether the test images were drawn here, for want of a test split.


def partition(dataset: Dataset, experiment: Experiment) -> Partition:
    train = _by_class(dataset.train.examples, dataset.train.classes)
    if dataset.test is None or not dataset.test.examples:
        if experiment.shot_lists:
            raise UsageError("Shot lists need the data set's own test split. Give the folder that holds both splits.")
        train, test = _hold_out(train)
    elif unknown := [name for name in dataset.test.classes if name not in train]:
        raise JaxcilError(f"These test classes have no training images: {some(unknown)}. Rename or remove them.")
    else:
        test = _by_class(dataset.test.examples, dataset.train.classes)
    return Partition(
        {name: examples[: experiment.train_per_class] for name, examples in train.items()},
        {name: examples[: experiment.test_per_class] for name, examples in test.items()},
        dataset.train.examples,
        own_split=not (dataset.test and dataset.test.examples),
    )


def class_order(classes: Sequence[str], seed: int) -> list[str]:
    """Shuffle the classes as the field does, with NumPy's legacy generator."""
    return [classes[index] for index in np.random.RandomState(seed).permutation(len(classes))]


def make_tasks(images: Partition, experiment: Experiment, seed: int) -> list[Task]:
    names = class_order(list(images.train), seed) if experiment.protocol["shuffle"] else list(images.train)
    tasks = []
    for number, positions in enumerate(_slices(len(names), experiment), start=1):
        classes = [names[position] for position in positions]
        train, test = ([image for name in classes for image in side[name]] for side in (images.train, images.test))
        if experiment.shots and number > 1:
            if lists := experiment.benchmark if experiment.shot_lists == "standard" else experiment.shot_lists:
                train = shots.listed(lists, number, images.source, classes, experiment.shots)
            else:
                train = [image for name in classes for image in _draw(images.train[name], experiment.shots, seed)]
        if not test:
            raise JaxcilError(f"The task of {some(classes)} has no test images. Add some, or make the tasks larger.")
        tasks.append(Task(classes, train, test))
    return tasks


def fingerprint(streams: Sequence[Sequence[Task]]) -> str:
    """Hash each image's content, class, task, side of the split and place in the order, but not its path."""
    content = [
        [[example.label, example.digest.hex()] for example in side]
        for tasks in streams
        for task in tasks
        for side in (task.train, task.test)
    ]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def image_fingerprint(images: Partition) -> str:
    """Hash the images and their classes alone, whatever a seed makes of them."""
    return fingerprint([[Task([], train, images.test[name])] for name, train in images.train.items()])


def _slices(classes: int, experiment: Experiment) -> list[np.ndarray]:
    """Equal tasks, of which the first take any classes left over; or few-shot tasks, of which the last may be short."""
    if experiment.base:
        if experiment.base >= classes:
            raise UsageError(f"A base of {experiment.base} leaves none of the {classes} classes new. Lower --base.")
        return np.split(np.arange(classes), np.arange(experiment.base, classes, experiment.ways))
    if (tasks := experiment.protocol["tasks"]) > classes:
        raise UsageError(f"{classes} classes cannot fill {tasks} tasks. Lower --tasks.")
    return np.array_split(np.arange(classes), tasks)


def _draw(examples: Sequence[Example], count: int, seed: int) -> list[Example]:
    if len(examples) < count:
        raise UsageError(f"{examples[0].label} has only {len(examples)} training images. Lower --shots.")
    return sorted(examples, key=lambda example: _lot(example.digest, seed))[:count]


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


def _lot(digest: bytes, seed: int = SPLIT_SEED) -> bytes:
    """A random rank that depends on no library's generator and on no other image."""
    return hashlib.sha256(seed.to_bytes(4) + digest).digest()
