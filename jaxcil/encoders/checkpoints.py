"""The checkpoints that one model uses."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from jaxcil.encoders import files, hub
from jaxcil.encoders.checkpoint import UNTRAINED, Checkpoint
from jaxcil.errors import JaxcilError
from jaxcil.store.origins import Origin

_CURE = "Say where the right ones are with --weights {name}=PATH, or with `checkpoints=` in Python."


class Checkpoints:
    """Each is tied to the weights, configuration and tokenizer that it first had, wherever those are now."""

    def __init__(
        self,
        identities: Mapping[str, str] | None = None,
        moved: Mapping[str, str] | None = None,
        origins: Mapping[str, Origin] | None = None,
        cure: str = _CURE,
    ) -> None:
        self.identities = dict(identities or {})
        self._moved = {name: files.canonical(os.fspath(place)) for name, place in (moved or {}).items()}
        self._origins, self._cure = dict(origins or {}), cure
        self._opened: dict[str, Checkpoint] = {}

    def __getitem__(self, name: str) -> Checkpoint:
        if name not in self.identities:  # Settings resolve links, so a recorded folder may come under a new name.
            name = next((known for known in self.identities if files.canonical(known) == name), name)
        if name not in self._opened:
            self._opened[name] = self._find(name) if name in self.identities else Checkpoint(name)
            self.identities[name] = self._opened[name].identity
        return self._opened[name]

    def origins(self) -> dict[str, Origin]:
        """Say where each one is now, and what it is like."""
        for name in self._moved.keys() & self.identities.keys():
            self[name]  # A new place is recorded only once it has proved right.
        return self._origins | {name: _describe(checkpoint) for name, checkpoint in self._opened.items()}

    def include(self, other: Self) -> None:
        """Be tied to the other's checkpoints too."""
        self.identities = other.identities | self.identities
        self._origins = other.origins() | self._origins

    def _find(self, name: str) -> Checkpoint:
        faults = []
        for place in self._places(name):
            try:
                return self._verified(name, self._open(name, place))
            except JaxcilError as error:
                faults.append(str(error))
        raise JaxcilError(f"{faults[0]} {self._cure.format(name=name)}")

    def _places(self, name: str) -> list[str]:
        """Where it may be, the likeliest first. Whatever is at hand comes before any download."""
        if name in self._moved:
            return [self._moved[name].removeprefix(UNTRAINED)]
        origin = self._origins.get(name, Origin())
        places = dict.fromkeys([*filter(None, [origin.location, origin.relative]), name.removeprefix(UNTRAINED)])
        return sorted(places, key=lambda place: (not files.at_hand(place), not hub.NAME.fullmatch(place)))

    def _open(self, name: str, place: str) -> Checkpoint:
        if not (Path(place).is_dir() or hub.NAME.fullmatch(place)):
            raise JaxcilError(f"The weights that this model learned with are not in {place}.")
        prefix = UNTRAINED if name.startswith(UNTRAINED) else ""
        return Checkpoint(prefix + place, self._origins.get(name))

    def _verified(self, name: str, checkpoint: Checkpoint) -> Checkpoint:
        if checkpoint.identity != self.identities[name]:
            raise JaxcilError(
                f"{checkpoint.name} holds other weights than this model learned with "
                f"(SHA-256 {checkpoint.identity[:12]}, not {self.identities[name][:12]})."
            )
        facts = checkpoint.facts
        for fact, then in self._origins.get(name, Origin()).facts.items():
            if facts.get(fact) != then:
                raise JaxcilError(
                    f"{checkpoint.name} is configured otherwise than when this model learned with it: "
                    f"{fact} was {then} and is now {facts.get(fact)}."
                )
        return checkpoint


def _describe(checkpoint: Checkpoint) -> Origin:
    name, folder, commit = checkpoint.place
    return Origin(
        location=hub.pinned(name, commit) if commit else str(folder),
        relative=None if commit else str(folder),
        open_clip=checkpoint.is_open_clip,
        facts=checkpoint.facts,
        tokenizer=checkpoint.tokenizer_digests,
    )
