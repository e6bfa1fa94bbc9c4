"""What a model or a run remembers of each pretrained checkpoint, besides the SHA-256 of its weights."""

import os
from pathlib import Path
from typing import Self

import pydantic

Facts = dict[str, str | int | float | list[float] | None]


class Origin(pydantic.BaseModel):
    location: str | None = None  # Where it last was: a local folder, or `owner/model@commit` on the Hub.
    relative: str | None = None  # That folder as seen from the model's, for when the two move together.
    open_clip: bool | None = None  # Which layout was read, since a repository may hold two.
    facts: Facts = {}  # What its configuration says that changes features.
    tokenizer: dict[str, str] = {}  # A digest of each of its files, once it has been used.

    def seen_from(self, model: Path) -> Self:
        """Make `relative` start from a model's folder, for saving. In memory, it is absolute."""
        if not self.relative or Path(self.relative).anchor != model.anchor:  # No way leads to another drive.
            return self
        return self.model_copy(update={"relative": Path(self.relative).relative_to(model, walk_up=True).as_posix()})

    def beside(self, model: Path) -> Self:
        """Undo `seen_from`."""
        return self.model_copy(update={"relative": self.relative and os.path.normpath(model / self.relative)})
