"""Finding a checkpoint's files, on the Hugging Face Hub or in a local folder."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxcil.encoders import hub
from jaxcil.errors import JaxcilError, UsageError
from jaxcil.store.files import local_path

SMALL_FILES = ("*.json", "*.txt", "*.model")  # Configurations and tokenizers.
_VOCABULARIES = ({"tokenizer.json"}, {"vocab.json", "merges.txt"}, {"vocab.txt"}, {"spiece.model"})  # Any will do.
_TOKENIZER_FILES = sorted(
    {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "tokenizer.model"}.union(*_VOCABULARIES)
)


class Place(NamedTuple):
    """Files from the Hub are downloaded when they are first missed, all from one commit."""

    name: str
    folder: Path
    commit: str | None = None  # None for a local folder.

    def read[Result](self, reader: Callable[[], Result], patterns: Sequence[str]) -> Result:
        """Call `reader`, if need be after downloading these files."""
        try:
            return reader()
        except JaxcilError:
            if not self.commit:
                raise
        hub.download(hub.pinned(self.name, self.commit), patterns)
        return reader()

    def weight_files(self, open_clip: bool) -> list[Path]:
        stem = "open_clip_model" if open_clip else "model"
        return self.read(lambda: self._weight_files(stem), [f"{stem}.safetensors*", f"{stem}-*.safetensors"])

    def has_tokenizer(self, needed: Iterable[str] = ()) -> bool:
        """Say whether it has one. A cache that lacks part of it, or a `needed` file, is completed first."""

        def present() -> set[str]:
            return {name for name in _TOKENIZER_FILES if (self.folder / name).exists()}

        def usable() -> bool:
            return any(map(present().issuperset, _VOCABULARIES))

        if self.commit:
            name = hub.pinned(self.name, self.commit)
            if not (usable() and present().issuperset(needed) and hub.is_complete(name, _TOKENIZER_FILES)):
                hub.download(name, _TOKENIZER_FILES)
        return usable()

    def _weight_files(self, stem: str) -> list[Path]:
        index = self.folder / f"{stem}.safetensors.index.json"
        files = [self.folder / f"{stem}.safetensors"]
        if index.exists() and not files[0].exists():
            if not isinstance(shards := read_json(index).get("weight_map"), dict):
                raise JaxcilError(f"{index} lists no weights. Restore it from the original.")
            files = [self.folder / shard for shard in sorted(set(map(str, shards.values())))]
        if missing := [path.name for path in files if not path.exists()]:
            raise JaxcilError(
                f"{self.name} has no {missing[0]}{', or the Hub is out of reach' if self.commit else ''}. "
                "Only safetensors weights are read, because other formats can run code when loaded. "
                "Convert them, or name a revision that has them, as owner/model@revision."
            )
        return files


def canonical(name: str) -> str:
    """Make a local folder's path absolute, so that a saved model finds it from anywhere."""
    return str(folder.resolve()) if (folder := _local(name)) else name


def at_hand(name: str) -> bool:
    """Say whether a local folder or the Hub's cache holds weights under this name."""
    folder = _local(name) or (hub.cached(name) if hub.NAME.fullmatch(name) else None)
    return bool(folder and any(folder.glob("*.safetensors")))


def locate(name: str) -> Place:
    """Find a local path, `owner/repository` or `owner/repository@revision`. This downloads no weights."""
    if folder := _local(name):
        return Place(name, folder.resolve())
    if not hub.NAME.fullmatch(name):
        raise UsageError(f"{name!r} is neither a checkpoint folder nor a Hugging Face name such as owner/model.")
    folder = hub.cached(name) or hub.download(name, SMALL_FILES)  # Once cached, it needs no network and never changes.
    return Place(name, folder, commit=folder.name)


def identity(weight_files: list[Path]) -> str:
    """Hash the weight file with SHA-256; for shards, their joined hashes."""
    hashes = [_sha256(path) for path in weight_files]
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def tokenizer_digests(folder: Path) -> dict[str, str]:
    """Hash each of a tokenizer's files. White space is left out, since Git and editors change it."""
    paths = [path for name in _TOKENIZER_FILES if (path := folder / name).exists()]
    return {path.name: hashlib.sha256(path.read_bytes().translate(None, b" \t\r\n")).hexdigest() for path in paths}


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise JaxcilError(f"{path} is not valid JSON ({error}). Restore it from the original.") from None
    if not isinstance(content, dict):
        raise JaxcilError(f"{path} does not hold a JSON object. Restore it from the original.")
    return content


def is_open_clip(folder: Path) -> bool:
    """Say whether to read open_clip's layout. Given both, transformers' configuration is the fuller."""
    config = folder / "config.json"
    return (folder / "open_clip_config.json").exists() and not (config.exists() and "model_type" in read_json(config))


def _local(name: str) -> Path | None:
    return folder if name and "://" not in name and (folder := local_path(name)).is_dir() else None


def _sha256(path: Path) -> str:
    blob = path.resolve()
    if blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name):  # The Hub's cache names them so.
        return blob.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
