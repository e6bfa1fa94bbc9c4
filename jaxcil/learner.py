"""A method, its state and its ledger, as one value, with the steps that lead from one such value to the next."""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from jaxcil.data import Example
from jaxcil.errors import JaxcilError, some
from jaxcil.methods import Context, Method
from jaxcil.store.ledger import RETIRED, Ledger


class Removal(NamedTuple):
    row: int  # In the ledger.
    example: Example


@dataclasses.dataclass(frozen=True)
class Learner:
    """`base` is a context without classes. A step may consume the state of the learner that it starts from."""

    method: Method[Any]
    state: Any = None
    ledger: Ledger = dataclasses.field(default_factory=Ledger.empty)
    classes: Mapping[str, int] = dataclasses.field(default_factory=dict)  # Name to image count, in order of arrival.
    names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    tasks: int = 0

    def context(self, base: Context) -> Context:
        names = [self.names.get(name, name) for name in self.classes]
        counts = np.array(list(self.classes.values()), int)
        return dataclasses.replace(base, classes=tuple(self.classes), names=names, counts=counts)

    def learn(self, examples: Sequence[Example], base: Context) -> Self:
        """Learn the examples as they are, as one task."""
        counts = collections.Counter(self.classes)
        counts.update(sorted(example.label for example in examples))
        grown = dataclasses.replace(self, classes=dict(counts), tasks=self.tasks + 1)
        context = grown.context(base)
        state = self.method.learn(self.state, examples, context)
        features = self.method.learned_features(state, examples, context)
        digests = [example.digest for example in examples]
        ledger = self.ledger.plus(Ledger.of(digests, context.labels(examples), self.tasks, features))
        return dataclasses.replace(grown, state=state, ledger=ledger)

    def require_reversible(self, removals: Sequence[Removal], base: Context, verb: str) -> None:
        """Refuse what `forget` could not undo exactly."""
        if not removals:
            return
        rows, examples = [removal.row for removal in removals], [removal.example for removal in removals]
        for task in np.unique(self.ledger.tasks[rows]).tolist():
            if reason := self.method.why_permanent(task):
                names = [example.name for row, example in removals if self.ledger.tasks[row] == task]
                raise JaxcilError(f"Cannot {verb} {some(names, 3)}: {reason}. Learn a new model from the right images.")
        features = self.method.learned_features(self.state, examples, self.context(base))
        if features is not None and not (same := self.ledger.matches(rows, features)).all():
            names = [example.name for example, ok in zip(examples, same, strict=True) if not ok]
            raise JaxcilError(
                f"Cannot {verb} {some(names, 3)}: the features computed now differ from those that were learned, "
                "as happens between bfloat16 and float32. Do this on the kind of machine that learned them."
            )

    def forget(self, removals: Sequence[Removal], base: Context) -> Self:
        """Take out rows that have passed `require_reversible`, and then any class that has no images left."""
        if not removals:
            return self
        examples = [example._replace(label=self.label(row)) for row, example in removals]
        ledger = self.ledger.without([removal.row for removal in removals])
        counts = ledger.counts(len(self.classes))
        _require_a_class(counts > 0)
        shrunk = dataclasses.replace(self, ledger=ledger, classes=dict(zip(self.classes, counts.tolist(), strict=True)))
        state = self.method.forget(self.state, examples, shrunk.context(base))
        return dataclasses.replace(shrunk, state=state).keep_classes(counts > 0)

    def keep_classes(self, kept: np.ndarray) -> Self:
        if kept.all():
            return self
        _require_a_class(kept)
        classes = {name: count for (name, count), keep in zip(self.classes.items(), kept, strict=True) if keep}
        state = self.method.keep_classes(self.state, kept)
        return dataclasses.replace(self, state=state, ledger=self.ledger.keeping_classes(kept), classes=classes)

    def rename(self, names: Mapping[str, str], base: Context) -> Self:
        renamed = dataclasses.replace(self, names={**self.names, **names})
        context = renamed.context(base)
        if context.names == self.context(base).names:
            return renamed
        return dataclasses.replace(renamed, state=self.method.rename(self.state, context))

    def label(self, row: int) -> str:
        """The class that a ledger row was learned as; empty if that has been retired."""
        return "" if self.ledger.labels[row] == RETIRED else self._class_list[self.ledger.labels[row]]

    @functools.cached_property
    def _class_list(self) -> list[str]:
        return list(self.classes)


def _require_a_class(kept: np.ndarray) -> None:
    if not kept.any():
        raise JaxcilError("That would leave the model without any class. Delete its folder instead.")
