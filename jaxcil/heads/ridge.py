"""Choosing the ridge strength from training rows alone. This is float64 work, which a TPU leaves to the host."""

from collections.abc import Sequence
from typing import Literal

import jax
import numpy as np
from jaxtyping import Float

from jaxcil import devices

Criterion = Literal["leave-one-out", "hold-out"]
Rows = Float[np.ndarray, "rows dim"]
Targets = Float[np.ndarray, "rows classes"]

MAX_ROWS = 6000  # The cost is cubic in the rows. Every first task of the VILA paper has fewer.


def candidates(largest: float, floor: float = 0.0) -> list[float]:
    """List the powers of ten from 1e-8 up to `largest`, with those under `floor` raised to it."""
    grid = [10.0**power for power in range(-8, 9) if 10.0**power < largest] + [largest]
    return sorted({max(ridge, floor) for ridge in grid})


def select(features: Rows, targets: Targets, ridges: Sequence[float], criterion: Criterion) -> float:
    """Choose the ridge with the least squared error on unseen rows. Hold-out expects shuffled rows."""
    errors = leave_one_out_errors if criterion == "leave-one-out" else hold_out_errors
    return ridges[int(np.argmin(errors(features, targets, ridges)))]


def leave_one_out_errors(features: Rows, targets: Targets, ridges: Sequence[float]) -> list[float]:
    """Compute, for each ridge, the mean squared error of every row under a fit to all the others."""
    basis, spectrum = _decompose(np.asarray(features, np.float64))
    coordinates, shares = basis.T @ targets, basis**2
    errors = []
    for ridge in ridges:
        kept = spectrum / (spectrum + ridge)
        residuals = targets - basis @ (kept[:, None] * coordinates)
        errors.append(float(np.mean((residuals / (1 - shares @ kept)[:, None]) ** 2)))
    return errors


def hold_out_errors(features: Rows, targets: Targets, ridges: Sequence[float]) -> list[float]:
    """Compute, for each ridge, the mean squared error of the last fifth of the rows under a fit to the rest."""
    fitted, held = np.split(np.asarray(features, np.float64), [len(features) * 4 // 5])
    basis, spectrum = _decompose(fitted)
    coordinates = basis.T @ targets[: len(fitted)]
    overlaps = held @ fitted.T @ basis
    return [
        float(np.mean((overlaps @ (coordinates / (spectrum + ridge)[:, None]) - targets[len(fitted) :]) ** 2))
        for ridge in ridges
    ]


def memory(rows: int, dim: int) -> int:
    """Count the bytes that a search takes at its peak."""
    rows = min(rows, MAX_ROWS)
    return 12 * rows * dim + 40 * rows * min(rows, dim)


def _decompose(features: Rows) -> tuple[np.ndarray, np.ndarray]:
    """U and s of H H' = U diag(s) U', by way of the smaller Gram matrix. One serves every ridge."""
    rows, dim = features.shape
    with jax.enable_x64(True):
        solve = _on_device if devices.cuda_generation() else _gram_spectrum
        spectrum, vectors = map(np.asarray, solve(features if rows <= dim else features.T))
    real = spectrum > spectrum.max(initial=0) * 1e-14  # The rest is rounding noise, of either sign.
    spectrum, vectors = spectrum[real], vectors[:, real]
    return (vectors if rows <= dim else features @ vectors / np.sqrt(spectrum)), spectrum


def _gram_spectrum(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    return rows.__array_namespace__().linalg.eigh(rows @ rows.T)


_on_device = jax.jit(_gram_spectrum)
