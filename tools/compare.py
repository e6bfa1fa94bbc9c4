"""Time jaxcil and PyTorch in alternation on random weights, and check that their outputs agree.

python tools/compare.py [rls] [encoder] [adapter] [pkt] [--compile]
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs some of the GPU too.

import jax
import numpy as np
import peers

from jaxcil import devices
from jaxcil.bench import encoder
from jaxcil.bench.rls import CLASSES, RIDGE, problem
from jaxcil.bench.timing import ceiling, peak_bytes
from jaxcil.bench.workloads import CLASSES as SEEN
from jaxcil.bench.workloads import Model, Work
from jaxcil.encoders.running import batch_size
from jaxcil.heads import rls

Runner = Callable[[], np.ndarray]


def race(title: str, count: int, runners: Mapping[str, Runner], repeats: int, tolerance: float) -> float:
    """Print each one's rate, and the first's ratio to the fastest other. Returns the first's rate."""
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
    ours, *others = seconds.values()
    ratios = np.min(others, axis=0) / ours
    listed = ", ".join(f"{name} {rate:.4g}" for name, rate in rates.items())
    print(
        f"{title}: {listed} per second. Ratio {np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})",
        flush=True,
    )
    return next(iter(rates.values()))


def compare_rls(args: argparse.Namespace) -> None:
    """Each learns the same rows in the same tasks. The time of an update does not depend on what R holds."""
    features, targets = problem(5000, args.width)

    def heads(rows: int) -> dict[str, Runner]:
        state = rls.init(args.width, CLASSES, ridge=RIDGE)

        def ours(*task: np.ndarray) -> np.ndarray:
            nonlocal state
            state = jax.block_until_ready(rls.update(state, *task))
            return np.asarray(state.weights)

        updates = {kind.__name__: kind(args.width, CLASSES, RIDGE).update for kind in (peers.Woodbury, peers.Gram)}
        return {
            name: lambda update=update: features[:16] @ update(features[:rows], targets[:rows])
            for name, update in ({"jaxcil": ours} | updates).items()
        }

    warm = heads(1000)["jaxcil"]
    warm(), warm()
    del warm
    for rows in (500, 5000):
        runners = heads(rows)
        race(f"RLS, {rows} rows from empty", rows, runners, 1, 1e-3)
        rate = race(f"RLS, {rows} rows in a later task", rows, runners, args.repeats, 1e-3)
        del runners
    slow, started = peers.Published(args.width, CLASSES, RIDGE), time.perf_counter()
    slow.update(features[:32], targets[:32])
    published = 32 / (time.perf_counter() - started)
    print(f"RLS as published, extrapolated from one batch: {published:.3g} per second. Ratio {rate / published:.0f}")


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
    share = rate * encoder.operations(model) / ceiling(model.dtype)
    print(
        f"  {share:.0%} of XLA's {ceiling(model.dtype) / 1e9:.0f} GFLOP/s; peak {peak_bytes(compiled) / 2**20:.0f} MiB"
    )


def compare_step(args: argparse.Namespace, model: Model, title: str, work: Work, peer: Callable[[Any], Runner]) -> None:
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
    race(title, args.batch, runners, args.repeats, 3e-2)
    print(f"  peak {peak_bytes(compiled) / 2**20:.0f} MiB")


def _vits(args: argparse.Namespace, model: Model) -> dict[str, peers.Vit]:
    modes = {"PyTorch": False} | ({"torch.compile": True} if args.compile else {})
    return {name: peers.Vit(model.on_host, args.image_size, model.dtype, mode) for name, mode in modes.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help="any of rls, encoder, adapter and pkt; by default all")
    parser.add_argument("--width", type=int, default=16384)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--batch", type=int, default=16 if devices.on_cpu() else 128, help="of a training step")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--fused", action="store_true", help="use jaxcil's fused attention")
    args = parser.parse_args()
    kinds = {"rls", "encoder", "adapter", "pkt"}
    if not (wanted := set(args.work) or kinds) <= kinds:
        parser.error(f"choose from {', '.join(sorted(kinds))}")

    if "rls" in wanted:
        compare_rls(args)
    model = Model(args.image_size, fused=args.fused)
    batch = model.batch(args.batch)
    if "encoder" in wanted:
        compare_encoder(args, model)
    if "adapter" in wanted:
        work = model.adapter_step(args.batch)
        compare_step(args, model, "Adapter step", work, lambda vit: vit.adapter_step(work.arguments[0].trained, *batch))
    if "pkt" in wanted:
        work = model.pkt_step(args.batch)
        (trained, _), frozen = work.arguments[:2]
        start = trained["additions"] | {"weights": None, "classifier": trained["classifier"][:SEEN]}
        tables = frozen.prototypes[:SEEN], frozen.texts[:SEEN]
        compare_step(args, model, "PKT step", work, lambda vit: vit.pkt_step(start, tables, *batch))


if __name__ == "__main__":
    main()
