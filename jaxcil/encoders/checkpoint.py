"""A pretrained checkpoint: what it is, and its weights once they are needed."""

import functools
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcil import devices
from jaxcil.encoders import files
from jaxcil.encoders.conversion import convert, resample_positions
from jaxcil.encoders.layouts import Layout, UnsupportedError, open_clip, timm, transformers
from jaxcil.encoders.towers import ImageTower, TextTower
from jaxcil.errors import JaxcilError
from jaxcil.store.origins import Facts, Origin

Tower = ImageTower | TextTower

UNTRAINED = "untrained:"  # Before a name, this takes the architecture and draws its weights at random.
_CLIP_TOKENIZER, _CLIP_VOCABULARY = "openai/clip-vit-base-patch32", 49408


class Checkpoint:
    """Opening one reads only its configuration, so a job whose features are cached loads no weights."""

    def __init__(self, name: str, origin: Origin | None = None) -> None:
        origin = origin or Origin()
        self.name, self.place = name, files.locate(name.removeprefix(UNTRAINED))

        def read() -> tuple[bool, Layout]:
            is_open_clip = files.is_open_clip(self.place.folder) if origin.open_clip is None else origin.open_clip
            return is_open_clip, _read_layout(self.place.folder, name, is_open_clip)

        try:
            self.is_open_clip, (self.image, self.text) = self.place.read(read, files.SMALL_FILES)
        except UnsupportedError as error:
            raise JaxcilError(
                f"{name} uses {error}, which jaxcil cannot run. Choose a plain ViT, CLIP, SigLIP, DINOv2 or BERT."
            ) from None
        # Weights are downloaded only now that they are known to run.
        self._files = [] if name.startswith(UNTRAINED) else self.place.weight_files(self.is_open_clip)
        self.tokenizer_digests = origin.tokenizer  # Those that it must have; by default, those that it has.
        self._loaded: dict[tuple[Tower, str], devices.Tree] = {}

    @functools.cached_property
    def identity(self) -> str:
        return "untrained" if self.name.startswith(UNTRAINED) else files.identity(self._files)

    @property
    def facts(self) -> Facts:
        """What its configuration says that changes features. Saved models hold these names and values."""
        facts: Facts = {}
        if self.image:
            tower, _, view = self.image
            facts |= _block_facts("image", tower) | {
                "patch size": tower.patch_size,
                "image size": view.size,
                "short side": view.short_side,
                "interpolation": view.resample.name.lower(),
                "mean": list(view.mean),
                "std": list(view.std),
            }
        return facts | (_block_facts("text", self.text.tower) if self.text else {})

    @functools.cached_property
    def tokenizer_folder(self) -> Path:
        """Found and checked only when text is encoded, since predicting needs no tokenizer."""
        place, expected = self.place, self.tokenizer_digests
        shares_clips = self.text and (self.text.tower.family, self.text.tower.vocabulary) == ("clip", _CLIP_VOCABULARY)
        if not place.has_tokenizer(expected) and place.commit and shares_clips:  # open_clip carries its own copy.
            place = files.locate(_CLIP_TOKENIZER)
            place.has_tokenizer(expected)
        found = files.tokenizer_digests(place.folder)
        if changed := [file for file, digest in expected.items() if found.get(file) != digest]:
            raise JaxcilError(
                f"{self.name} has another tokenizer than this model learned with: {changed[0]} has changed or gone. "
                "Restore it from the original."
            )
        self.tokenizer_digests = expected or found
        return place.folder

    def weights(self, tower: Tower, dtype: str) -> devices.Tree:
        """Load the parameters of one of its towers onto every device."""
        if (tower, dtype) not in self._loaded:
            self._loaded[tower, dtype] = to_devices(self.convert(tower), dtype)
        return self._loaded[tower, dtype]

    def convert(self, tower: Tower) -> devices.Tree:
        """Read a tower's parameters afresh, in float32 on the host."""
        if self.name.startswith(UNTRAINED):
            return random_weights(tower)
        if isinstance(tower, TextTower):
            assert self.text
            return convert(self._files, self.text.table, shapes(tower), self.name)
        assert self.image
        stored = self.image.tower
        params = convert(self._files, self.image.table, shapes(stored), self.name)
        if tower.grid != stored.grid:
            params["positions"] = resample_positions(
                params["positions"], stored.grid, tower.grid, antialias=tower.antialias
            )
        return params


def to_devices(params: devices.Tree, dtype: str) -> devices.Tree:
    """Copy parameters to every device. Only the linear layers' matrices take `dtype`."""

    def cast(path: Any, array: np.ndarray) -> np.ndarray:
        return array.astype(dtype, copy=False) if path[-1].key == "weight" else array

    return devices.replicate(jax.tree.map_with_path(cast, params))


@functools.cache
def shapes(tower: Tower) -> devices.Tree:
    """Find the shapes of a tower's parameters, without allocating them."""
    inputs: list[Any]
    if isinstance(tower, TextTower):
        inputs = [np.zeros((1, tower.length), np.int32), np.zeros(1, np.int32)]
    else:
        inputs = [jax.ShapeDtypeStruct((1, tower.image_size, tower.image_size, 3), jnp.float32)]
    return jax.eval_shape(lambda *inputs: tower.init(jax.random.key(0), *inputs), *inputs)["params"]


def random_weights(tower: Tower) -> devices.Tree:
    """Draw a ViT's usual start, from the one random stream that NumPy promises never to change."""
    rng = np.random.RandomState(0)

    def draw(path: Any, leaf: Any) -> np.ndarray:
        if len(leaf.shape) > 1:
            return (0.02 * rng.standard_normal(leaf.shape)).astype(np.float32)
        return np.full(leaf.shape, path[-1].key.endswith("scale"), np.float32)

    return jax.tree.map_with_path(draw, shapes(tower))


def parameter_count(tower: Tower) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes(tower)))


def _block_facts(kind: str, tower: Tower) -> Facts:
    return {
        f"{kind} width": tower.shape.width,
        f"{kind} depth": tower.shape.depth,
        f"{kind} heads": tower.shape.heads,
        f"{kind} activation": tower.shape.activation,
        f"{kind} epsilon": tower.shape.epsilon,
    }


def _read_layout(folder: Path, name: str, is_open_clip: bool) -> Layout:
    if not (path := folder / ("open_clip_config.json" if is_open_clip else "config.json")).exists():
        raise JaxcilError(f"{name} has no {path.name}. Save it with timm, transformers or open_clip.")
    config = files.read_json(path)
    try:
        if is_open_clip:
            return open_clip.read(config)
        if "architecture" in config:
            return timm.read(config)
        return transformers.read(config, lambda: _read_processor(folder, name))
    except KeyError as error:
        raise JaxcilError(f"The configuration of {name} lacks {error}. Restore it from the original.") from None
    except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise JaxcilError(f"The configuration of {name} is wrong: {error}. Restore it from the original.") from None


def _read_processor(folder: Path, name: str) -> dict[str, Any]:
    joint, single = folder / "processor_config.json", folder / "preprocessor_config.json"
    if joint.exists() and (config := files.read_json(joint).get("image_processor")):
        return config
    if not single.exists():
        raise JaxcilError(f"{name} has no {single.name}. Save its image processor there.")
    return files.read_json(single)
