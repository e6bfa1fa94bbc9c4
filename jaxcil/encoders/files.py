"""Finding a checkpoint's files, on the Hugging Face Hub or in a local folder."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import huggingface_hub

from jaxcil.errors import JaxcilError, UsageError

_SMALL_FILES = ["*.json", "*.txt", "*.model"]  # Configurations and tokenizers.
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@.+)?")


def canonical(name: str) -> str:
    """A local folder as an absolute path, so that a saved model finds it from anywhere."""
    path = Path(name).expanduser()
    return str(path.resolve()) if name and path.is_dir() else name


def locate(name: str) -> tuple[Path, list[Path]]:
    """The folder and the weight files for a local path, `owner/repository` or `owner/repository@revision`."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder, _weight_files(folder, name)
    if not _HUB_NAME.fullmatch(name):
        raise UsageError(f"{name!r} is neither a checkpoint folder nor a Hugging Face name such as owner/model.")
    try:
        return _snapshot(name, local_files_only=True)  # Once cached, weights need no network and never change.
    except OSError, JaxcilError:
        pass
    try:
        return _snapshot(name, local_files_only=False)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise JaxcilError(
            f"Could not get {name} from the Hugging Face Hub: {reason} "
            "Check the name and the network, or give a local folder that holds this checkpoint."
        ) from None


def identity(weight_files: list[Path]) -> str:
    """The SHA-256 of the weight file; for shards, of their joined hashes."""
    hashes = [_sha256(path) for path in weight_files]
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise JaxcilError(f"{path} is not valid JSON ({error}). Restore it from the original.") from None
    if not isinstance(content, dict):
        raise JaxcilError(f"{path} does not hold a JSON object. Restore it from the original.")
    return content


def _snapshot(name: str, local_files_only: bool) -> tuple[Path, list[Path]]:
    repository, _, revision = name.partition("@")

    def fetch(patterns: list[str]) -> Path:
        return Path(
            huggingface_hub.snapshot_download(
                repository,
                revision=revision or None,
                allow_patterns=patterns,
                local_files_only=local_files_only,
            )
        )

    stem = _weights_stem(fetch(_SMALL_FILES))  # Some repositories hold the same weights in two layouts.
    folder = fetch([f"{stem}.safetensors", f"{stem}-*.safetensors"])
    return folder, _weight_files(folder, name)


def _weights_stem(folder: Path) -> str:
    return "open_clip_model" if is_open_clip(folder) else "model"


def is_open_clip(folder: Path) -> bool:
    """Repositories with both layouts are read as transformers ones, whose configuration is the fuller."""
    config = folder / "config.json"
    return (folder / "open_clip_config.json").exists() and not (config.exists() and "model_type" in read_json(config))


def _weight_files(folder: Path, name: str) -> list[Path]:
    stem = _weights_stem(folder)
    index = folder / f"{stem}.safetensors.index.json"
    files = [folder / f"{stem}.safetensors"]
    if index.exists() and not files[0].exists():
        files = [folder / shard for shard in sorted(set(read_json(index)["weight_map"].values()))]
    if missing := [path.name for path in files if not path.exists()]:
        raise JaxcilError(
            f"{name} has no {missing[0]}. Only safetensors weights are read, because other formats can run "
            "code when loaded. Convert them, or name a revision that has them, as owner/model@revision."
        )
    return files


def _sha256(path: Path) -> str:
    blob = path.resolve()
    if blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name):  # The Hub's cache names them so.
        return blob.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
