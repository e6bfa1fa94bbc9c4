"""One module per library whose checkpoints can be read. Each turns a folder into a `Layout`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxcil.encoders.conversion import Table
from jaxcil.encoders.towers import ImageTower, TextTower
from jaxcil.encoders.views import View

CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)


class ImageLayout(NamedTuple):
    tower: ImageTower  # At the image size that the stored position embeddings cover.
    table: Table
    view: View


class TextLayout(NamedTuple):
    tower: TextTower
    table: Table
    clean: Callable[[str], str] = str  # Applied before tokenizing.


class Layout(NamedTuple):
    image: ImageLayout | None
    text: TextLayout | None = None


class UnsupportedError(Exception):
    """The checkpoint uses the named feature, which the transformer does not have."""


def square(size: int | Sequence[int]) -> int:
    """Read the side of an image or a patch, which configurations give as one number or two."""
    sides = {size} if isinstance(size, int) else set(size)
    if len(sides) != 1:
        raise UnsupportedError("images or patches that are not square")
    return sides.pop()
