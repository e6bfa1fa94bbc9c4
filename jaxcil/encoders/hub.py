"""The Hugging Face Hub and its cache. A name is `owner/repository` or `owner/repository@revision`."""

import re
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants

from jaxcil.errors import JaxcilError, brief

NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@.+)?")
_DAY = 86_400


def pinned(name: str, commit: str) -> str:
    return f"{name.partition('@')[0]}@{commit}"


def cached(name: str) -> Path | None:
    """Find its folder in the cache. The client's own look-up imports an HTTP library, which slows every start."""
    repository, _, revision = name.partition("@")
    root = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}").expanduser()
    reference = root / "refs" / (revision or "main")
    commit = reference.read_text().strip() if reference.is_file() else revision
    return folder.resolve() if commit and (folder := root / "snapshots" / commit).is_dir() else None


def is_complete(name: str, patterns: Sequence[str]) -> bool:
    """Check, without the network, that the cache is not known to lack one of these files."""
    try:
        return bool(_snapshot(name, patterns, local_files_only=True))
    except OSError, ValueError:
        return False


def download(name: str, patterns: Sequence[str]) -> Path:
    # People set years here to mean no limit, which overflows the HTTP client's clock. No argument overrides it.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _DAY)
    try:
        return _snapshot(name, patterns, local_files_only=False)
    except Exception as error:  # The HTTP and Xet clients each have errors of their own.
        responses = (getattr(each, "response", None) for each in (error, error.__cause__))
        if any(response is not None and response.status_code in (401, 403) for response in responses):
            cure = (
                "Check the name. If the model is gated or private, ask for access on its page and run `hf auth login`."
            )
        else:
            cure = "Check the name and the network and try again, or give a local folder that holds this checkpoint."
        raise JaxcilError(f"Could not get {name} from the Hugging Face Hub: {brief(error)} {cure}") from None


def _snapshot(name: str, patterns: Sequence[str], local_files_only: bool) -> Path:
    repository, _, revision = name.partition("@")
    return Path(
        huggingface_hub.snapshot_download(
            repository, revision=revision or None, allow_patterns=list(patterns), local_files_only=local_files_only
        )
    )
