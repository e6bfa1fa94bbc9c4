"""Turning class names into the sentences that a text tower reads."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated

import pydantic

_QUALITIES = (
    "bad", "good", "large", "small", "old", "clean", "dirty", "blurry", "black and white", "low contrast",
    "high contrast",
)  # fmt: skip

# The 19 templates of the VILA paper, with their odd grammar.
TEMPLATES = (
    "itap of {}.",
    "art of {}.",
    "i love {}!",
    "a origami {}.",
    "{} in a video game.",
    *(f"a {medium} of {{}}." for medium in ("photo", "video", "example")),
    *(f"a {quality} photo of {{}}." for quality in _QUALITIES),
)


def _has_slot(template: str) -> str:
    if "{}" not in template:
        raise ValueError("it needs {} where the class name goes")
    return template


Template = Annotated[str, pydantic.AfterValidator(_has_slot)]


def readable(name: str) -> str:
    """Turn `001.Black_footed_Albatross` into `Black footed Albatross`. SigLIP would delete the underscores."""
    return " ".join(re.sub(r"^\d+\.(?=[^\W\d])", "", name).replace("_", " ").split())


def prompts(names: Sequence[str], templates: Sequence[str], spell: Callable[[str], str] = readable) -> list[str]:
    """Fill every template with the first name, then with the second, and so on."""
    return [template.replace("{}", spell(name)) for name in names for template in templates]
