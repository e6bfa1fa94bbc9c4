"""The words in the names of folders and columns, and class names that are too much alike."""

import re
import unicodedata
from collections.abc import Iterable

from jaxcil.errors import JaxcilError


def words(name: str) -> list[str]:
    """Split a name into words. `seg_train2` and `SegTrain 2` both give seg, train and 2."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


def squeezed(name: str) -> str:
    """Join a name's words. `File Name` and `file_name` both give filename."""
    return "".join(words(name))


def require_distinct(names: Iterable[str], known: Iterable[str] = ()) -> None:
    """Refuse class names that differ only in case, spacing or Unicode form, from each other or from `known` ones.

    Single letters may differ in case, as in an alphabet. A name that is itself known always passes.
    """
    known = set(known)
    seen = {_plain(name): name for name in sorted(known)}
    for name in names:
        if name not in known and (other := seen.setdefault(_plain(name), name)) != name:
            shows = unicodedata.is_normalized("NFKC", name) and unicodedata.is_normalized("NFKC", other)
            first, second = map(repr if shows else ascii, (other, name))
            owner = "The model's class" if other in known else "The class"
            raise JaxcilError(
                f"{owner} {first} and the class {second} differ only in case, spacing, a last dot or Unicode form. "
                "Spell them alike if they are one class, and more differently if they are two."
            )


def _plain(name: str) -> str:
    spaced = " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").split())
    visible = "".join(each for each in spaced if unicodedata.category(each) not in ("Cc", "Cf"))
    text = visible.strip().rstrip(".") or name  # Windows drops a folder's last dot.
    return text if len(text) == 1 else text.casefold()
