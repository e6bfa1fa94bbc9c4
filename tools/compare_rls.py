"""Time jaxcil's ridge update against a PyTorch block Woodbury update, in alternation, on the same rows.

python tools/compare_rls.py [--width 16384] [--rows 2048] [--repeats 3]
"""

import argparse
import statistics
import time

import jax
import numpy as np
import torch

from jaxcil.bench.rls import CLASSES, RIDGE, problem
from jaxcil.heads import rls


class TorchHead:
    """In place, with no inverse and no product larger than it has to be."""

    def __init__(self, width: int, device: str) -> None:
        self.inv_gram = torch.eye(width, device=device).div_(RIDGE)
        self.weights = torch.zeros(width, CLASSES, device=device)

    @torch.no_grad()
    def update(self, features: np.ndarray, targets: np.ndarray, block: int) -> np.ndarray:
        rows = (torch.from_numpy(array).to(self.weights.device).split(block) for array in (features, targets))
        for h, y in zip(*rows, strict=True):
            projected = h @ self.inv_gram
            inner = projected @ h.T
            inner.diagonal().add_(1)
            factor = torch.linalg.cholesky(inner)
            gain = torch.linalg.solve_triangular(factor, projected, upper=False)
            surprise = torch.linalg.solve_triangular(factor, y - h @ self.weights, upper=False)
            self.inv_gram.addmm_(gain.T, gain, alpha=-1)
            self.weights.addmm_(gain.T, surprise)
        return self.weights.cpu().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=16384)
    parser.add_argument("--rows", type=int, default=2048)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    features, targets = problem(args.rows, args.width)
    peer = TorchHead(args.width, "cuda" if jax.default_backend() == "gpu" else "cpu")
    state = rls.init(args.width, CLASSES, ridge=RIDGE)

    def race(block: int) -> tuple[float, float]:
        """Rows per second of each. Both learn the same rows, so their scores must agree."""
        nonlocal state
        started = time.perf_counter()
        state = jax.block_until_ready(rls.update(state, features, targets))
        middle = time.perf_counter()
        theirs = peer.update(features, targets, block)
        ended = time.perf_counter()
        np.testing.assert_allclose(features[:64] @ np.asarray(state.weights), features[:64] @ theirs, atol=1e-3)
        return args.rows / (middle - started), args.rows / (ended - middle)

    race(512)  # Compiles ours and warms up both.
    best = max((256, 512, 1024), key=lambda block: race(block)[1])
    ours, theirs = zip(*(race(best) for _ in range(args.repeats)), strict=True)
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    print(f"jaxcil   {statistics.median(ours):8.0f} rows/s in blocks of {rls.BLOCK_ROWS}")
    print(f"PyTorch  {statistics.median(theirs):8.0f} rows/s in blocks of {best}, its best")
    print(f"ratio    {statistics.median(ratios):8.2f} (from {min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
