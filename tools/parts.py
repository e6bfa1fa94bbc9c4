"""The parts of a run, each beside PyTorch: its results, and its speed."""

import functools
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from peers import heads, steps
from racing import Row, Runner, on_host, race

from jaxcil import devices
from jaxcil.bench import rls as ridge_bench
from jaxcil.bench.workloads import CLASSES, Model, Work
from jaxcil.heads import gram, rls
from jaxcil.heads.solving import blocks

_ERRORS = {"float32": 1e-3, "bfloat16": 5e-2}  # The most that is accepted, as a share of the largest value.


def check(args: Namespace) -> Iterator[Row]:
    """The heads against a float64 solve, and the encoder against timm's in float32."""

    def row(work: str, ours: Any, exact: np.ndarray, dtype: str) -> Row:
        error = np.abs(on_host(ours) - exact).max() / np.abs(exact).max()
        assert error < _ERRORS[dtype], f"{work} is {error:.1e}"
        return Row(work, f"{error:.1e}")

    features, targets = ridge_bench.problem(args.rows, args.width)
    rows = features.astype(np.float64)
    exact = rows.T @ np.linalg.solve(rows @ rows.T + ridge_bench.RIDGE * np.eye(len(rows)), targets)
    for name, form in {"recursive": rls, "gram": gram}.items():
        yield row(f"Error of the `{name}` head's weights", _head(form, args.width)(features, targets), exact, "float32")
    model = _model(args.image_size, "float32", args.attention, args.shape)
    exact = on_host(steps.Vit(model.on_host, args.image_size, "float32", "eager").encoding(model.batch(8)[0])())
    for dtype in _ERRORS:
        work = _model(args.image_size, dtype, args.attention, args.shape).encoding(8)
        yield row(f"Error of the features in {dtype}", work.compile()(*work.arguments), exact, dtype)


def ridge(args: Namespace) -> Iterator[Row]:
    """Each learns the same rows in the same tasks."""
    features, targets = ridge_bench.problem(args.rows, args.width)
    peers = {kind.__name__: kind(args.width, ridge_bench.CLASSES, ridge_bench.RIDGE) for kind in heads.PEERS}
    updates = {"jaxcil": _head(rls, args.width)} | {name: peer.update for name, peer in peers.items()}
    earlier = ridge_bench.problem(2 * args.rows, args.width, seed=1)
    for update in updates.values():
        update(*earlier)

    def task(update: Callable[..., np.ndarray], rows: int) -> np.ndarray:
        return features[:16] @ update(features[:rows], targets[:rows])

    for rows in (args.rows // 10, args.rows):
        runners = {name: functools.partial(task, update, rows) for name, update in updates.items()}
        yield race(f"Ridge update of {rows:,} rows, rows/s", rows, runners, args.repeats, 1e-3)


def encoder(args: Namespace) -> Iterator[Row]:
    model = _model(args.image_size, args.dtype, args.attention, args.shape)
    size = model.batch_size
    work, total = model.encoding(size), (4 if devices.on_cpu() else 2) * size

    def in_batches(run: Runner, batch: int) -> Runner:
        run()
        return lambda: [run() for _ in range(total // batch)][-1]

    runners = {"jaxcil": in_batches(functools.partial(work.compile(), *work.arguments), size)}
    for mode in args.modes[:2]:  # Large batches leave CUDA graphs nothing to gain.
        vit = steps.Vit(model.on_host, args.image_size, model.dtype, mode)
        for batch in (size, total) if devices.on_cpu() else (total,):
            pixels = np.tile(model.batch(size)[0], (batch // size, 1, 1, 1))
            runners[f"{mode} at {batch}"] = in_batches(vit.encoding(pixels), batch)
    yield race(f"Encoding in {model.dtype}, images/s", total, runners, args.repeats, _ERRORS[model.dtype], args.calls)


def adapter(args: Namespace) -> Iterator[Row]:
    yield _step(
        args, "Adapter", 32, Model.adapter_step, lambda vit, work: (vit.adapter_step, work.arguments[0].trained)
    )


def l2p(args: Namespace) -> Iterator[Row]:
    yield _step(args, "L2P", 16, Model.l2p_step, lambda vit, work: (vit.l2p_step, work.arguments[0].trained))


def pkt(args: Namespace) -> Iterator[Row]:
    def peer(vit: steps.Vit, work: Work) -> tuple[Any, ...]:
        (trained, _), frozen = work.arguments[:2]
        start = trained["additions"] | {"weights": None, "classifier": trained["classifier"][:CLASSES]}
        return vit.pkt_step, start, (frozen.prototypes[:CLASSES], frozen.texts[:CLASSES])

    yield _step(args, "PKT", 128, Model.pkt_step, peer)


def _step(args: Namespace, name: str, usual: int, ours: Callable[..., Work], peer: Callable[..., Any]) -> Row:
    """All start from the same weights, so their first losses agree but for rounding."""
    model, size = _model(args.image_size, args.dtype, args.attention, args.shape), args.batch or usual
    work, runners = ours(model, size), {}
    for mode in args.modes:
        build, *inputs = peer(steps.Vit(model.on_host, args.image_size, model.dtype, mode), work)
        runners[mode] = build(*inputs, *model.batch(size))
    compiled, (state, *inputs) = work.compile(), work.arguments

    def step() -> jax.Array:
        nonlocal state
        state, loss = compiled(state, *inputs)
        return loss

    runners = {"jaxcil": step} | runners
    first = [float(on_host(run())) for run in runners.values()]
    np.testing.assert_allclose(first, first[0], rtol=_ERRORS[model.dtype])
    for run in [] if devices.on_cpu() else 3 * list(runners.values()):  # CUDA graphs take a few calls to record.
        run()
    return race(f"{name} step of {size} in {model.dtype}, images/s", size, runners, args.repeats, None, args.calls)


@functools.cache
def _model(image_size: int, dtype: Any, attention: str, shape: Any) -> Model:
    return Model(image_size, dtype, attention == "fused", shape)


def _head(form: Any, width: int) -> Callable[..., np.ndarray]:
    state = form.init(width, ridge_bench.CLASSES, ridge=ridge_bench.RIDGE)

    def update(*task: np.ndarray) -> np.ndarray:
        nonlocal state
        state = jax.block_until_ready(form.absorb(state, blocks(*task)))
        return np.asarray(state.weights)

    return update
