"""What a saved model says about itself, beside its arrays."""

from pathlib import Path
from typing import Any, Self

import pydantic

from jaxcil.errors import JaxcilError
from jaxcil.store import snapshots

FORMAT = 1


class Manifest(pydantic.BaseModel):
    format: int = FORMAT
    method: str
    settings: dict[str, Any]  # All of them, so that a changed default cannot change a saved model.
    seed: int
    tasks: int
    classes: dict[str, int]  # Name to image count, in the order of the score columns.
    checkpoints: dict[str, str]  # Name to the SHA-256 of its weights.

    @classmethod
    def read(cls, snapshot: Path) -> Self:
        content = snapshots.read_manifest(snapshot)
        with snapshots.reading(snapshot):
            if content["format"] > FORMAT:
                raise JaxcilError(
                    f"{snapshot.parent} has format {content['format']}, and this jaxcil reads up to {FORMAT}. "
                    "Upgrade jaxcil."
                )
            return cls.model_validate(content)
