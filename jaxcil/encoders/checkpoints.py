"""The checkpoints that one model uses."""

from collections.abc import Mapping

from jaxcil.encoders.checkpoint import Checkpoint
from jaxcil.errors import JaxcilError


class Checkpoints:
    """Each is tied to the identity that it first had."""

    def __init__(self, identities: Mapping[str, str] | None = None, moved: Mapping[str, str] | None = None) -> None:
        self.identities = dict(identities or {})
        self._moved = moved or {}
        self._opened: dict[str, Checkpoint] = {}

    def __getitem__(self, name: str) -> Checkpoint:
        if name not in self._opened:
            checkpoint = Checkpoint(self._moved.get(name, name))
            expected = self.identities.setdefault(name, checkpoint.identity)
            if checkpoint.identity != expected:
                raise JaxcilError(
                    f"{checkpoint.name} holds other weights than this model learned with (SHA-256 "
                    f"{checkpoint.identity[:12]}, not {expected[:12]}). Restore those weights, or start again."
                )
            self._opened[name] = checkpoint
        return self._opened[name]
