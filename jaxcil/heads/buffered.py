"""The ridge head: a fixed random ReLU layer (the buffer) in front of ridge regression."""

import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Protocol, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from pydantic import Field, model_validator

from jaxcil import devices
from jaxcil.encoders.products import product
from jaxcil.errors import UsageError
from jaxcil.heads import CLASS_STEP, gram, ridge, rls, solving, tiles
from jaxcil.progress import Advance, Progress
from jaxcil.settings import Settings

Features = Float[np.ndarray, "rows dim"]
Labels = Int[np.ndarray, " rows"]
Distribution = Literal["uniform", "gaussian", "standard"]

_SMALLEST_BLOCK = 128

_log = logging.getLogger(__name__)
_product = jax.jit(functools.partial(product, dtype=np.float32))


class RidgeSettings(Settings):
    width: int = Field(16384, ge=0, le=2**18)
    """Width of the random buffer. 0 fits the features directly."""
    buffer: Distribution = "uniform"
    """Its entries: `uniform` or `gaussian`, with a variance of 1 / (3 x feature length), or `standard`, N(0, 1)."""
    buffer_scale: float = Field(1.0, gt=0)
    """Multiplies those entries."""
    solver: Literal["recursive", "gram"] = "recursive"
    """`recursive` updates an inverse. `gram` keeps sums and factorises after each task, so it can forget images."""
    ridge: Annotated[float, Field(gt=0)] | Literal["leave-one-out", "hold-out"] = "leave-one-out"
    """The ridge strength, or how to choose it."""
    ridge_search: Literal["first", "every"] = "first"
    """Search on the first task, or anew on each task's own images, which needs `solver=gram`."""
    max_ridge: float = Field(1e8, gt=0)
    """A search tries the powers of ten from 1e-8 up to this."""
    balance: float = Field(0.0, ge=0, le=1)
    """Multiplies a small class's score by (a large class's count / its own) to this power."""
    head_dtype: solving.Precision = "float32"
    """Float64 allows ridges below the float32 floor. It runs on the host and takes twice the memory."""

    @property
    def form(self) -> Any:
        """The solver's module."""
        return gram if self.solver == "gram" else rls

    @model_validator(mode="after")
    def _only_sums_take_a_new_ridge(self) -> Self:
        if self.ridge_search == "every" and self.solver != "gram":
            raise ValueError("The recursive solver cannot change its ridge. With ridge_search=every, set solver=gram.")
        return self


class RidgeHead(NamedTuple):
    buffer: Float[Array, "dim width"] | None  # W_B
    solver: rls.RLSState | gram.GramState


class Job(Protocol):
    """What the head needs to know of its surroundings."""

    @property
    def seed(self) -> int: ...
    @property
    def room(self) -> int: ...  # How many classes to make room for.
    @property
    def largest_task(self) -> int | None: ...  # In rows, if that is known.
    @property
    def progress(self) -> Progress: ...


def learn(settings: RidgeSettings, head: RidgeHead | None, features: Features, labels: Labels, job: Job) -> RidgeHead:
    """This consumes `head`, as `rls.update` does, so a caller should do it last."""
    rng, room = np.random.default_rng(job.seed), devices.round_up(job.room, CLASS_STEP)
    if head is None:
        buffer = draw_buffer(settings.buffer, features.shape[1], settings.width, rng, settings.buffer_scale)
        strength = _choose_ridge(settings, buffer, features, labels, rng, job.progress)
        width = settings.width or features.shape[1]
        solver = settings.form.init(width, room, ridge=strength, dtype=settings.head_dtype)
        head = RidgeHead(devices.replicate(buffer, solving.mesh_of(solver)), solver)
    elif settings.ridge_search == "every" and isinstance(head.solver, gram.GramState):
        strength = _choose_ridge(settings, jax.device_get(head.buffer), features, labels, rng, job.progress)
        head = head._replace(solver=gram.with_ridge(head.solver, strength))
    if room > (held := head.solver.weights.shape[1]):
        head = head._replace(solver=settings.form.select_classes(head.solver, np.arange(held), room))
    return _absorb(settings.form.absorb, head, features, labels, job)


def forget(head: RidgeHead, features: Features, labels: Labels, job: Job) -> RidgeHead:
    assert isinstance(head.solver, gram.GramState)
    return _absorb(functools.partial(gram.absorb, sign=-1), head, features, labels, job)


def why_permanent(settings: RidgeSettings, task: int) -> str | None:
    if isinstance(settings.ridge, str) and (task == 0 or settings.ridge_search == "every"):
        return "they helped to choose the ridge"
    if settings.solver != "gram":
        return "the recursive solver cannot take images out exactly, as a model made with solver=gram can"
    return None


def keep_classes(settings: RidgeSettings, head: RidgeHead, kept: Bool[np.ndarray, " classes"]) -> RidgeHead:
    room = head.solver.weights.shape[1]
    return head._replace(solver=settings.form.select_classes(head.solver, np.flatnonzero(kept), room))


def summary(head: RidgeHead) -> dict[str, Any]:
    return {"ridge": float(f"{float(head.solver.ridge):.6g}")}


def restore(settings: RidgeSettings, saved: Mapping[str, Any]) -> RidgeHead:
    solver = settings.form.restore(saved["solver"])
    return RidgeHead(devices.replicate(saved["buffer"], solving.mesh_of(solver)), solver)


def scores(buffer: Any, weights: Any, features: Features, cosine: bool = False) -> Float[np.ndarray, "rows room"]:
    """h W, or the cosine between h and each column of W."""
    # In float64 the weights can be huge and cancel each other, so they are not rounded first.
    times = np.matmul if weights.dtype == np.float64 else _product
    blocks = []
    for rows, wide in _expanded(buffer, features, solving.BLOCK_ROWS):
        lengths = np.linalg.norm(np.asarray(wide), axis=1, keepdims=True) + 1e-12 if cosine else 1
        blocks.append((np.asarray(times(wide, weights)) / lengths)[: len(features[rows])])
    return np.concatenate(blocks) / (np.linalg.norm(np.asarray(weights), axis=0) + 1e-12 if cosine else 1)


def memory(settings: RidgeSettings, dim: int, classes: int, first_rows: int) -> list[devices.Need]:
    width = settings.width or dim
    solver = settings.form.memory(width, devices.round_up(classes, CLASS_STEP), settings.head_dtype)
    buffer = 4 * dim * settings.width * jax.device_count()
    searching = ridge.memory(first_rows, width) if isinstance(settings.ridge, str) else 0
    saving = 2 * np.dtype(settings.head_dtype).itemsize * tiles.size(width)  # Our copy, and the one Orbax writes from.
    return [
        devices.Need("the ridge head", solver + buffer, "lower `width`", settings.head_dtype == "float64"),
        devices.Need("choosing the ridge and saving", max(searching, saving), "lower `width`", on_host=True),
    ]


def draw_buffer(
    distribution: Distribution, dim: int, width: int, rng: np.random.Generator, scale: float = 1.0
) -> np.ndarray | None:
    if not width:
        return None
    deviation = scale if distribution == "standard" else scale / (3 * dim) ** 0.5
    if distribution == "uniform":
        return (rng.random((dim, width), np.float32) - 0.5) * (12**0.5 * deviation)
    return rng.standard_normal((dim, width), np.float32) * deviation


@jax.jit
def expand(features: Array, buffer: Array) -> Array:
    """h = ReLU(z W_B)."""
    return jax.nn.relu(_product(features, buffer))


def _expanded(buffer: Array | None, features: Features, size: int) -> Iterator[tuple[slice, Any]]:
    """Padded blocks of h, so that the wide features never exist all at once."""
    for start in range(0, len(features), size):
        rows = slice(start, start + size)
        block = devices.pad_rows(features[rows], size)
        yield rows, block if buffer is None else expand(block, buffer)


def _absorb(absorb: Callable[..., Any], head: RidgeHead, features: Features, labels: Labels, job: Job) -> RidgeHead:
    # Padding costs as much as real rows do. All of an experiment's tasks share one size, and so one compilation.
    size = min(solving.BLOCK_ROWS, devices.round_up(job.largest_task or len(features), _SMALLEST_BLOCK))
    columns = np.arange(head.solver.weights.shape[1])

    def blocks(advance: Advance) -> solving.Blocks:
        for rows, wide in _expanded(head.buffer, features, size):
            yield wide, devices.pad_rows(labels[rows, None] == columns, size)
            advance(len(labels[rows]))

    with job.progress("Updating the head", len(features)) as advance:
        return head._replace(solver=absorb(head.solver, blocks(advance)))


def _choose_ridge(
    settings: RidgeSettings,
    buffer: np.ndarray | None,
    features: Features,
    labels: Labels,
    rng: np.random.Generator,
    progress: Progress,
) -> float:
    sample = rng.permutation(len(features))[: ridge.MAX_ROWS if isinstance(settings.ridge, str) else 256]
    features, labels = features[sample], labels[sample]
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
