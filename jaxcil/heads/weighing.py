"""Ridge regression on several encoders' features at once, and how much each encoder should count.

With shares s, the kernel is the sum of s_e H_e H_e'. The same problem can be posed by its rows or by its sums, and both
give the same answers. This runs on the host, where a new number of rows compiles nothing.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
from jaxtyping import Float
from scipy.special import expit, softmax

from jaxcil.errors import JaxcilError

Shares = Float[np.ndarray, " encoders"]

# These were chosen on held-out training images. Log odds are those of an encoder's share to the leading one's.
_PRIOR_LOG_ODDS, _PRIOR_SPREAD = -1.4, 1.5
_LOG_ODDS = _PRIOR_LOG_ODDS + 1.3 * np.arange(-2, 4)
_EVIDENCE_PER_ROW, _MOST_EVIDENCE = 0.3, 300


class Rows(NamedTuple):
    """The kernel form, which is the cheaper while there are fewer rows than columns."""

    wide: Float[np.ndarray, "encoders rows width"]  # H
    kernels: Float[np.ndarray, "encoders rows rows"]  # H H'
    targets: Float[np.ndarray, "rows classes"]  # Y

    @classmethod
    def of(cls, wide: np.ndarray, targets: np.ndarray) -> Self:
        return cls(wide, np.stack([part @ part.T for part in wide]), targets)

    def narrowed(self, width: int) -> "Rows | Sums":
        """Keep the first columns of each encoder, scaled up to stand for all."""
        wide = self.wide[..., :width] * (self.wide.shape[2] / width) ** 0.5
        if len(self.targets) <= 2 * width:
            return self.of(wide, self.targets)
        columns = wide.swapaxes(0, 1).reshape(len(self.targets), -1)
        gram = (columns.T @ columns).astype(np.float64).reshape(len(wide), width, len(wide), width)
        return Sums(gram, wide.mT @ self.targets, len(self.targets))

    def weights(self, shares: Shares, ridge: float) -> Float[np.ndarray, "encoders width classes"]:
        duals = _solve(self._factor(shares, ridge), self.targets).astype(np.float32)
        return shares.astype(np.float32)[:, None, None] * (self.wide.mT @ duals)

    def error(self, shares: Shares, ridge: float) -> float:
        """Estimate the squared error on an unseen row, by generalised cross-validation."""
        factor = self._factor(shares, ridge)
        return len(factor) * (_solve(factor, self.targets) ** 2).sum() / _inverse_trace(factor) ** 2

    def _factor(self, shares: Shares, ridge: float) -> np.ndarray:
        return _cholesky(np.einsum("e,eij->ij", shares, self.kernels), ridge)


class Sums(NamedTuple):
    gram: Float[np.ndarray, "encoders width encoders width"]  # H'H
    moments: Float[np.ndarray, "encoders width classes"]  # H'Y
    rows: int

    def narrowed(self, width: int) -> Self:
        stretch = self.gram.shape[1] / width
        gram = self.gram[:, :width, :, :width] * np.float64(stretch)
        return type(self)(gram, self.moments[:, :width] * np.float64(stretch**0.5), self.rows)

    def weights(self, shares: Shares, ridge: float) -> Float[np.ndarray, "encoders width classes"]:
        weights, used = np.zeros_like(self.moments), np.flatnonzero(shares)
        roots = np.sqrt(shares[used, None, None])
        weights[used] = roots * _solve(*self._system(shares, ridge)).reshape(len(used), *weights.shape[1:])
        return weights

    def error(self, shares: Shares, ridge: float) -> float:
        factor, moments = self._system(shares, ridge)
        weights = _solve(factor, moments)
        residual = self.rows - (weights * (moments + ridge * weights)).sum()  # Each row of Y has length 1.
        return self.rows * residual / (self.rows - len(factor) + ridge * _inverse_trace(factor)) ** 2

    def _system(self, shares: Shares, ridge: float) -> tuple[np.ndarray, np.ndarray]:
        used = np.flatnonzero(shares)
        roots = np.sqrt(shares).astype(self.gram.dtype)
        blocks = [[self.gram[above, :, beside] * (roots[above] * roots[beside]) for beside in used] for above in used]
        return _cholesky(np.block(blocks), ridge), np.vstack(roots[used, None, None] * self.moments[used])


def choose_shares(problem: Rows | Sums, ridge: float, leading: int, counts: np.ndarray) -> Shares:
    """Weigh each encoder against the `leading` one, by how well a few mixtures of the two predict unseen rows.

    `counts` are the classes' sizes. A class's first row tells nothing about that, so with few rows the prior decides.
    The mixtures are averaged, which, unlike taking the best, moves little when rounding does.
    """
    evidence = min(_EVIDENCE_PER_ROW * np.maximum(counts - 1, 0).sum(), _MOST_EVIDENCE)
    alone, prior = np.eye(len(problem[1])), -(((_LOG_ODDS - _PRIOR_LOG_ODDS) / _PRIOR_SPREAD) ** 2) / 2

    def log_odds(other: int) -> float:
        mixtures = (share * alone[other] + (1 - share) * alone[leading] for share in expit(_LOG_ODDS))
        errors = np.array([problem.error(shares, ridge) if evidence else 1 for shares in mixtures])
        return softmax(prior - evidence * np.log(errors.clip(1e-12))) @ _LOG_ODDS

    return softmax([0 if encoder == leading else log_odds(encoder) for encoder in range(len(alone))])


def _cholesky(matrix: np.ndarray, ridge: float) -> np.ndarray:
    matrix[np.diag_indices_from(matrix)] += ridge
    try:
        return scipy.linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        raise JaxcilError("The ridge head became numerically unstable. Start again with a larger ridge.") from None


def _solve(factor: np.ndarray, right: np.ndarray) -> np.ndarray:
    return scipy.linalg.cho_solve((factor, True), right, check_finite=False)


def _inverse_trace(factor: np.ndarray) -> float:
    (invert,) = scipy.linalg.get_lapack_funcs(["trtri"], [factor])
    return float((invert(factor, lower=True)[0] ** 2).sum())
