"""Which names are those of splits, and which splits are trained and tested on."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from jaxcil.data.examples import Dataset, Split
from jaxcil.data.names import words
from jaxcil.errors import JaxcilError, counted, some

_KINDS = dict.fromkeys(("train", "training", "trainval"), "train") | dict.fromkeys(("test", "testing"), "test")
_KINDS |= dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), "validation")
_FILLERS = {"", "set", "data", "dataset", "split", "image", "images", "img", "imgs", "photos", "files", "dir", "folder"}
_FILLERS |= {"label", "labels", "annotations", "metadata"}


class SplitName(NamedTuple):
    kind: str  # train, test or validation.
    family: str  # The other words: seg for seg_train, ood for ood_test, and none for training_set.


type Readers = Mapping[str, Callable[[], Split]]  # By the split's name, which is empty if the source gives none.


@functools.lru_cache(4096)
def split_name(name: str) -> SplitName | None:
    kinds, family = [], []
    for word in words(name):
        if stem := next((stem for stem in _KINDS if word.startswith(stem) and word[len(stem) :] in _FILLERS), None):
            kinds.append(_KINDS[stem])
            family += ["val"] * (stem == "trainval")
        elif word not in _FILLERS:
            family.append(word)
    if kinds == ["train", "validation"]:
        return SplitName("train", " ".join([*family, "val"]))
    return SplitName(kinds[0], " ".join(family)) if len(set(kinds)) == 1 else None


def is_plain_split(name: str) -> bool:
    """Say whether a name says nothing else than a split, unlike `bullet_train` and `test_tube`."""
    return (parsed := split_name(name)) is not None and not parsed.family


def are_paired(names: Iterable[str]) -> bool:
    """Say whether a training split is among them, with another split of its family."""
    parsed = set(filter(None, map(split_name, names)))
    return any(each.kind != "train" and SplitName("train", each.family) in parsed for each in parsed)


def choose(readers: Readers, where: object) -> tuple[Dataset, str, list[str]]:
    """Train on the training split, and test on the test split of its family, or else on the validation split.

    If there are other splits but none of these has labels, the test split is empty: the training split never stands in.
    With the data set come words for what it holds, and for each thing that was left out.
    """
    name = _training(readers, where)
    train = readers[name]()
    if not train.examples:
        raise JaxcilError(f"{where} holds no labelled images{f' in {name}' if name else ''}.")
    description = f"{counted(len(train.examples), 'image')} of {counted(len(train.classes), 'class')}"
    description += f" in {name}" if name else ""
    unlabelled, unread = {name: train.unlabelled}, [each for each in readers if each != name]
    test = Split([], []) if any(split_kind(each) in ("test", "validation") for each in unread) else None
    family = parsed.family if (parsed := split_name(name)) else ""
    for wanted in (SplitName(kind, each) for each in (family, "") for kind in ("test", "validation")):
        if other := _only([each for each in unread if split_name(each) == wanted], wanted.kind, where):
            unread.remove(other)
            test = readers[other]()
            unlabelled[other] = test.unlabelled
            if test.examples:
                description += f", and {len(test.examples)} in {other} to test on"
                break
    left_out = [
        counted(count, "unlabelled image") + (f" in {each}" if each else "")
        for each, count in unlabelled.items()
        if count
    ]
    if unread:
        left_out.append(f"the split{'s' * (len(unread) > 1)} {some([each or 'without a name' for each in unread])}")
    return Dataset(train, test), description, left_out


def _training(names: Collection[str], where: object) -> str:
    trains = [name for name in names if split_kind(name) == "train"]
    if name := _only(list(filter(is_plain_split, trains)) or trains, "training", where):
        return name
    if "" in names or len(names) == 1:
        return min(names)
    raise JaxcilError(f"{where} has no train split, only {some(sorted(names))}. Give one of them.")


def split_kind(name: str) -> str | None:
    return parsed.kind if (parsed := split_name(name)) else None


def _only(names: list[str], kind: str, where: object) -> str | None:
    if len(names) > 1:
        raise JaxcilError(f"{where} has several {kind} splits: {some(names)}. Give one of them, or keep only one.")
    return names[0] if names else None
