"""The ridge head: a fixed random ReLU layer (the buffer) in front of ridge regression."""

import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from pydantic import Field, model_validator

from jaxcil import devices
from jaxcil.encoders.products import product
from jaxcil.errors import UsageError
from jaxcil.heads import CLASS_STEP, calibration, gram, ridge, rls, solving, tiles
from jaxcil.heads.base import Features, Head, Job, Labels, Workload
from jaxcil.heads.fusion import unit
from jaxcil.progress import Advance
from jaxcil.settings import Settings, idle_if

Distribution = Literal["uniform", "gaussian", "standard"]

_SMALLEST_BLOCK = 128

_log = logging.getLogger(__name__)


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
    logits: Literal["dot", "cosine"] = "dot"
    """How the ridge head's features meet its weights."""
    head_dtype: solving.Precision = "float32"
    """Float64 allows ridges below the float32 floor. It runs on the host and takes twice the memory."""

    def make_head(self) -> Head[Any]:
        kind = GramHead if self.solver == "gram" else RecursiveHead
        return kind(**self.model_dump(include=set(RidgeSettings.model_fields)))

    def idle(self) -> dict[str, str]:
        fixed = not isinstance(self.ridge, str)
        return {
            **super().idle(),
            **idle_if(fixed, "with a fixed ridge", "max_ridge"),
            **idle_if(fixed and self.ridge_search == "every", "with a fixed ridge", "ridge_search"),
            **idle_if(not self.width, "with width=0", "buffer", "buffer_scale"),
        }

    @model_validator(mode="after")
    def _only_sums_take_a_new_ridge(self) -> Self:
        if self.ridge_search == "every" and self.solver != "gram":
            raise ValueError("The recursive solver cannot change its ridge. With ridge_search=every, set solver=gram.")
        return self


class RidgeState(NamedTuple):
    buffer: Float[Array, "dim width"] | None  # W_B
    solver: Any  # An `rls.RLSState` or a `gram.GramState`.


class RidgeHead(RidgeSettings, Head[RidgeState]):
    form: ClassVar[Any]  # The solver's module.

    def start(self, features: Features, labels: Labels, job: Job) -> RidgeState:
        rng, columns = np.random.default_rng(job.seed), devices.round_up(job.capacity, CLASS_STEP)
        buffer = draw_buffer(self.buffer, features.shape[1], self.width, rng, self.buffer_scale)
        strength = self._choose_ridge(buffer, features, labels, rng, job)
        solver = self.form.init(self.width or features.shape[1], columns, ridge=strength, dtype=self.head_dtype)
        return RidgeState(devices.replicate(buffer, solving.mesh_of(solver)), solver)

    def add(self, state: RidgeState, features: Features, labels: Labels, job: Job) -> RidgeState:
        if (columns := devices.round_up(job.capacity, CLASS_STEP)) > (held := state.solver.weights.shape[1]):
            state = state._replace(solver=self.form.select_classes(state.solver, np.arange(held), columns))
        return _absorb(self.form.absorb, state, features, labels, job)

    def scores(self, state: RidgeState, features: Array) -> Array:
        """Compute h W, or the cosine between h and each column of W."""
        weights = state.solver.weights
        # In float64 the weights can be huge and cancel each other, so they are not rounded first.
        wide = expand(features, state.buffer).astype(weights.dtype)
        if self.logits == "cosine":
            wide, weights = unit(wide), unit(weights.T).T
        return jnp.matmul(wide, weights, precision="highest")

    def select(self, state: RidgeState, columns: np.ndarray) -> RidgeState:
        return state._replace(solver=self.form.select_classes(state.solver, columns, state.solver.weights.shape[1]))

    def restore(self, saved: Mapping[str, Any]) -> RidgeState:
        solver = self.form.restore(saved["solver"])
        return RidgeState(devices.replicate(saved["buffer"], solving.mesh_of(solver)), solver)

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        return calibration.confidences(scores)

    def why_permanent(self, task: int) -> str | None:
        if isinstance(self.ridge, str) and (task == 0 or self.ridge_search == "every"):
            return "they helped to choose the ridge"
        cause = "the recursive solver cannot take images out exactly, as a model made with solver=gram can"
        return super().why_permanent(task) and cause

    def memory(self, dim: int, workload: Workload) -> list[devices.Need]:
        width = self.width or dim
        solver = self.form.memory(width, devices.round_up(workload.classes, CLASS_STEP), self.head_dtype)
        buffer = 4 * dim * self.width * jax.device_count()
        searching = ridge.memory(workload.first_images, width) if isinstance(self.ridge, str) else 0
        saving = 2 * np.dtype(self.head_dtype).itemsize * tiles.size(width)  # Our copy, and the bytes being written.
        return [
            devices.Need("the ridge head", solver + buffer, "lower `width`", self.head_dtype == "float64"),
            devices.Need("choosing the ridge and saving", max(searching, saving), "lower `width`", on_host=True),
        ]

    def summary(self, state: RidgeState) -> dict[str, float]:
        return {"ridge": float(f"{float(state.solver.ridge):.6g}")}

    def _choose_ridge(
        self, buffer: np.ndarray | None, features: Features, labels: Labels, rng: np.random.Generator, job: Job
    ) -> float:
        sample = rng.permutation(len(features))[: ridge.MAX_ROWS if isinstance(self.ridge, str) else 256]
        features, labels = features[sample], labels[sample]
        wide = features if buffer is None else np.maximum(features @ buffer, 0)
        floor = rls.ridge_floor(float(np.vecdot(wide, wide).mean())) if self.head_dtype == "float32" else 0.0
        if not isinstance(self.ridge, str):
            if self.ridge < floor:
                raise UsageError(
                    f"ridge={self.ridge:g} is below {floor:.3g}, the smallest that float32 serves well on "
                    "these features. Raise `ridge` or set head_dtype=float64."
                )
            return self.ridge
        ridges = ridge.candidates(self.max_ridge, floor)
        targets = (labels[:, None] == np.unique(labels)).astype(np.float64)
        with job.progress("Choosing the ridge", 1):
            chosen = ridge.select(wide, targets, ridges, self.ridge)
        if chosen in (ridges[0], ridges[-1]):
            _log.warning("The ridge search chose %.3g, at the end of its range. Set `ridge` to fix a value.", chosen)
        return chosen


class RecursiveHead(RidgeHead):
    """Updates an inverse."""

    form: ClassVar = rls


class GramHead(RidgeHead):
    """Keeps sums, which can also be subtracted and added to one another."""

    form: ClassVar = gram

    def add(self, state: RidgeState, features: Features, labels: Labels, job: Job) -> RidgeState:
        if self.ridge_search == "every" and job.counts.sum() > len(labels):  # `start` chose for the first task.
            rng = np.random.default_rng(job.seed)
            strength = self._choose_ridge(jax.device_get(state.buffer), features, labels, rng, job)
            state = state._replace(solver=gram.with_ridge(state.solver, strength))
        return super().add(state, features, labels, job)

    def remove(self, state: RidgeState, features: Features, labels: Labels, job: Job) -> RidgeState:
        return _absorb(functools.partial(gram.absorb, sign=-1), state, features, labels, job)

    def merge(self, first: RidgeState, second: RidgeState, *_: np.ndarray) -> RidgeState:
        """Add up two states, which must have the same buffer and ridge."""
        return first._replace(solver=gram.merge(first.solver, second.solver))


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
def expand(features: Array, buffer: Array | None) -> Array:
    """Widen features: h = ReLU(z W_B)."""
    return features if buffer is None else jax.nn.relu(product(features, buffer, np.float32))


def _absorb(absorb: Callable[..., Any], state: RidgeState, features: Features, labels: Labels, job: Job) -> RidgeState:
    # Padding costs as much as real rows do. All of an experiment's tasks share one size, and so one compilation.
    largest = job.workload.largest_task if job.workload else len(features)
    size = min(solving.BLOCK_ROWS, devices.round_up(largest, _SMALLEST_BLOCK))
    columns = np.arange(state.solver.weights.shape[1])

    def blocks(advance: Advance) -> Iterator[tuple[Array, np.ndarray]]:
        """So that the wide features never exist all at once."""
        for done, (rows, targets) in enumerate(solving.blocks(features, labels[:, None] == columns, size)):
            yield expand(rows, state.buffer), targets
            advance(min(size, len(labels) - done * size))

    with job.progress("Updating the head", len(features)) as advance:
        return state._replace(solver=absorb(state.solver, blocks(advance)))
