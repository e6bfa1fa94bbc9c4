"""What features look like. Rows are images."""

import numpy as np
from jaxtyping import Float, Shaped

from jaxcil.errors import UsageError
from jaxcil.heads.fusion import unit

Features = Float[np.ndarray, "rows dim"]
Labels = Shaped[np.ndarray, " rows"]

BINS = np.linspace(-1, 1, 201)  # Of the cosine.
_BLOCK = 1024


def projection_residual(first: Features, later: Features, rank: int) -> float:
    """Measure the share of the later features' energy that lies outside the first ones' leading `rank` directions."""
    later = np.asarray(later, np.float64)
    return float(1 - ((later @ _span(first, rank)) ** 2).sum() / (later**2).sum())


def label_residual(features: Features, labels: Labels, rank: int) -> float:
    """Measure the squared error per image of the best linear fit to one-hot labels from `rank` directions."""
    onehot = np.asarray(labels)[:, None] == np.unique(labels)
    return float(1 - ((_span(np.transpose(features), rank).T @ onehot) ** 2).sum() / len(onehot))


def grassmann_distance(first: Features, later: Features, rank: int) -> float:
    """Measure the length of the sines of the angles between two leading subspaces: from 0 to the root of `rank`."""
    return float(np.sqrt(max(rank - ((_span(first, rank).T @ _span(later, rank)) ** 2).sum(), 0)))


def similarity_shares(features: Features, labels: Labels) -> Float[np.ndarray, "2 bins"]:
    """Count how the cosines of pairs from one class, and of pairs from two, are shared out over `BINS`."""
    directions, classes = unit(np.asarray(features)), np.unique(labels, return_inverse=True)[1]
    counts = np.zeros((2, len(BINS) - 1))
    for start in range(0, len(classes), _BLOCK):
        rows = np.arange(len(classes))[start : start + _BLOCK, None]
        cosines = (directions[rows[:, 0]] @ directions.T).clip(-1, 1)
        once, same = rows < np.arange(len(classes)), classes[rows] == classes
        counts += [np.histogram(cosines[once & kind], BINS)[0] for kind in (same, ~same)]
    if not counts.any(axis=1).all():
        raise UsageError("Similarity overlap needs two classes, and two images of one of them.")
    return counts / counts.sum(axis=1, keepdims=True)


def similarity_overlap(features: Features, labels: Labels) -> float:
    """Measure the area that those two distributions share: 0 if a threshold separates them, and 1 if they are equal."""
    return float(similarity_shares(features, labels).min(axis=0).sum())


def tsne(features: Features, seed: int = 0) -> Float[np.ndarray, "rows 2"]:
    from sklearn.manifold import TSNE

    return TSNE(perplexity=min(30, (len(features) - 1) / 3), random_state=seed).fit_transform(
        unit(np.asarray(features))
    )


def rollout(
    attention: list[Float[np.ndarray, "heads queries keys"]], discard: float = 0.8
) -> Float[np.ndarray, " tokens"]:
    """Trace how much the first token draws on each input token, through all blocks. Prefix keys are left out."""
    tokens = attention[0].shape[1]
    flow = np.eye(1, tokens)[0]
    for weights in reversed(attention):
        mean = weights.mean(axis=0)[:, -tokens:]
        mixed = np.where(mean >= np.quantile(mean, discard), mean, 0) + np.eye(*mean.shape)
        flow = flow[: len(mean)] @ (mixed / mixed.sum(axis=1, keepdims=True))
    return flow


def _span(features: Features, rank: int) -> Float[np.ndarray, "dim rank"]:
    if not 1 <= rank <= min(np.shape(features)):
        raise UsageError(f"rank must be from 1 to {min(np.shape(features))} for these features, not {rank}.")
    return np.linalg.svd(np.asarray(features, np.float64), full_matrices=False)[2][:rank].T
