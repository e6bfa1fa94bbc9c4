"""The demo: scikit-learn's handwritten digits, two at a time, with the default pretrained encoders."""

import numpy as np
from sklearn.datasets import load_digits

from jaxcil.data import Dataset, from_memory
from jaxcil.data.examples import Split
from jaxcil.experiments.config import Experiment
from jaxcil.experiments.inputs import Inputs

_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")

# The digits have 8 x 8 pixels, so a small input loses nothing and is four times as fast.
EXPERIMENT = Experiment(
    data="scikit-learn's digits",
    method="vila",
    tasks=5,
    train_per_class=40,
    test_per_class=20,
    settings={
        "epochs": 2,
        "image_size": 112,
        "width": 4096,
        "resize": "squash",
        "templates": "a handwritten {}.",
    },
)


def digits() -> Inputs:
    bunch = load_digits()
    images = (bunch.images * 255 / 16).round().astype(np.uint8)
    examples = from_memory(images, [_NAMES[digit] for digit in bunch.target])
    return Inputs(str(EXPERIMENT.data), Dataset(Split(examples, _NAMES), None))
