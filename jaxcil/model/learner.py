"""A method, its state and its ledger, as one value, with the steps that lead from one such value to the next."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxcil.data import Example
from jaxcil.errors import JaxcilError, some
from jaxcil.heads import solving
from jaxcil.methods import Context, Method
from jaxcil.methods.closed_form import ClosedForm
from jaxcil.model.retired import is_retired, pseudonym
from jaxcil.store.ledger import RETIRED, Ledger


class Removal(NamedTuple):
    row: int  # In the ledger.
    example: Example


@dataclasses.dataclass(frozen=True)
class Learner:
    """`base` is a context without classes. `learn` and `forget` may consume the state that they start from."""

    method: Method[Any]
    state: Any = None
    ledger: Ledger = dataclasses.field(default_factory=Ledger.empty)
    classes: Mapping[str, int] = dataclasses.field(default_factory=dict)  # Name to image count, in order of arrival.
    names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    tasks: int = 0

    @property
    def active(self) -> Self:
        """The learner to score with: this one, without its retired classes."""
        return self._without_retired or self

    @property
    def active_classes(self) -> dict[str, int]:
        return {name: count for name, count in self.classes.items() if not is_retired(name)}

    def context(self, base: Context) -> Context:
        names = ["something" if is_retired(name) else self.names.get(name, name) for name in self.classes]
        counts = np.array(list(self.classes.values()), int)
        return dataclasses.replace(base, classes=tuple(self.classes), names=names, counts=counts)

    def exact(self, base: Context, task: int) -> Context:
        """Make the context for a task. Images that can be forgotten need features that any device reproduces."""
        automatic = getattr(self.method, "dtype", None) == "auto"
        return dataclasses.replace(base, exact=automatic and not self.method.why_permanent(task))

    def features(self, examples: Sequence[Example], base: Context) -> np.ndarray | None:
        """Compute what the head would take in for each example, if that can be told before learning it."""
        if self.state is None and not isinstance(self.method, ClosedForm):
            return None
        return self.method.learned_features(self.state, examples, self.context(base))

    def copy(self) -> Self:
        """Make a learner whose state can be consumed, while this one goes on answering."""
        return dataclasses.replace(self, state=jax.tree.map(_copy, self.state))

    def learn(self, examples: Sequence[Example], base: Context, pixels: Mapping[bytes, bytes] | None = None) -> Self:
        """Learn the examples as they are, as one task. `pixels` maps their digests to those of their pictures."""
        counts = collections.Counter(self.classes)
        counts.update(sorted(example.label for example in examples))
        grown = dataclasses.replace(self, classes=dict(counts), tasks=self.tasks + 1)
        context = grown.context(base)
        state = self.method.learn(self.state, examples, context)
        features = self.method.learned_features(state, examples, context)
        digests = [example.digest for example in examples]
        ledger = self.ledger.plus(Ledger.of(digests, context.labels(examples), self.tasks, features, pixels or {}))
        return dataclasses.replace(grown, state=state, ledger=ledger)

    def require_reversible(self, removals: Sequence[Removal], base: Context, verb: str) -> Context:
        """Refuse what `forget` could not undo exactly. Returns the context that gives the features as learned."""
        if not removals:
            return base
        rows, examples = [removal.row for removal in removals], [removal.example for removal in removals]
        for task in np.unique(self.ledger.tasks[rows]).tolist():
            if reason := self.method.why_permanent(task):
                names = [example.name for row, example in removals if self.ledger.tasks[row] == task]
                raise JaxcilError(f"Cannot {verb} {some(names, 3)}: {reason}. Learn a new model from the right images.")
        for attempt in (self.exact(base, task), base):  # Experiments and format 1 learn in the device's own precision.
            features = self.features(examples, attempt)
            if features is None or (same := self.ledger.matches(rows, features)).all():
                return attempt
        names = [example.name for example, ok in zip(examples, same, strict=True) if not ok]
        raise JaxcilError(
            f"Cannot {verb} {some(names, 3)}: the features computed now differ from those that were learned, as "
            "happens in bfloat16. Do this with the device and the version of jaxcil that learned them, "
            "or learn a new model from the right images."
        )

    def forget(self, removals: Sequence[Removal], base: Context) -> Self:
        """Take out rows that have passed `require_reversible`, and then any class that has no images left."""
        if not removals:
            return self
        examples = [example._replace(label=self.label(row)) for row, example in removals]
        ledger = self.ledger.without([removal.row for removal in removals])
        counts = ledger.counts(len(self.classes))
        shrunk = dataclasses.replace(self, ledger=ledger, classes=dict(zip(self.classes, counts.tolist(), strict=True)))
        _require_a_class([name for name, count in shrunk.classes.items() if count])
        state = self.method.forget(self.state, examples, shrunk.context(base))
        return dataclasses.replace(shrunk, state=state)._keep_classes(counts > 0)

    def retire(self, classes: Collection[str]) -> Self:
        """Hide classes. Their columns stay, so that their images count for them again if they return."""
        retired = self._renamed({name: pseudonym(name) for name in classes})
        _require_a_class(retired.classes)
        retired.active  # noqa: B018  A method that cannot drop a class says so now.
        return retired

    def rename(self, classes: Mapping[str, str], names: Mapping[str, str], base: Context) -> Self:
        """Give classes other labels, which must stay distinct, and then readable `names`."""
        renamed = self._renamed(classes)
        renamed = dataclasses.replace(renamed, names={**renamed.names, **names})
        context = renamed.context(base)
        if context.names == self.context(base).names:
            return renamed
        return dataclasses.replace(renamed, state=self.method.rename(self.state, context))

    def without_names(self, labels: Collection[str]) -> Self:
        """Drop the readable names of those labels that are no class."""
        names = {label: name for label, name in self.names.items() if label in self.classes or label not in labels}
        return dataclasses.replace(self, names=names)

    def label(self, row: int) -> str:
        """Name the class that a ledger row belongs to, which is empty if format 1 dropped it."""
        return "" if self.ledger.labels[row] == RETIRED else self._class_list[self.ledger.labels[row]]

    def _renamed(self, classes: Mapping[str, str]) -> Self:
        counts = {classes.get(name, name): count for name, count in self.classes.items()}
        return dataclasses.replace(self, classes=counts).without_names(classes)

    def _keep_classes(self, kept: np.ndarray) -> Self:
        if kept.all():
            return self
        classes = {name: count for (name, count), keep in zip(self.classes.items(), kept, strict=True) if keep}
        state, ledger = self.method.keep_classes(self.state, kept), self.ledger.keeping_classes(kept)
        return dataclasses.replace(self, state=state, ledger=ledger, classes=classes).without_names(self.classes)

    @functools.cached_property
    def _without_retired(self) -> Self | None:
        """None if there are none, since a learner that referred to itself would keep its arrays for too long."""
        kept = np.array([not is_retired(name) for name in self.classes], bool)
        return None if kept.all() else self._keep_classes(kept)

    @functools.cached_property
    def _class_list(self) -> list[str]:
        return list(self.classes)


def _copy(leaf: Any) -> Any:
    if isinstance(leaf, jax.Array):
        with solving.allow(leaf.dtype):
            return leaf.copy()
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _require_a_class(classes: Collection[str]) -> None:
    if all(map(is_retired, classes)):
        raise JaxcilError("That would leave the model without any class. Delete its folder instead.")
