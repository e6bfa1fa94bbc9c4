"""Two tasks of unequal classes, whose images need no resizing."""

import numpy as np

from jaxcil import Classifier, methods
from jaxcil.data import from_memory
from jaxcil.store.features import FeatureCache
from tests import tiny

NAMES = [method.name for method in methods.BUILT_IN]
CLASSES = ["dark_blue", "green", "red", "black", "white", "yellow"]
LABELS = np.repeat(np.arange(6), [6, 4, 2, 3, 5, 4])
TASKS = [slice(0, 12), slice(12, 24)]


def pictures(labels, seed, size=(tiny.SIDE, tiny.SIDE)):
    rng = np.random.default_rng(seed)
    return np.stack([tiny.picture(tiny.COLOURS[CLASSES[label]], rng, size) for label in labels])


TRAIN, TEST = pictures(LABELS, 0), pictures(range(6), 1)


def uncached(model):
    return model.context(FeatureCache(reads=False, writes=False))


def taught(name, settings, train=TRAIN):
    model = Classifier(name, **settings)
    examples = [each._replace(label=CLASSES[label]) for each, label in zip(from_memory(train), LABELS, strict=True)]
    for task in TASKS:
        model.learn_task(examples[task], uncached(model))
    return model
