"""Comparing the images that a user gives with those that a model has learned. Images are known by content."""

import collections
import logging
from collections.abc import Sequence
from typing import NamedTuple

from jaxcil.data import Example
from jaxcil.errors import JaxcilError, some
from jaxcil.learner import Learner, Removal

_log = logging.getLogger(__name__)


class Difference(NamedTuple):
    additions: list[Example]
    removals: list[Removal]  # Labels that an image has lost.
    new_images: int
    moved_images: int


def to_learn(learner: Learner, examples: Sequence[Example]) -> Difference:
    """What it takes for each given image to be learned once under each of its given labels, and no others."""
    known, additions, removals, new, moved = learner.ledger.rows_by_digest(), [], [], 0, 0
    for digest, copies in _by_content(examples).items():
        rows = known.get(digest, [])
        learned = {learner.label(row) for row in rows}
        additions += [example for label, example in copies.items() if label not in learned]
        removals += [Removal(row, next(iter(copies.values()))) for row in rows if learner.label(row) not in copies]
        new += not any(learned)
        moved += any(learned) and learned != copies.keys()
    return Difference(additions, removals, new, moved)


def report_shared(examples: Sequence[Example]) -> None:
    for copies in _by_content(examples).values():
        if len(copies) > 1:
            places = " and ".join(f"{example.name} ({label})" for label, example in copies.items())
            _log.warning("One image stands under several classes, and keeps them all: %s.", places)


def to_forget(learner: Learner, examples: Sequence[Example]) -> list[Removal]:
    """An image loses the labels that it is given under, or all of them if it was learned under none of those."""
    known, groups = learner.ledger.rows_by_digest(), _by_content(examples)
    if unknown := [next(iter(copies.values())).name for digest, copies in groups.items() if digest not in known]:
        raise JaxcilError(
            f"The model has not learned {some(unknown)}. Nothing was forgotten; give only learned images."
        )
    removals = []
    for digest, copies in groups.items():
        rows = [row for row in known[digest] if learner.label(row) and learner.label(row) in copies] or known[digest]
        removals += [Removal(row, next(iter(copies.values()))) for row in rows]
    return removals


def _by_content(examples: Sequence[Example]) -> dict[bytes, dict[str, Example]]:
    groups: dict[bytes, dict[str, Example]] = collections.defaultdict(dict)
    for example in examples:
        groups[example.digest].setdefault(example.label, example)
    return groups
