"""Time jaxcil and PyTorch in alternation on random weights, and check that their outputs agree.

python tools/compare.py [rls] [encoder] [adapter] [pkt] [run] [--compile]
"""

import argparse
import functools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs some of the GPU too.

import jax
import numpy as np
import whole_run
from peers import heads, steps

from jaxcil import devices
from jaxcil.bench import encoder
from jaxcil.bench.rls import CLASSES, RIDGE, problem
from jaxcil.bench.timing import ceiling, peak_bytes
from jaxcil.bench.workloads import CLASSES as SEEN
from jaxcil.bench.workloads import Model, Work
from jaxcil.encoders.running import batch_size
from jaxcil.heads import gram, rls
from jaxcil.heads.solving import blocks

Runner = Callable[[], np.ndarray]

# A step's operations, in those of encoding. Adapters: forward 1, back through all blocks but the first 0.95, and their
# own 0.05. PKT: forward 1, the plain pass of two blocks 0.2, back 1, and those two blocks' weight gradients 0.2.
ADAPTER_PASSES, PKT_PASSES = 2.0, 2.4


def race(title: str, count: int, runners: Mapping[str, Runner], repeats: int, tolerance: float) -> float:
    """Print each one's rate, and the ratios of ours. Returns the first's rate."""
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(repeats):
        outputs = []
        for name, run in runners.items():
            started = time.perf_counter()
            outputs.append(run())
            seconds[name].append(time.perf_counter() - started)
        for output in outputs[1:]:
            shared = min(np.size(output), np.size(outputs[0]))  # Batches may differ in size, but start alike.
            ours, theirs = np.ravel(outputs[0])[:shared], np.ravel(output)[:shared]
            np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())
    rates = {name: count / statistics.median(times) for name, times in seconds.items()}
    print(f"{title}, per second: {', '.join(f'{name} {rate:.4g}' for name, rate in rates.items())}")
    show_ratios(seconds)
    return next(iter(rates.values()))


def show_ratios(seconds: Mapping[str, list[float]]) -> None:
    """Of each of ours to the fastest peer in the same round."""
    fastest = np.min([times for name, times in seconds.items() if not name.startswith("jaxcil")], axis=0)
    for name in (name for name in seconds if name.startswith("jaxcil")):
        ratios = fastest / seconds[name]
        print(f"  {name}: ratio {np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})", flush=True)


@functools.cache
def published_batch_seconds(width: int, batches: int = 2) -> float:
    head, task = heads.Published(width, CLASSES, RIDGE), problem(batches * heads.Published.block, width)
    started = time.perf_counter()
    head.update(*task)
    return (time.perf_counter() - started) / batches


def compare_rls(args: argparse.Namespace) -> None:
    """Each learns the same rows in the same tasks."""
    features, targets = problem(5000, args.width)

    def ours(form: Any) -> Callable[..., np.ndarray]:
        state = jax.block_until_ready(form.init(args.width, CLASSES, ridge=RIDGE))

        def update(*task: np.ndarray) -> np.ndarray:
            nonlocal state
            state = rls.update(state, *task) if form is rls else form.absorb(state, blocks(*task))
            return np.asarray(jax.block_until_ready(state).weights)

        return update

    def fresh() -> dict[str, Callable[..., np.ndarray]]:
        theirs = {kind.__name__: kind(args.width, CLASSES, RIDGE).update for kind in (heads.Woodbury, heads.Gram)}
        return {"jaxcil": ours(rls), "jaxcil solver=gram": ours(gram)} | theirs

    def task(when: str, rows: int, repeats: int) -> float:
        runners = {
            name: lambda update=update: features[:16] @ update(features[:rows], targets[:rows])
            for name, update in updates.items()
        }
        return race(f"RLS, {rows} rows {when}", rows, runners, repeats, 1e-3)

    before, warm = devices.peak_memory(), ours(rls)
    warm(features, targets), warm(features[:1], targets[:1])
    print(f"RLS takes {(devices.peak_memory() - before) / (4 * args.width**2):.2f} times one dense R at its peak.")
    del warm
    ours(gram)(features[:1], targets[:1])
    for rows in (500, 5000):
        updates = {}  # Frees the last ones first.
        updates = fresh()
        task("from empty", rows, 1)
    between = problem(15_000, args.width, seed=1)
    for update in updates.values():
        update(*between)
    rate = min(task("after 20,000", rows, args.repeats) for rows in (5000, 500))
    published = heads.Published.block / published_batch_seconds(args.width)
    print(f"RLS as published, extrapolated from two batches: {published:.3g} per second. Ratio {rate / published:.0f}")


def compare_encoder(args: argparse.Namespace, model: Model) -> None:
    size = batch_size(model.tower.grid**2)
    work, total = model.encoding(size), 4 * size
    compiled, runners = work.compile(), {}
    runners["jaxcil"] = lambda: [np.asarray(compiled(*work.arguments)) for _ in range(4)][-1]
    for name, vit in _vits(args, model).items():
        for batch in (size, total):
            run = vit.encoding(np.tile(model.batch(size)[0], (batch // size, 1, 1, 1)))
            run()
            runners[f"{name} at {batch}"] = lambda run=run, batch=batch: [run() for _ in range(total // batch)][-1]
    rate = race("Encoding", total, runners, args.repeats, 1e-3 if model.dtype == "float32" else 5e-2)
    _show_share(rate * encoder.operations(model), model, compiled)


def compare_step(
    args: argparse.Namespace, model: Model, title: str, passes: float, work: Work, peer: Callable[[Any], Runner]
) -> None:
    """Each takes the same steps from the same start, so their losses agree but for dropout and rounding."""
    runners = {name: peer(vit) for name, vit in _vits(args, model).items()}
    compiled, (state, *inputs) = work.compile(), work.arguments

    def ours() -> np.ndarray:
        nonlocal state
        state, loss = jax.block_until_ready(compiled(state, *inputs))
        return np.asarray(loss)

    runners = {"jaxcil": ours} | runners
    for run in runners.values():
        run()
    rate = race(title, args.batch, runners, args.repeats, 3e-2)
    _show_share(rate * passes * encoder.operations(model), model, compiled)


def compare_run(args: argparse.Namespace) -> None:
    """Crops, dropout and the adapters' start are each side's own, so accuracies agree only roughly."""
    with tempfile.TemporaryDirectory() as temporary:
        whole_run.prepare(folder := Path(temporary), args.images, args.image_size, args.width, args.epochs)
        ours = functools.partial(whole_run.ours, folder, attention="fused" if args.fused else "plain")
        seconds: dict[str, list[float]] = {"jaxcil": [], "PyTorch": []}
        for turn in range(args.runs):
            sides = ours(f"run-{turn}", f"cache-{turn}"), whole_run.theirs(folder)
            for (name, times), (finished, record) in zip(seconds.items(), sides, strict=True):
                times.append(finished.seconds)
                average = np.mean(record["accuracy"])
                print(f"Run, {name}: {finished.seconds:.0f} s, {finished.peak_gib:.1f} GiB, accuracy {average:.1f}")
                np.testing.assert_allclose(average, np.mean(sides[0][1]["accuracy"]), atol=3)
        show_ratios(seconds)
        finished, record = ours("again", "cache-0", ridge=1, width=args.width // 2)
        print(f"Run again with another head: {finished.seconds:.0f} s, {record['encoded']} features computed")

        finished, record = whole_run.theirs(folder, "--published")
        rows = len(list(folder.glob("images/train/*/*"))) // whole_run.TASKS
        batches = whole_run.TASKS * -(-rows // heads.Published.block)
        measured, update = finished.seconds - record["head_seconds"], batches * published_batch_seconds(args.width)
        ratio = (measured + update) / statistics.median(seconds["jaxcil"])
        print(f"Run as published: {measured:.0f} s, and an extrapolated {update:.0f} s of updates. Ratio {ratio:.2f}")


def _show_share(operations: float, model: Model, compiled: Any) -> None:
    limit, peak = ceiling(model.dtype), peak_bytes(compiled) / 2**20
    print(f"  {operations / limit:.0%} of XLA's {limit / 1e9:.0f} GFLOP/s; peak {peak:.0f} MiB", flush=True)


def _vits(args: argparse.Namespace, model: Model) -> dict[str, steps.Vit]:
    modes = {"PyTorch": False} | ({"torch.compile": True} if args.compile else {})
    return {name: steps.Vit(model.on_host, args.image_size, model.dtype, mode) for name, mode in modes.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help="any of rls, encoder, adapter, pkt and run; by default all")
    parser.add_argument("--width", type=int, default=16384)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--batch", type=int, default=16 if devices.on_cpu() else 128, help="of a training step")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--images", type=int, default=1000 if devices.on_cpu() else 60_000, help="in a whole run")
    parser.add_argument("--epochs", type=int, default=3 if devices.on_cpu() else 30, help="of a whole run")
    parser.add_argument("--runs", type=int, default=1, help="how often each side makes a whole run")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, in encoder, adapter and pkt")
    parser.add_argument("--fused", action="store_true", help="use jaxcil's fused attention")
    args = parser.parse_args()
    kinds = {"rls", "encoder", "adapter", "pkt", "run"}
    if not (wanted := set(args.work) or kinds) <= kinds:
        parser.error(f"choose from {', '.join(sorted(kinds))}")

    if "rls" in wanted:
        compare_rls(args)
    if "run" in wanted:
        compare_run(args)
    if not wanted - {"rls", "run"}:
        return
    model = Model(args.image_size, fused=args.fused)
    batch = model.batch(args.batch)
    if "encoder" in wanted:
        compare_encoder(args, model)
    if "adapter" in wanted:
        work = model.adapter_step(args.batch)
        compare_step(
            args,
            model,
            "Adapter step",
            ADAPTER_PASSES,
            work,
            lambda vit: vit.adapter_step(work.arguments[0].trained, *batch),
        )
    if "pkt" in wanted:
        work = model.pkt_step(args.batch)
        (trained, _), frozen = work.arguments[:2]
        start = trained["additions"] | {"weights": None, "classifier": trained["classifier"][:SEEN]}
        tables = frozen.prototypes[:SEEN], frozen.texts[:SEEN]
        compare_step(args, model, "PKT step", PKT_PASSES, work, lambda vit: vit.pkt_step(start, tables, *batch))


if __name__ == "__main__":
    main()
