"""Recognising an image by its pixels, whatever file, metadata or Pillow object they come in.

A file's bytes settle most cases without decoding. The others are settled in the pass that encodes them anyway.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
from PIL import Image

from jaxcil.data import Example
from jaxcil.data.batches import ahead
from jaxcil.data.examples import digest
from jaxcil.methods import Context
from jaxcil.store import features
from jaxcil.store.ledger import Ledger

_PIXELS = b"pixels"  # In the feature cache, a picture's digest is a feature like any other.
_BATCH = 256


class Observer:
    """Notes the pixels of images while something else decodes them."""

    def __init__(self) -> None:
        self.seen: dict[bytes, bytes] = {}

    def watching(self, examples: Sequence[Example]) -> list[Example]:
        return [example._replace(load=functools.partial(self._load, example)) for example in examples]

    def pixels(self, examples: Sequence[Example], base: Context) -> list[bytes]:
        """Give the digest of each picture. Only those that were neither seen nor cached are decoded."""

        def of(position: int) -> bytes:
            if examples[position].digest not in self.seen:
                self._load(examples[position])
            return self.seen[examples[position].digest]

        def compute(positions: list[int]) -> Iterator[np.ndarray]:
            for batch in itertools.batched(ahead(of, positions), _BATCH, strict=False):
                yield np.array([list(pixels) for pixels in batch])

        rows = base.cache.fetch(_PIXELS, [example.digest for example in examples], compute)
        return [row.tobytes() for row in rows.astype(np.uint8)]

    def _load(self, example: Example) -> Image.Image:
        picture = example.load()
        if example.digest not in self.seen:
            self.seen[example.digest] = digest(str(picture.size).encode() + picture.tobytes())
        return picture


def identify(
    ledger: Ledger,
    examples: Sequence[Example],
    base: Context,
    encode: Callable[[Sequence[Example]], np.ndarray | None],
    observer: Observer | None = None,
) -> tuple[list[Example], dict[bytes, bytes]]:
    """Give examples with the same pixels one digest, the ledger's if it has them, and map digests to their pictures'.

    `encode` gives the features that the ledger's fingerprints come from, if there are any.
    `observer` has watched the examples being decoded. Without one, they are encoded now, for later use.
    """
    pixels, known = ledger.pixels_by_digest(), ledger.rows_by_digest()
    strangers = list({example.digest: example for example in examples if example.digest not in known}.values())
    if not strangers:
        return list(examples), pixels
    if observer is None:
        encode((observer := Observer()).watching(strangers))
    # The digest of an image that was given as pixels is that of its picture.
    owners = {each: each for each in known} | {value: key for key, value in pixels.items()}
    by_features: Sequence[bytes | None] = [None] * len(strangers)
    if ledger.lacks_pixels().any() and (rows := encode(strangers)) is not None:
        by_features = ledger.digests_by_features(rows)
    same = {}
    for example, picture, match in zip(strangers, observer.pixels(strangers, base), by_features, strict=True):
        same[example.digest] = owner = owners.setdefault(picture, match or example.digest)
        pixels.setdefault(owner, picture)
    return [each._replace(digest=same.get(each.digest, each.digest)) for each in examples], pixels


def erase_cached(digests: Collection[bytes], pixels: Collection[bytes]) -> None:
    """Erase the cache's rows for these images, and for any other file that is known to hold these pixels."""
    copies = features.subjects_with(_PIXELS, (np.frombuffer(picture, np.uint8) for picture in pixels))
    features.erase({*digests, *pixels, *copies})
