"""What a method may ask of its surroundings."""

import collections
import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxcil.data import Example
from jaxcil.encoders.checkpoints import Checkpoints
from jaxcil.encoders.image import ImageEncoder
from jaxcil.encoders.text import TextEncoder
from jaxcil.progress import Progress, silent
from jaxcil.store.features import FeatureCache
from jaxcil.training.loop import Scratch, Watch


@dataclasses.dataclass(frozen=True)
class Context:
    checkpoints: Checkpoints
    cache: FeatureCache
    seed: int
    classes: Sequence[str] = ()  # Every class so far, the current task's included, in order of arrival.
    names: Sequence[str] = ()  # What to call each in a sentence.
    counts: Int[np.ndarray, " classes"] = dataclasses.field(default_factory=lambda: np.zeros(0, int))  # Of images.
    total_classes: int | None = None  # An experiment knows this and the next two.
    total_tasks: int | None = None
    largest_task: int | None = None  # In training images.
    scratch: Scratch | None = None
    progress: Progress = silent
    singly: bool = False  # For one prediction, which should not pay for a whole batch.
    watch: Watch | None = None
    encoded: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # By checkpoint.

    @property
    def room(self) -> int:
        """How many classes to allocate for."""
        return max(len(self.classes), self.total_classes or 0)

    def labels(self, examples: Sequence[Example]) -> Int[np.ndarray, " rows"]:
        """Each example's position in `classes`, or -1 for an image of a retired class."""
        position = {name: index for index, name in enumerate(self.classes)}
        return np.array([position.get(example.label, -1) for example in examples])

    def features(self, encoder: ImageEncoder, examples: Sequence[Example]) -> Float[np.ndarray, "rows dim"]:
        digests, encoder = [example.digest for example in examples], dataclasses.replace(encoder, singly=self.singly)
        return self._cached(encoder, examples, digests, encoder.encode, "Encoding images")

    def text_features(self, encoder: TextEncoder, texts: Sequence[str]) -> Float[np.ndarray, "rows dim"]:
        return self._cached(encoder, texts, [text.encode() for text in texts], encoder.encode, "Encoding names")

    def remembered(self, recipe: object, like: Any, compute: Callable[[], Any]) -> Any:
        """A float32 tree shaped `like` another, which is cached as features are. `recipe` is all that it depends on."""

        def flattened(_: list[int]) -> Iterator[np.ndarray]:
            yield np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(compute())])[None]

        (row,) = self.cache.fetch(hashlib.sha256(repr(recipe).encode()).digest(), [b""], flattened)
        leaves, structure = jax.tree.flatten(like)
        parts = np.split(row, np.cumsum([leaf.size for leaf in leaves])[:-1])
        return jax.tree.unflatten(
            structure, [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
        )

    def _cached[Item](
        self,
        encoder: ImageEncoder | TextEncoder,
        items: Sequence[Item],
        digests: Sequence[bytes],
        encode: Callable[[Sequence[Item]], Iterator[np.ndarray]],
        action: str,
    ) -> np.ndarray:
        def compute(positions: list[int]) -> Iterator[np.ndarray]:
            with self.progress(f"{action}: {encoder.checkpoint.name.rpartition('/')[2]}", len(positions)) as advance:
                for batch in encode([items[position] for position in positions]):
                    advance(len(batch))
                    self.encoded[encoder.checkpoint.name] += len(batch)
                    yield batch

        return self.cache.fetch(encoder.key, digests, compute)
