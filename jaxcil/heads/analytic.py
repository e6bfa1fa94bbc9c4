"""The analytic classifier: a fixed random ReLU layer (the buffer) in front of recursive least squares."""

import logging
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from pydantic import Field

from jaxcil import devices
from jaxcil.errors import UsageError
from jaxcil.heads import CLASS_STEP, ridge, rls
from jaxcil.progress import Progress, silent
from jaxcil.settings import Settings

Features = Float[np.ndarray, "rows dim"]
Labels = Int[np.ndarray, " rows"]

_log = logging.getLogger(__name__)


class AnalyticSettings(Settings):
    width: int = Field(16384, ge=0, le=2**18)
    """Width of the random buffer. 0 fits the features directly."""
    buffer: Literal["uniform", "gaussian"] = "uniform"
    """Distribution of the buffer's entries."""
    buffer_scale: float = Field(1.0, gt=0)
    """The entries' standard deviation, as a multiple of 1 / sqrt(3 x feature length)."""
    ridge: Annotated[float, Field(gt=0)] | Literal["leave-one-out", "hold-out"] = "leave-one-out"
    """The ridge strength, or how to choose it on the first task."""
    max_ridge: float = Field(1e8, gt=0)
    """The search tries the powers of ten from 1e-8 up to this."""
    head_dtype: rls.Precision = "float32"
    """Float64 allows ridges below the float32 floor. It runs on the host and takes twice the memory."""


class AnalyticHead(NamedTuple):
    buffer: Float[Array, "dim width"] | None  # W_B
    solver: rls.RLSState


def init(
    settings: AnalyticSettings, features: Features, labels: Labels, *, seed: int, progress: Progress = silent
) -> AnalyticHead:
    """Draw the buffer and settle the ridge on the first rows, without learning them yet."""
    rng = np.random.default_rng(seed)
    buffer = _draw_buffer(settings, features.shape[1], rng)
    sample = rng.permutation(len(features))[: ridge.MAX_ROWS]
    with progress("Choosing the ridge", 1) as advance:
        strength = _choose_ridge(settings, buffer, features[sample], labels[sample])
        advance(1)
    solver = rls.init(settings.width or features.shape[1], CLASS_STEP, ridge=strength, dtype=settings.head_dtype)
    return AnalyticHead(devices.replicate(buffer, rls.mesh_of(solver)), solver)


def restore(saved: Mapping[str, Any]) -> AnalyticHead:
    solver = rls.place(rls.RLSState(**saved["solver"]))
    return AnalyticHead(devices.replicate(saved["buffer"], rls.mesh_of(solver)), solver)


def fit(
    head: AnalyticHead, features: Features, labels: Labels, *, classes: int, progress: Progress = silent
) -> AnalyticHead:
    """Learn the rows, with room for `classes` classes. This consumes `head`, as `rls.update` does."""
    solver = rls.grow(head.solver, devices.round_up(classes, CLASS_STEP))
    columns = np.arange(solver.weights.shape[1])
    with progress("Fitting the head", len(features)) as advance:
        for rows, wide in _expanded(head.buffer, features):
            targets = devices.pad_rows(labels[rows, None] == columns, len(wide))
            solver = rls.update(solver, wide, targets)
            advance(len(labels[rows]))
    return head._replace(solver=solver)


def scores(head: AnalyticHead, features: Features, classes: int) -> Float[np.ndarray, "rows classes"]:
    weights = head.solver.weights
    # In float64 the weights can be huge and cancel each other, so they are not rounded first.
    product = np.matmul if weights.dtype == np.float64 else _product
    blocks = [np.asarray(product(wide, weights)) for _, wide in _expanded(head.buffer, features)]
    return np.concatenate(blocks)[: len(features), :classes]


def memory(settings: AnalyticSettings, dim: int, classes: int, first_rows: int) -> list[devices.Need]:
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


def _draw_buffer(settings: AnalyticSettings, dim: int, rng: np.random.Generator) -> np.ndarray | None:
    if not settings.width:
        return None
    shape, deviation = (dim, settings.width), settings.buffer_scale / (3 * dim) ** 0.5
    if settings.buffer == "gaussian":
        return rng.standard_normal(shape, np.float32) * deviation
    return (rng.random(shape, np.float32) - 0.5) * (12**0.5 * deviation)


def _choose_ridge(settings: AnalyticSettings, buffer: np.ndarray | None, features: Features, labels: Labels) -> float:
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
    chosen = ridge.select(wide, targets, ridges, settings.ridge)
    if chosen in (ridges[0], ridges[-1]):
        _log.warning("The ridge search chose %.3g, at the end of its range. Set `ridge` to fix a value.", chosen)
    return chosen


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
