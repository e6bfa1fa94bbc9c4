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
from jaxcil.heads.base import Workload
from jaxcil.progress import Progress, silent
from jaxcil.store.features import FeatureCache
from jaxcil.training.loop import Scratch, Watch

TEXTS = b"texts"  # The cache's subject for all sentences, which hold the names of classes.


@dataclasses.dataclass(frozen=True)
class Context:
    checkpoints: Checkpoints
    cache: FeatureCache
    seed: int
    classes: Sequence[str] = ()  # Every class so far, the current task's included, in order of arrival.
    names: Sequence[str] = ()  # What to call each in a sentence.
    counts: Int[np.ndarray, " classes"] = dataclasses.field(default_factory=lambda: np.zeros(0, int))  # Of images.
    workload: Workload | None = None  # An experiment knows it in advance.
    scratch: Scratch | None = None
    progress: Progress = silent
    unbatched: bool = False  # For one prediction, which should not pay for a whole batch.
    predicting: bool = False  # Only labels and confidences are wanted, and nothing will be learned from the features.
    exact: bool = False  # Images are encoded in float32, so that another device or batch gives the same features.
    watch: Watch | None = None
    encoded: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # By checkpoint.

    @property
    def capacity(self) -> int:
        """How many classes to allocate for."""
        return max(len(self.classes), self.workload.classes if self.workload else 0)

    def labels(self, examples: Sequence[Example]) -> Int[np.ndarray, " rows"]:
        """Give each example's position in `classes`, or -1 for an image of a retired class."""
        position = {name: index for index, name in enumerate(self.classes)}
        return np.array([position.get(example.label, -1) for example in examples])

    def features(self, encoder: ImageEncoder, examples: Sequence[Example]) -> Float[np.ndarray, "rows dim"]:
        """Compute the examples' features, or find them in the cache."""
        runtime = dataclasses.replace(encoder.runtime, dtype="float32") if self.exact else encoder.runtime
        if self.unbatched and runtime.dtype == "float32":  # In bfloat16, another shape could round otherwise.
            runtime = dataclasses.replace(runtime, largest_batch=1)
        encoder = dataclasses.replace(encoder, runtime=runtime)
        compute = self._computing(encoder, examples, encoder.encode, "Encoding images")
        return self.cache.fetch(encoder.key, [example.digest for example in examples], compute)

    def text_features(self, encoder: TextEncoder, texts: Sequence[str]) -> Float[np.ndarray, "rows dim"]:
        compute = self._computing(encoder, texts, encoder.encode, "Encoding names")
        return self.cache.fetch(encoder.key, [text.encode() for text in texts], compute, TEXTS)

    def cached(self, recipe: object, like: Any, compute: Callable[[], Any]) -> Any:
        """Compute a float32 tree shaped `like` another, or find it in the cache. `recipe` is all that it depends on."""

        def flattened(_: list[int]) -> Iterator[np.ndarray]:
            yield np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(compute())])[None]

        (row,) = self.cache.fetch(hashlib.sha256(repr(recipe).encode()).digest(), [b""], flattened)
        leaves, structure = jax.tree.flatten(like)
        parts = np.split(row, np.cumsum([leaf.size for leaf in leaves])[:-1])
        return jax.tree.unflatten(
            structure, [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
        )

    def _computing[Item](
        self,
        encoder: ImageEncoder | TextEncoder,
        items: Sequence[Item],
        encode: Callable[[Sequence[Item]], Iterator[np.ndarray]],
        action: str,
    ) -> Callable[[list[int]], Iterator[np.ndarray]]:
        def compute(positions: list[int]) -> Iterator[np.ndarray]:
            with self.progress(f"{action}: {encoder.checkpoint.name.rpartition('/')[2]}", len(positions)) as advance:
                for batch in encode([items[position] for position in positions]):
                    advance(len(batch))
                    self.encoded[encoder.checkpoint.name] += len(batch)
                    yield batch

        return compute
