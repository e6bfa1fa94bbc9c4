"""Two ways to the ridge head's weights."""

import numpy as np
import torch
from torch import Tensor

from peers import DEVICE


class Woodbury:
    """In place, with no inverse and no product larger than it has to be."""

    block = 1024

    def __init__(self, width: int, classes: int, ridge: float) -> None:
        self.inv_gram = torch.eye(width, device=DEVICE).div_(ridge)
        self.weights = torch.zeros(width, classes, device=DEVICE)

    def update(self, features: np.ndarray | Tensor, targets: np.ndarray | Tensor) -> np.ndarray:
        blocks = (torch.as_tensor(array, device=DEVICE).split(self.block) for array in (features, targets))
        for h, y in zip(*blocks, strict=True):
            self.absorb(h, y)
        return self.weights.cpu().numpy()

    def absorb(self, h: Tensor, y: Tensor) -> None:
        projected = h @ self.inv_gram
        inner = projected @ h.T
        inner.diagonal().add_(1)
        factor = torch.linalg.cholesky(inner)
        gain = torch.linalg.solve_triangular(factor, projected, upper=False)
        surprise = torch.linalg.solve_triangular(factor, y - h @ self.weights, upper=False)
        self.inv_gram.addmm_(gain.T, gain, alpha=-1)
        self.weights.addmm_(gain.T, surprise)


class Gram:
    """Sums, and one Cholesky factorisation for each task."""

    def __init__(self, width: int, classes: int, ridge: float) -> None:
        self.gram = torch.eye(width, device=DEVICE).mul_(ridge)
        self.moments = torch.zeros(width, classes, device=DEVICE)

    def update(self, features: np.ndarray | Tensor, targets: np.ndarray | Tensor) -> np.ndarray:
        h, y = (torch.as_tensor(array, device=DEVICE) for array in (features, targets))
        self.gram.addmm_(h.T, h)
        self.moments.addmm_(h.T, y)
        return torch.cholesky_solve(self.moments, torch.linalg.cholesky(self.gram)).cpu().numpy()


PEERS = (Woodbury, Gram)
