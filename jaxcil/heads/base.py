"""What a head is: settings, and functions over a state that it fits to features in closed form."""

import abc
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import softmax

from jaxcil import trees
from jaxcil.devices import Need
from jaxcil.progress import Progress
from jaxcil.settings import Settings

Features = Float[np.ndarray, "rows dim"]
Labels = Int[np.ndarray, " rows"]  # Each row's class, or -1 if it belongs to none.


class Workload(NamedTuple):
    """The size of a job."""

    first_images: int  # Training images in the first task.
    images: int  # All training and test images.
    classes: int
    largest_task: int  # In training images.
    tasks: int | None = None


class Job(Protocol):
    """What a head may know of its surroundings."""

    @property
    def seed(self) -> int: ...
    @property
    def counts(self) -> Int[np.ndarray, " classes"]: ...  # Each class's rows, once the step is done.
    @property
    def capacity(self) -> int: ...  # How many classes to allocate for.
    @property
    def workload(self) -> Workload | None: ...  # An experiment knows it in advance.
    @property
    def progress(self) -> Progress: ...


class Head[State](Settings, abc.ABC):
    """A head that can take rows out exactly also has `remove`, with the arguments of `add`.

    One that can join two states over the same classes has `merge(first, second, first_counts, second_counts)`.
    """

    def start(self, features: Features, labels: Labels, job: Job) -> State | None:
        """Make the state before any rows. These are the first task's, which `add` gets next."""
        return None

    @abc.abstractmethod
    def add(self, state: State, features: Features, labels: Labels, job: Job) -> State:
        """Learn more rows, perhaps of new classes. The old state may be consumed."""

    @abc.abstractmethod
    def scores(self, state: State, features: Float[Array, "rows dim"]) -> Float[Array, "rows columns"]:
        """Score each class; higher is likelier. This is jitted, and columns past the last class are ignored."""

    def parameters(self, state: State) -> Any:
        """Gather the arrays that `scores` gets as its state."""
        return trees.scoring_part(state)

    def select(self, state: State, columns: Int[np.ndarray, " kept"]) -> State:
        """Keep these classes. By default, every array of the state has a row for each class."""
        return jax.tree.map(lambda table: table[columns], state)

    def restore(self, saved: Any) -> State:
        """Rebuild the state from its saved form, which has NumPy arrays, and dictionaries for named tuples."""
        return saved

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores into rows that sum to 1."""
        return softmax(scores, axis=1)

    def why_permanent(self, task: int) -> str | None:
        """Say why a task's rows cannot be taken out exactly, or None if they can."""
        return None if hasattr(self, "remove") else "this head has no exact way to undo learning"

    def memory(self, dim: int, workload: Workload) -> list[Need]:
        return []

    def summary(self, state: State) -> dict[str, float]:
        """Give the values that were settled while learning."""
        return {}
