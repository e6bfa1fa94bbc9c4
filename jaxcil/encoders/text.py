"""Text encoders: a checkpoint's text tower with its tokenizer."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcil import devices
from jaxcil.encoders.checkpoint import Checkpoint
from jaxcil.encoders.running import Dtype, Runtime, run_batches
from jaxcil.encoders.towers import TextTower
from jaxcil.errors import JaxcilError, UsageError

_VOCABULARY_FILES = ("tokenizer.json", "vocab.json", "vocab.txt", "spiece.model")
_MAX_TOKENS = 77  # All that CLIP and SigLIP take. BERT takes 512, but no class name needs them.
_USUAL_TOKENS = 24  # Nearly every sentence about a class fits.


class TextEncoder:
    def __init__(self, checkpoint: Checkpoint, dtype: Dtype = "auto") -> None:
        if checkpoint.text is None:
            raise UsageError(f"{checkpoint.name} has no text tower. Choose a CLIP, SigLIP or BERT checkpoint.")
        if not any((checkpoint.tokenizer_folder / name).exists() for name in _VOCABULARY_FILES):
            raise JaxcilError(
                f"{checkpoint.name} has no tokenizer. Put its tokenizer.json beside the weights "
                "(every CLIP shares that of openai/clip-vit-base-patch32)."
            )
        self.checkpoint, self.runtime = checkpoint, Runtime.of(dtype)
        self.tower, _, self._clean = checkpoint.text
        self._length = min(self.tower.length, _MAX_TOKENS)

    @property
    def key(self) -> bytes:
        """Equal for two encoders only if they give equal features."""
        return hashlib.sha256(repr((self.checkpoint.identity, self.tower, self.runtime.dtype)).encode()).digest()

    def tokenize(self, texts: Sequence[str]) -> tuple[Int[np.ndarray, "texts length"], Int[np.ndarray, " texts"]]:
        """Give the padded token ids, and where each text ends."""
        tokenizer = _tokenizer(self.checkpoint.tokenizer_folder, self.tower.family)
        cleaned = [self._clean(text) for text in texts]
        encoded = tokenizer(cleaned, padding="max_length", truncation=True, max_length=self._length)
        ids = np.array(encoded["input_ids"], np.int32)
        if ids.max() >= self.tower.vocabulary:
            raise JaxcilError(f"The tokenizer in {self.checkpoint.name} belongs to another model. Replace it.")
        closing = tokenizer.sep_token_id if self.tower.family == "bert" else tokenizer.eos_token_id
        return ids, (ids == closing).argmax(axis=1).astype(np.int32)

    def encode(self, texts: Sequence[str]) -> Iterator[Float[np.ndarray, "batch dim"]]:
        """Compute the texts' features, a batch at a time."""
        ids, ends = self.tokenize(texts)
        # CLIP and BERT never attend to padding, so most of it can go. Two lengths mean at most two compilations.
        if self.tower.family != "siglip" and ends.max() < _USUAL_TOKENS:
            ids = ids[:, :_USUAL_TOKENS]
        size = self.runtime.batch_size(ids.shape[1])
        forward = functools.partial(_forward, self.tower, self.checkpoint.weights(self.tower, self.runtime.dtype))
        batches = ([ids[at : at + size], ends[at : at + size]] for at in range(0, len(ids), size))
        return run_batches(forward, batches, size)


@functools.cache
def _tokenizer(folder: Path, family: str) -> Any:
    import transformers  # Slow, and most jobs find their text features cached.

    if family != "siglip":  # Their folders do not always say which class the tokenizer is.
        kind = transformers.CLIPTokenizer if family == "clip" else transformers.BertTokenizer
        return kind.from_pretrained(folder, local_files_only=True)
    # Given SigLIP's real configuration, transformers warns about token ids that nothing uses.
    blank = transformers.PreTrainedConfig()
    return transformers.AutoTokenizer.from_pretrained(folder, config=blank, trust_remote_code=False)


@functools.partial(jax.jit, static_argnums=0)
def _forward(tower: TextTower, weights: devices.Tree, ids: Array, ends: Array) -> Any:
    return devices.everywhere(tower.apply({"params": weights}, ids, ends))
