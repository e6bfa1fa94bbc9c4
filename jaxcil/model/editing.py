"""Learning and forgetting as users ask for them. Each leaves the learner that it starts from intact."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence

from jaxcil.data import Example
from jaxcil.data.names import require_distinct
from jaxcil.data.screening import OnUnreadable, screened
from jaxcil.errors import JaxcilError, UnreadableError
from jaxcil.methods import Context
from jaxcil.methods.base import Workload
from jaxcil.methods.context import TEXTS
from jaxcil.model import identity, reconcile
from jaxcil.model.learner import Learner
from jaxcil.model.outcomes import Change
from jaxcil.model.retired import pseudonym

_log = logging.getLogger(__name__)


def learn(
    before: Learner,
    examples: Sequence[Example],
    names: Mapping[str, str],
    base: Context,
    check: Callable[[Workload], None],
) -> tuple[Learner, Change]:
    """Learn what is new, and relabel what has moved. `check` refuses a job that is too large."""
    if not examples and not before.tasks:
        raise JaxcilError("None of the images can be read, so there is nothing to learn.")
    labels = dict.fromkeys(example.label for example in examples)
    if count := len(reconcile.to_learn(before, examples, {})[0]):  # At most this many.
        classes = len({*before.classes, *labels})
        check(Workload(0 if before.tasks else count, images=count, classes=classes, largest_task=count))
    exact = before.exact(base, before.tasks)
    examples, pixels = identity.identify(before.ledger, examples, base, functools.partial(before.features, base=exact))
    reconcile.report_shared(examples)
    renamed = reconcile.to_rename(before, examples)
    require_distinct(labels, [name for name in before.classes if name in labels or name not in renamed])
    additions, removals = reconcile.to_learn(before, examples, renamed)
    as_learned = before.require_reversible(removals, base, "relabel")
    after = (before.copy() if additions or removals else before).rename(renamed, names, base)
    after = (after.learn(additions, exact, pixels) if additions else after).forget(removals, as_learned)
    return after, reconcile.count(before, examples)


def forget(
    before: Learner, examples: Sequence[Example], base: Context, on_unreadable: OnUnreadable | None
) -> tuple[Learner, Change]:
    """Take images out of the learner and the feature cache. `base` must not write to that."""
    faults: list[str] = []

    def work(readable: Sequence[Example]) -> tuple[Learner, Change]:
        if faults and not readable:
            raise UnreadableError(*faults)
        identified, pixels = identity.identify(
            before.ledger, readable, base, functools.partial(before.features, base=base), identity.Observer()
        )
        removals = reconcile.to_forget(before, identified)
        after = before.copy().forget(removals, before.require_reversible(removals, base, "forget"))
        # An unreadable file may be one that was learned and has been damaged since, unless its class is gone.
        skipped = {example.label for example in set(examples).difference(readable)}
        if on_unreadable is None and any(_may_hold(after, label) for label in skipped):
            raise UnreadableError(*faults)
        for fault in faults:
            (on_unreadable or functools.partial(_log.warning, "Skipped: %s"))(fault)

        tasks = {removal.example.digest: before.ledger.tasks[removal.row] for removal in removals}
        texts = [TEXTS] if len(after.classes) < len(before.classes) else []
        subjects = {*tasks, *(each.digest for each in readable), *texts}
        identity.erase_cached(subjects, [pixels[at] for at in tasks if at in pixels])
        latest = max(tasks.values(), default=0)
        change = Change(forgotten=len(tasks), earlier=sum(int(task < latest) for task in tasks.values()))
        return after.without_names({example.label for example in examples}), change

    return screened(work, examples, faults.append)


def _may_hold(learner: Learner, label: str) -> bool:
    """Whether an image that is given under this label, or under none, may still be in the learner."""
    return not label or label in learner.classes or pseudonym(label) in learner.classes
