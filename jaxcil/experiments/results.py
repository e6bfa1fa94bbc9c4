"""`results.json`: what was run, on what, and how it did. It is also the record that a run resumes from."""

import importlib.metadata
import platform
import statistics
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BaseModel

from jaxcil.errors import JaxcilError
from jaxcil.experiments import metrics
from jaxcil.store import remote
from jaxcil.store.files import parse_json, write_json
from jaxcil.store.origins import Origin

FORMAT = 2
HEADLINE = ("base", "last", "average", "base_classes", "new_classes", "harmonic_mean", "top5", "forgetting")
FIGURES = ("accuracy", *HEADLINE[3:])  # Those that are measured after each task.
_LISTED_DIFFERENCES = 10
_LIBRARIES = ("jaxcil", "jax", "jaxlib", "flax", "optax", "numpy", "pillow", "transformers")
_PROTOCOL = {"benchmark", "tasks", "base", "ways", "shots", "evaluate"}  # The keys that reports read.

# A file's name need not be UTF-8, but JSON must.
FileName = Annotated[
    str,
    pydantic.BeforeValidator(
        lambda name: name.encode(errors="backslashreplace").decode() if isinstance(name, str) else name
    ),
]


class Run(BaseModel):
    """One seed. Each list of figures grows by an entry per task, which is None where nothing was measured."""

    seed: int
    tasks: list[list[str]] = pydantic.Field(min_length=1)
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
    losses: dict[str, list[float]] = {}  # Each epoch's mean, by task and phase.

    @pydantic.model_validator(mode="after")
    def _in_step(self) -> Self:
        lengths = {len(getattr(self, name)) for name in (*FIGURES, "matrix")}
        ragged = any(row is not None and len(row) != task for task, row in enumerate(self.matrix, start=1))
        if ragged or len(lengths) > 1 or max(lengths) > len(self.tasks):
            raise ValueError("its figures do not fit its tasks")
        return self

    @property
    def finished(self) -> bool:
        return len(self.accuracy) == len(self.tasks)

    @property
    def headline(self) -> dict[str, float | None]:
        """The figures of a finished run. All but `base` and `average` are taken after the last task."""
        ends = {name: getattr(self, name)[-1] for name in FIGURES[1:]}
        return {"base": self.accuracy[0], "last": self.accuracy[-1], "average": metrics.mean(self.accuracy), **ends}

    def record(self, measurement: metrics.Measurement | None) -> None:
        accuracy, top5, row, new = measurement or (None, None, None, None)
        self.accuracy.append(accuracy)
        self.top5.append(top5)
        self.matrix.append(row)
        self.base_classes.append(row[0] if row else None)
        self.new_classes.append(new)
        self.harmonic_mean.append(statistics.harmonic_mean([row[0], new]) if row and new is not None else None)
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
    learned: int | None = None  # How many test images are training images too. Early results lack this.
    held_out: list[FileName] | None = None  # The test images, if the source had no test split.


class Results(BaseModel):
    format: int = FORMAT
    method: str
    data: FileName
    protocol: dict[str, Any]
    settings: dict[str, Any]
    names: dict[str, str] = {}
    checkpoints: dict[str, str]  # Name to the SHA-256 of its weights.
    origins: dict[str, Origin] = {}
    precision: str | None = None  # What `dtype` came to, if the method has one.
    runtime: dict[str, Any] | None = None  # With that, the kernels and batch sizes that it began with.
    source: str | None = None  # The SHA-256 of an outside method's code.
    device: dict[str, Any]
    versions: dict[str, str]
    runs: list[Run] = pydantic.Field(min_length=1)
    split: SplitRecord
    cost: Cost | None = None
    published: Published | None = None

    @pydantic.model_validator(mode="after")
    def _whole(self) -> Self:
        if not self.protocol.keys() >= _PROTOCOL or (any(run.accuracy for run in self.runs) and not self.cost):
            raise ValueError("it lacks its protocol or its cost")
        if self.precision is None and (dtype := self.settings.get("dtype")):  # Early results did not record it.
            automatic = "float32" if self.device.get("platform") == "cpu" else "bfloat16"
            self.precision = automatic if dtype == "auto" else str(dtype)
        return self

    @property
    def headline(self) -> dict[str, float | None]:
        """Means over the seeds, which exist only once all have finished."""
        runs = [run.headline for run in self.runs] if self.finished else []
        return {name: metrics.mean([run[name] for run in runs]) for name in HEADLINE}

    @property
    def finished(self) -> bool:
        return all(run.finished for run in self.runs)

    def differences(self, wanted: Self) -> list[str]:
        """List what would make `wanted` another experiment. Where the data lies is not part of that."""
        before, after = self._identity(), wanted._identity()
        if self.method != wanted.method:
            before, after = {"method": self.method}, {"method": wanted.method}
        changed = [key for key, value in before.items() if value != after.get(key)]
        return [f"{key} was {before[key]} and is now {after.get(key)}" for key in changed[:_LISTED_DIFFERENCES]]

    def _identity(self) -> dict[str, Any]:
        return {
            **self.protocol,
            **self.settings,
            **({"the hash of the method's code": self.source} if self.source else {}),
            "the split's fingerprint": self.split.fingerprint,
            **{f"the name of {name}": self.names.get(name, name) for task in self.runs[0].tasks for name in task},
        }

    def write(self, path: Path) -> None:
        write_json(path, self.headline | self.model_dump())

    @classmethod
    def read(cls, path: Path | str) -> Self:
        try:
            record = parse_json(remote.read_bytes(path) if isinstance(path, str) else path.read_bytes())
            if isinstance(found := record.get("format"), int) and found > FORMAT:
                raise JaxcilError(f"{path} has format {found}, and this jaxcil reads up to {FORMAT}. Upgrade it.")
            return cls.model_validate(record)
        except ValueError:
            raise JaxcilError(f"{path} is damaged, or was not written by jaxcil. Choose another folder.") from None


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: importlib.metadata.version(name) for name in _LIBRARIES}
