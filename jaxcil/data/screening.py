"""Dealing with unreadable images: all are named at once, and sound ones are not decoded twice."""

from collections.abc import Callable, Sequence

from jaxcil.data.batches import ahead
from jaxcil.data.examples import Example
from jaxcil.errors import UnreadableError

OnUnreadable = Callable[[str], object]  # Gets a message for each image that is left out.


def screened[Result](
    work: Callable[[Sequence[Example]], Result], examples: Sequence[Example], on_unreadable: OnUnreadable | None
) -> Result:
    """Call `work(examples)`. If any is unreadable, name them all; then stop, or with `on_unreadable` do the rest.

    `work` must change nothing before it has decoded its images.
    """
    if not any(example.fault for example in examples):
        try:
            return work(examples)
        except UnreadableError:
            pass
    faults = list(ahead(_fault, examples))
    for fault in filter(None, faults):
        if on_unreadable is None:
            raise UnreadableError(*filter(None, faults))
        on_unreadable(fault)
    return work([example for example, fault in zip(examples, faults, strict=True) if not fault])


def require_openable(examples: Sequence[Example]) -> None:
    """Stop at the faults that showed when the files were listed, without decoding anything."""
    if faults := [example.fault for example in examples if example.fault]:
        raise UnreadableError(*faults)


def _fault(example: Example) -> str | None:
    try:
        example.load()
    except UnreadableError as error:
        return str(error)
    return None
