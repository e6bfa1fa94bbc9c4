"""`results.json`: what was run, on what, and how it did. It is also the record that a run resumes from."""

import importlib.metadata
import platform
import statistics
from pathlib import Path
from typing import Any, Self

import pydantic
from pydantic import BaseModel, computed_field

from jaxcil.errors import JaxcilError
from jaxcil.experiments import metrics

FORMAT = 1
_LIBRARIES = (
    "jaxcil",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "numpy",
    "pillow",
    "transformers",
)


class Run(BaseModel):
    """One seed. The lists of figures grow by one entry per task."""

    seed: int
    tasks: list[list[str]]
    accuracy: list[float] = []
    top5: list[float] = []
    matrix: list[list[float]] = []  # matrix[t][j] is the accuracy on task j after task t.
    seconds: float = 0  # Over the finished tasks, however many sittings they took.
    encoded: int = 0  # How many features were computed, not found in the cache.
    learned: dict[str, Any] = {}  # What the method settled by itself, such as the ridge.

    @computed_field  # type: ignore[prop-decorator]
    @property
    def forgetting(self) -> float:
        return metrics.forgetting(self.matrix)

    @property
    def finished(self) -> bool:
        return len(self.accuracy) == len(self.tasks)

    def record(self, measurement: metrics.Measurement) -> None:
        self.accuracy.append(measurement.accuracy)
        self.top5.append(measurement.top5)
        self.matrix.append(measurement.by_task)


class SplitRecord(BaseModel):
    fingerprint: str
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
    checkpoints: dict[str, str]
    device: dict[str, Any]
    versions: dict[str, str]
    runs: list[Run]
    split: SplitRecord

    @computed_field  # type: ignore[prop-decorator]
    @property
    def last(self) -> float | None:
        """Means over the seeds, which exist only once all have finished."""
        return statistics.fmean(run.accuracy[-1] for run in self.runs) if self.finished else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def average(self) -> float | None:
        return statistics.fmean(statistics.fmean(run.accuracy) for run in self.runs) if self.finished else None

    @property
    def finished(self) -> bool:
        return all(run.finished for run in self.runs)

    def differences(self, wanted: Self) -> list[str]:
        """What would make `wanted` another experiment. Where the data lies is not part of that."""
        before, after = self._identity(), wanted._identity()
        if self.method != wanted.method:
            before, after = {"method": self.method}, {"method": wanted.method}
        # A setting newer than the run is not a difference: the run's model keeps its own settings.
        return [
            f"{key} was {value} and is now {after.get(key)}" for key, value in before.items() if value != after.get(key)
        ]

    def _identity(self) -> dict[str, Any]:
        weights = {f"the SHA-256 of {name}": identity[:12] for name, identity in self.checkpoints.items()}
        return {
            **self.protocol,
            **self.settings,
            **weights,
            "the images' fingerprint": self.split.fingerprint,
        }

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            results = cls.model_validate_json(path.read_bytes())
        except pydantic.ValidationError:
            raise JaxcilError(f"{path} is damaged, or was not written by jaxcil. Choose another --out.") from None
        if results.format > FORMAT:
            raise JaxcilError(f"{path} has format {results.format}, and this jaxcil reads up to {FORMAT}. Upgrade it.")
        return results


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: importlib.metadata.version(name) for name in _LIBRARIES}
