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

Tower = ImageTower | TextTower

_UNTRAINED = "untrained:"  # Before a name, this takes the architecture and draws its weights at random.


class Checkpoint:
    """Opening one reads only its configuration, so a job whose features are cached loads no weights."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.folder, self._files = files.locate(name.removeprefix(_UNTRAINED))
        self.image, self.text = _read_layout(self.folder, name)
        self._loaded: dict[tuple[Tower, str], devices.Tree] = {}

    @functools.cached_property
    def identity(self) -> str:
        return "untrained" if self.name.startswith(_UNTRAINED) else files.identity(self._files)

    def weights(self, tower: Tower, dtype: str) -> devices.Tree:
        """The parameters of one of its towers, on every device."""
        if (tower, dtype) not in self._loaded:
            self._loaded[tower, dtype] = to_devices(self.convert(tower), dtype)
        return self._loaded[tower, dtype]

    def convert(self, tower: Tower) -> devices.Tree:
        """The same in float32 on the host, read afresh."""
        if self.name.startswith(_UNTRAINED):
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
    """Only the linear layers' matrices take `dtype`."""

    def cast(path: Any, array: np.ndarray) -> np.ndarray:
        return array.astype(dtype, copy=False) if path[-1].key == "weight" else array

    return devices.replicate(jax.tree.map_with_path(cast, params))


@functools.cache
def shapes(tower: Tower) -> devices.Tree:
    """The shapes of a tower's parameters, found without allocating them."""
    inputs: list[Any]
    if isinstance(tower, TextTower):
        inputs = [np.zeros((1, tower.length), np.int32), np.zeros(1, np.int32)]
    else:
        inputs = [jax.ShapeDtypeStruct((1, tower.image_size, tower.image_size, 3), jnp.float32)]
    return jax.eval_shape(lambda *inputs: tower.init(jax.random.key(0), *inputs), *inputs)["params"]


def random_weights(tower: Tower) -> devices.Tree:
    """A ViT's usual start, from the one random stream that NumPy promises never to change."""
    rng = np.random.RandomState(0)

    def draw(path: Any, leaf: Any) -> np.ndarray:
        if len(leaf.shape) > 1:
            return (0.02 * rng.standard_normal(leaf.shape)).astype(np.float32)
        return np.full(leaf.shape, path[-1].key.endswith("scale"), np.float32)

    return jax.tree.map_with_path(draw, shapes(tower))


def parameter_count(tower: Tower) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes(tower)))


def _read_layout(folder: Path, name: str) -> Layout:
    try:
        if files.is_open_clip(folder):
            return open_clip.read(files.read_json(folder / "open_clip_config.json"))
        if not (folder / "config.json").exists():
            raise JaxcilError(f"{name} has no config.json. Save it with timm, transformers or open_clip.")
        config = files.read_json(folder / "config.json")
        if "architecture" in config:
            return timm.read(config)
        return transformers.read(config, lambda: _read_processor(folder, name))
    except UnsupportedError as error:
        raise JaxcilError(
            f"{name} uses {error}, which jaxcil cannot run. Choose a plain ViT, CLIP, SigLIP, DINOv2 or BERT."
        ) from None
    except KeyError as error:
        raise JaxcilError(f"The configuration of {name} lacks {error}. Restore it from the original.") from None


def _read_processor(folder: Path, name: str) -> dict[str, Any]:
    joint, single = folder / "processor_config.json", folder / "preprocessor_config.json"
    if joint.exists() and (config := files.read_json(joint).get("image_processor")):
        return config
    if not single.exists():
        raise JaxcilError(f"{name} has no {single.name}. Save its image processor there.")
    return files.read_json(single)
