"""Writing users' names in plots, whatever their script."""

import contextlib
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from matplotlib import font_manager, rcParams

_log = logging.getLogger(__name__)

# These claim letters, but draw a box for each, or need colour layers.
_UNUSABLE = re.compile(r"Last ?Resort|Colou?r|Blank", re.IGNORECASE)


class Lettering(NamedTuple):
    labels: list[str]
    style: dict[str, Any]  # Properties for each label's `Text`.
    key: str  # The names that numbers stand for, a line each.


def lettering(names: Sequence[str]) -> Lettering:
    """Label each name, with fonts that can draw it. A name that no font can draw is numbered, and the key logged."""
    labels = [name if len(name) <= 36 else f"{name[:16]}...{name[-17:]}" for name in names]
    families, missing = _fonts_for(set("".join(labels)))
    key = []
    for at, label in enumerate(labels):
        if not missing.isdisjoint(label):
            runs = itertools.groupby(label, missing.__contains__)
            rest = "".join("..." if lacking else "".join(run) for lacking, run in runs)
            labels[at] = f"#{at + 1} {rest}" if rest.strip(". ") else f"#{at + 1}"
            key.append(f"#{at + 1} {names[at]}")
    if key:
        _log.warning(
            "No installed font has the letters of some names, so the plot numbers them: %s. "
            "To see the names, install a font that has them, such as Noto Sans for their script.",
            ", ".join(key),
        )
    return Lettering(labels, {"family": families, "parse_math": False}, "\n".join(key))  # `$` starts no mathematics.


def _fonts_for(letters: set[str]) -> tuple[list[str], set[str]]:
    """Font families for Matplotlib to try in turn, and the letters that none of them has."""
    families = list(rcParams["font.family"])
    if missing := _lacking(_file_of(families), letters):
        for font in _installed():
            with contextlib.suppress(OSError, RuntimeError):  # Matplotlib's list outlives the files.
                if _lacking(font.fname, missing) != missing:
                    missing = _lacking(_file_of([font.name]), missing)
                    families.append(font.name)
            if not missing:
                break
    return families, missing


def _installed() -> Iterator[font_manager.FontEntry]:
    """One face of each family, the plainest first. Matplotlib's own list lacks fonts installed since its first use."""
    manager = font_manager.fontManager
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            manager.addfont(path)
    plainest: dict[str, font_manager.FontEntry] = {}
    for font in sorted(manager.ttflist, key=lambda f: (f.style != "normal", f.weight != 400, "Sans" not in f.name)):
        plainest.setdefault(font.name, font)
    return (font for name, font in plainest.items() if not _UNUSABLE.search(name))


def _file_of(families: list[str]) -> str:
    return font_manager.findfont(font_manager.FontProperties(family=families))


def _lacking(file: str, letters: set[str]) -> set[str]:
    font = font_manager.get_font(file)
    return {letter for letter in letters if not font.get_char_index(ord(letter))}
