"""`results.json`: what was run, on what, and how it did. It is also the record that a run resumes from."""

import importlib.metadata
import platform
from pathlib import Path
from typing import Any, Literal, Self

import pydantic
from pydantic import BaseModel

from jaxcil.errors import JaxcilError
from jaxcil.experiments import metrics
from jaxcil.store import remote
from jaxcil.store.files import write_json

FORMAT = 1
HEADLINE = ("base", "last", "average", "base_classes", "new_classes", "harmonic_mean", "top5", "forgetting")
_LISTED_DIFFERENCES = 10
_LIBRARIES = ("jaxcil", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow", "transformers")


class Run(BaseModel):
    """One seed. Each list of figures grows by an entry per task, which is None where nothing was measured."""

    seed: int
    tasks: list[list[str]]
    accuracy: list[float | None] = []
    top5: list[float | None] = []
    base_classes: list[float | None] = []  # On the first task's classes.
    new_classes: list[float | None] = []  # On all the others.
    harmonic_mean: list[float | None] = []  # Of those two.
    forgetting: list[float | None] = []
    matrix: list[list[float] | None] = []  # matrix[t][j] is the accuracy on task j after task t.
    seconds: float = 0  # Over the finished tasks, however many sittings they took.
    encoded: int = 0  # How many features were computed, not found in the cache.
    peak_bytes: int = 0  # Of the process, on its accelerators if it has any.
    learned: dict[str, Any] = {}  # What the method settled by itself, such as the ridge.

    @property
    def finished(self) -> bool:
        return len(self.accuracy) == len(self.tasks)

    @property
    def headline(self) -> dict[str, float | None]:
        """The figures of a finished run. All but `base` and `average` are taken after the last task."""
        ends = {name: getattr(self, name)[-1] for name in HEADLINE[3:]}
        return {"base": self.accuracy[0], "last": self.accuracy[-1], "average": metrics.mean(self.accuracy), **ends}

    def record(self, measurement: metrics.Measurement | None) -> None:
        accuracy, top5, row, new = measurement or (None, None, None, None)
        self.accuracy.append(accuracy)
        self.top5.append(top5)
        self.matrix.append(row)
        self.base_classes.append(row[0] if row else None)
        self.new_classes.append(new)
        self.harmonic_mean.append(metrics.harmonic_mean(row[0], new) if row and new is not None else None)
        self.forgetting.append(metrics.forgetting(self.matrix))


class Cost(BaseModel):
    parameters: int  # Those that prediction reads.
    multiply_adds: int  # Per image.
    model_bytes: int  # All that a saved model holds.


class Published(BaseModel):
    paper: str
    row: str
    base: float | None = None
    last: float | None = None
    average: float | None = None


class SplitRecord(BaseModel):
    fingerprint: str  # Of every seed's tasks.
    images: str  # The fingerprint of the images alone.
    kind: Literal["paper", "source", "own"]  # Whose split it is. A subset of the paper's counts as the source's.
    classes: int
    train_images: int
    test_images: int
    held_out: list[str] | None = None  # The test images, if the source had no test split.


class Results(BaseModel):
    format: int = FORMAT
    method: str
    data: str
    protocol: dict[str, Any]
    settings: dict[str, Any]
    names: dict[str, str] = {}
    checkpoints: dict[str, str]
    device: dict[str, Any]
    versions: dict[str, str]
    runs: list[Run]
    split: SplitRecord
    cost: Cost | None = None
    published: Published | None = None

    @property
    def headline(self) -> dict[str, float | None]:
        """Means over the seeds, which exist only once all have finished."""
        runs = [run.headline for run in self.runs] if self.finished else []
        return {name: metrics.mean([run[name] for run in runs]) for name in HEADLINE}

    @property
    def finished(self) -> bool:
        return all(run.finished for run in self.runs)

    def differences(self, wanted: Self) -> list[str]:
        """What would make `wanted` another experiment. Where the data lies is not part of that."""
        before, after = self._identity(), wanted._identity()
        if self.method != wanted.method:
            before, after = {"method": self.method}, {"method": wanted.method}
        changed = [key for key, value in before.items() if value != after.get(key)]
        return [f"{key} was {before[key]} and is now {after.get(key)}" for key in changed[:_LISTED_DIFFERENCES]]

    def _identity(self) -> dict[str, Any]:
        weights = {f"the SHA-256 of {name}": identity[:12] for name, identity in self.checkpoints.items()}
        return {
            **self.protocol,
            **self.settings,
            **weights,
            "the split's fingerprint": self.split.fingerprint,
            **{f"the name of {name}": self.names.get(name, name) for task in self.runs[0].tasks for name in task},
        }

    def write(self, path: Path) -> None:
        write_json(path, self.headline | self.model_dump())

    @classmethod
    def read(cls, path: Path | str) -> Self:
        try:
            results = cls.model_validate_json(remote.read_bytes(path) if isinstance(path, str) else path.read_bytes())
        except pydantic.ValidationError:
            raise JaxcilError(f"{path} is damaged, or was not written by jaxcil. Choose another folder.") from None
        if results.format > FORMAT:
            raise JaxcilError(f"{path} has format {results.format}, and this jaxcil reads up to {FORMAT}. Upgrade it.")
        return results


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: importlib.metadata.version(name) for name in _LIBRARIES}
