"""The ridge head: a fixed random ReLU layer (the buffer) in front of recursive least squares."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from pydantic import Field

from jaxcil import devices
from jaxcil.errors import UsageError
from jaxcil.heads import CLASS_STEP, ridge, rls
from jaxcil.progress import Progress
from jaxcil.settings import Settings

Features = Float[np.ndarray, "rows dim"]
Labels = Int[np.ndarray, " rows"]

Width = Annotated[int, Field(ge=0, le=2**18)]
Ridge = Annotated[float, Field(gt=0)] | Literal["leave-one-out", "hold-out"]
Balance = Annotated[float, Field(ge=0, le=1)]

# Removing rows magnifies float32's rounding. Scores stay within 1e-3 while this share of the most rows
# ever held remains, or if those were few.
_SMALLEST_SHARE = 0.1
_FEW_ROWS = 50

_log = logging.getLogger(__name__)


class RidgeSettings(Settings):
    width: Width = 16384
    """Width of the random buffer. 0 fits the features directly."""
    buffer: Literal["uniform", "gaussian"] = "uniform"
    """Distribution of the buffer's entries."""
    buffer_scale: float = Field(1.0, gt=0)
    """The entries' standard deviation, as a multiple of 1 / sqrt(3 x feature length)."""
    ridge: Ridge = "leave-one-out"
    """The ridge strength, or how to choose it on the first task."""
    max_ridge: float = Field(1e8, gt=0)
    """The search tries the powers of ten from 1e-8 up to this."""
    balance: Balance = 0.0
    """Multiplies each class's score by (largest count / its count) to this power, which helps small classes."""
    head_dtype: rls.Precision = "float32"
    """Float64 allows ridges below the float32 floor. It runs on the host and takes twice the memory."""


class RidgeHead(NamedTuple):
    buffer: Float[Array, "dim width"] | None  # W_B
    solver: rls.RLSState


class Job(Protocol):
    """What the head needs to know of its surroundings."""

    @property
    def seed(self) -> int: ...
    @property
    def room(self) -> int: ...  # How many classes to make room for.
    @property
    def progress(self) -> Progress: ...


def learn(settings: RidgeSettings, head: RidgeHead | None, features: Features, labels: Labels, job: Job) -> RidgeHead:
    """This consumes `head`, as `rls.update` does, so a caller should do it last."""
    head = head or _init(settings, features, labels, job.seed, job.progress)
    solver = rls.grow(head.solver, devices.round_up(job.room, CLASS_STEP))
    return _stream(rls.update, head._replace(solver=solver), features, labels, job.progress)


def forget(head: RidgeHead, features: Features, labels: Labels, job: Job) -> RidgeHead:
    return _stream(rls.remove, head, features, labels, job.progress)


def why_permanent(settings: RidgeSettings, task: int, share_left: float, peak: int) -> str | None:
    if task == 0 and isinstance(settings.ridge, str):
        return "the first task's images chose the ridge"
    if settings.head_dtype == "float32" and share_left < _SMALLEST_SHARE and peak > _FEW_ROWS:
        return f"less than a tenth of the {peak} images that the model has held would remain, too few for float32"
    return None


def keep_classes(head: RidgeHead, kept: Bool[np.ndarray, " classes"]) -> RidgeHead:
    weights = np.asarray(head.solver.weights)
    columns = devices.pad_rows(weights.T[np.flatnonzero(kept)], weights.shape[1])
    return head._replace(solver=rls.with_weights(head.solver, columns.T))


def summary(head: RidgeHead) -> dict[str, Any]:
    return {"ridge": float(f"{float(head.solver.ridge):.6g}")}


def restore(saved: Mapping[str, Any]) -> RidgeHead:
    solver = rls.place(rls.RLSState(**saved["solver"]))
    return RidgeHead(devices.replicate(saved["buffer"], rls.mesh_of(solver)), solver)


def scores(head: RidgeHead, features: Features, classes: int) -> Float[np.ndarray, "rows classes"]:
    weights = head.solver.weights
    # In float64 the weights can be huge and cancel each other, so they are not rounded first.
    product = np.matmul if weights.dtype == np.float64 else _product
    blocks = [np.asarray(product(wide, weights)) for _, wide in _expanded(head.buffer, features)]
    return np.concatenate(blocks)[: len(features), :classes]


def memory(settings: RidgeSettings, dim: int, classes: int, first_rows: int) -> list[devices.Need]:
    width = settings.width or dim
    solver = rls.memory(width, devices.round_up(classes, CLASS_STEP), settings.head_dtype)
    buffer = 4 * dim * settings.width * jax.device_count()
    searching = ridge.memory(first_rows, width) if isinstance(settings.ridge, str) else 0
    saving = rls.memory(width, classes, settings.head_dtype)  # Orbax writes from a copy.
    return [
        devices.Need("the ridge head", solver + buffer, "lower `width`", settings.head_dtype == "float64"),
        # The search ends before R exists, so only the larger of these two counts.
        devices.Need("choosing the ridge and saving", max(searching, saving), "lower `width`", on_host=True),
    ]


def _init(settings: RidgeSettings, features: Features, labels: Labels, seed: int, progress: Progress) -> RidgeHead:
    """Draw the buffer and settle the ridge on the first rows, without learning them yet."""
    rng = np.random.default_rng(seed)
    buffer = _draw_buffer(settings, features.shape[1], rng)
    sample = rng.permutation(len(features))[: ridge.MAX_ROWS]
    strength = _choose_ridge(settings, buffer, features[sample], labels[sample], progress)
    solver = rls.init(settings.width or features.shape[1], CLASS_STEP, ridge=strength, dtype=settings.head_dtype)
    return RidgeHead(devices.replicate(buffer, rls.mesh_of(solver)), solver)


def _draw_buffer(settings: RidgeSettings, dim: int, rng: np.random.Generator) -> np.ndarray | None:
    if not settings.width:
        return None
    shape, deviation = (dim, settings.width), settings.buffer_scale / (3 * dim) ** 0.5
    if settings.buffer == "gaussian":
        return rng.standard_normal(shape, np.float32) * deviation
    return (rng.random(shape, np.float32) - 0.5) * (12**0.5 * deviation)


def _choose_ridge(
    settings: RidgeSettings, buffer: np.ndarray | None, features: Features, labels: Labels, progress: Progress
) -> float:
    wide = features if buffer is None else np.maximum(features @ buffer, 0)
    floor = rls.ridge_floor(float(np.vecdot(wide, wide).mean())) if settings.head_dtype == "float32" else 0.0
    if not isinstance(settings.ridge, str):
        if settings.ridge < floor:
            raise UsageError(
                f"ridge={settings.ridge:g} is below {floor:.3g}, the smallest that float32 serves well on "
                "these features. Raise `ridge` or set head_dtype=float64."
            )
        return settings.ridge
    ridges = ridge.candidates(settings.max_ridge, floor)
    targets = (labels[:, None] == np.unique(labels)).astype(np.float64)
    with progress("Choosing the ridge", 1):
        chosen = ridge.select(wide, targets, ridges, settings.ridge)
    if chosen in (ridges[0], ridges[-1]):
        _log.warning("The ridge search chose %.3g, at the end of its range. Set `ridge` to fix a value.", chosen)
    return chosen


def _stream(
    apply: Callable[..., rls.RLSState], head: RidgeHead, features: Features, labels: Labels, progress: Progress
) -> RidgeHead:
    solver, columns = head.solver, np.arange(head.solver.weights.shape[1])
    with progress("Updating the head", len(features)) as advance:
        for rows, wide in _expanded(head.buffer, features):
            solver = apply(solver, wide, devices.pad_rows(labels[rows, None] == columns, len(wide)))
            advance(len(labels[rows]))
    return head._replace(solver=solver)


def _expanded(buffer: Array | None, features: Features) -> Iterator[tuple[slice, Any]]:
    """Padded blocks of h = ReLU(z W_B), so that the wide features never exist all at once."""
    for start in range(0, len(features), rls.BLOCK_ROWS):
        rows = slice(start, start + rls.BLOCK_ROWS)
        block = devices.pad_rows(features[rows], rls.BLOCK_ROWS)
        yield rows, block if buffer is None else _expand(block, buffer)


@jax.jit
def _product(rows: Array, matrix: Array) -> Array:
    return jnp.matmul(rows, matrix, precision="highest")


@jax.jit
def _expand(features: Array, buffer: Array) -> Array:
    return jax.nn.relu(_product(features, buffer))
