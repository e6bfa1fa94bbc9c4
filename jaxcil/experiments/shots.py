"""The field's standard few-shot lists, which fix the training images of every task after the first."""

import collections
from collections.abc import Sequence
from pathlib import Path, PurePath, PureWindowsPath

from jaxcil.data import Example
from jaxcil.data.examples import class_name
from jaxcil.errors import JaxcilError, UsageError, some

# TOPIC's lists (Tao et al., CVPR 2020), as positions in CIFAR-100's original training file.
_CIFAR100 = (
    (29774, 33344, 4815, 6772, 48317, 29918, 33262, 5138, 7342, 47874, 28864, 32471, 4316, 6436, 47498,
     29802, 33159, 3730, 5093, 47740, 30548, 34549, 2845, 4996, 47866),
    (28855, 32834, 4603, 6914, 48126, 29932, 33300, 3860, 5424, 47055, 29434, 32604, 4609, 6380, 47844,
     30456, 34217, 4361, 6550, 46896, 29664, 32857, 4923, 7502, 47270),
    (31267, 34427, 4799, 6611, 47404, 28509, 31687, 3477, 5563, 48003, 29545, 33412, 5114, 6808, 47692,
     29209, 33265, 4131, 6401, 48102, 31290, 34432, 6060, 8451, 48279),
    (32337, 35646, 6022, 9048, 48584, 30768, 34394, 5091, 6510, 48023, 30310, 33230, 5098, 6671, 48349,
     29690, 33490, 4260, 5916, 47371, 31173, 34943, 4517, 6494, 47689),
    (30281, 33894, 3768, 6113, 48095, 28913, 32821, 6172, 8276, 48004, 31249, 34088, 5257, 6961, 47534,
     30404, 34101, 4985, 6899, 48115, 31823, 35148, 3922, 6548, 48127),
    (30815, 34450, 3481, 5089, 47913, 31683, 34591, 5251, 7608, 47984, 29837, 33823, 4615, 6448, 47752,
     31222, 34079, 5686, 7919, 48675, 28567, 32964, 5009, 6201, 47039),
    (29355, 33909, 3982, 5389, 47166, 31058, 35180, 5177, 6890, 48032, 31176, 35098, 5235, 7861, 47830,
     30874, 34639, 5266, 7489, 47323, 29960, 34050, 4988, 7434, 48208),
    (30463, 34580, 5230, 6813, 48605, 31702, 35249, 5854, 7765, 48444, 30380, 34028, 5211, 7433, 47988,
     31348, 34021, 4929, 7033, 47904, 30627, 33728, 4895, 6299, 47507),
)  # fmt: skip


def listed(lists: str, task: int, source: Sequence[Example], classes: Sequence[str], shots: int) -> list[Example]:
    """The images that `lists` gives a task, counted from 1. They must be `shots` of each of its `classes`."""
    by_name = collections.defaultdict(list)
    for example in source:
        if example.label in classes:
            by_name[class_name(PurePath(example.name).name)].append(example)

    def find(entry: str) -> Example:
        if entry.isdecimal():
            found = list(source[int(entry) : int(entry) + 1])
        else:
            path = PureWindowsPath(class_name(entry))  # This kind takes both slashes.
            found = by_name[path.name]
            if len(found) > 1 and path.parent.name:
                found = [
                    example for example in found if class_name(PurePath(example.name).parent.name) == path.parent.name
                ]
        if len(found) != 1:
            raise JaxcilError(
                f"{entry!r}, listed for task {task} in {lists}, matches {len(found)} training images of "
                f"{some(classes)}. Check --base and --ways, and that the data is the set that the lists were made for."
            )
        return found[0]

    chosen = [find(entry) for entry in dict.fromkeys(_entries(lists, task))]
    if collections.Counter(example.label for example in chosen) != dict.fromkeys(classes, shots):
        raise JaxcilError(
            f"The images listed for task {task} in {lists} are not {shots} each of {some(classes)}. Check --base, "
            "--ways and --shots. Lists of positions also need the data in its original order."
        )
    return chosen


def _entries(lists: str, task: int) -> list[str]:
    if lists == "cifar100" and task - 2 < len(_CIFAR100):
        return [str(position) for position in _CIFAR100[task - 2]]
    path = Path(lists).expanduser() / f"session_{task}.txt"
    if not path.is_file():
        raise UsageError(f"{lists} has no list for task {task} ({path.name}). Check `shot_lists`, --base and --ways.")
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise JaxcilError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
