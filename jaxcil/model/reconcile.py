"""Comparing the images that a user gives with those that a model has learned. Images are known by content."""

import collections
import logging
from collections.abc import Mapping, Sequence

from jaxcil.data import Example
from jaxcil.errors import JaxcilError, some
from jaxcil.model.learner import Learner, Removal
from jaxcil.model.outcomes import Change
from jaxcil.model.retired import is_retired, pseudonym

_log = logging.getLogger(__name__)


def count(learner: Learner, examples: Sequence[Example]) -> Change:
    """Count how many of the images are new, have other labels than they had, or neither."""
    known, new, moved = learner.ledger.rows_by_digest(), 0, 0
    for digest, copies in (groups := _by_content(examples)).items():
        learned = {label for row in known.get(digest, []) if (label := learner.label(row)) and not is_retired(label)}
        new += not learned
        moved += bool(learned) and learned != copies.keys()
    return Change(new, moved, known=len(groups) - new - moved)


def to_rename(learner: Learner, examples: Sequence[Example]) -> dict[str, str]:
    """Find classes that take a new label: retired ones that return, and those given wholly under another."""
    given, labels = _by_content(examples), {example.label for example in examples}
    returning = {pseudonym(label): label for label in labels if pseudonym(label) in learner.classes}
    shared: dict[str, set[str]] = {}  # For each class, the labels that all its images are given under.
    for digest, rows in learner.ledger.rows_by_digest().items():
        for name in filter(None, map(learner.label, rows)):
            shared[name] = set(given.get(digest, ())) & shared.get(name, labels)
    current = {name: returning.get(name, name) for name in learner.classes}
    leaving = [name for name in current if shared.get(name) and current[name] not in shared[name]]
    while True:  # A class can take only a label that is free, and one that finds none keeps its own from the others.
        taken, moves = {current[name] for name in current.keys() - leaving}, {}
        for name in leaving:
            if free := shared[name] - taken:
                moves[name] = min(free)
                taken.add(moves[name])
        if len(moves) == len(leaving):
            return returning | moves
        leaving = list(moves)


def to_learn(
    learner: Learner, examples: Sequence[Example], renamed: Mapping[str, str]
) -> tuple[list[Example], list[Removal]]:
    """Find what to add and to remove, so that each image is learned once under each given label, and no others."""
    known, additions, removals = learner.ledger.rows_by_digest(), [], []
    for digest, copies in _by_content(examples).items():
        learned = {row: renamed.get(learner.label(row), learner.label(row)) for row in known.get(digest, [])}
        additions += [example for label, example in copies.items() if label not in learned.values()]
        removals += [Removal(row, next(iter(copies.values()))) for row in learned if learned[row] not in copies]
    return additions, removals


def report_shared(examples: Sequence[Example]) -> None:
    for copies in _by_content(examples).values():
        if len(copies) > 1:
            places = " and ".join(f"{example.name} ({label})" for label, example in copies.items())
            _log.warning("One image stands under several classes, and keeps them all: %s.", places)


def to_forget(learner: Learner, examples: Sequence[Example]) -> list[Removal]:
    """Find the rows to remove: an image's under its given labels, or all its rows if it has none of those."""
    known, groups = learner.ledger.rows_by_digest(), _by_content(examples)
    if unknown := [next(iter(copies.values())).name for digest, copies in groups.items() if digest not in known]:
        raise JaxcilError(
            f"The model has not learned {some(unknown)}. Nothing was forgotten; give only learned images."
        )
    removals = []
    for digest, copies in groups.items():
        labels = {name for label in copies if label for name in (label, pseudonym(label))}
        rows = [row for row in known[digest] if learner.label(row) in labels] or known[digest]
        removals += [Removal(row, next(iter(copies.values()))) for row in rows]
    return removals


def _by_content(examples: Sequence[Example]) -> dict[bytes, dict[str, Example]]:
    groups: dict[bytes, dict[str, Example]] = collections.defaultdict(dict)
    for example in examples:
        groups[example.digest].setdefault(example.label, example)
    return groups
