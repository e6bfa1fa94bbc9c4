"""Failures that a user can cure. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class JaxcilError(Exception):
    """The message names the cause and the cure."""


class UsageError(JaxcilError, ValueError):
    """A wrong call: an unknown setting, a bad value, or arguments that contradict each other."""


class UnreadableError(JaxcilError):
    """Images that cannot be decoded. `args` holds a message for each."""

    def __str__(self) -> str:
        return "\n".join(self.args)


def suggest(word: str, known: Iterable[str]) -> str:
    """Point to the known word nearest to `word`, or to all of them, in a sentence."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {some(choices, 50)}."


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def some(items: Sequence[str], limit: int = 5) -> str:
    """List the first few items, and how many more there are."""
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def brief(error: Exception) -> str:
    """Give the first line of a library's error, as a sentence."""
    return f"{str(error).strip().partition('\n')[0][:200].rstrip('.') or type(error).__name__}."
