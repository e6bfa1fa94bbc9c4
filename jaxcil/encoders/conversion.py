"""Reading a checkpoint's tensors into a tower's parameters, by a table of names."""

import contextlib
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
from flax import traverse_util

from jaxcil.devices import Tree
from jaxcil.errors import JaxcilError, some


class Table(NamedTuple):
    """How one tower's weights are named in a checkpoint.

    `names` maps each of their layers or tensors to ours, with `#` for a block's number. A target ending
    in `.qkv` is cut into query, key and value, and one ending in `.T` is transposed.
    """

    names: Mapping[str, str]
    unused: Sequence[str] = ()  # How the names that belong to something else begin, such as a head.
    prefix: str = ""  # May stand before every name, as when the model was saved with a classifier.


def block_names(theirs: str, names: Mapping[str, str]) -> dict[str, str]:
    return {f"{theirs}.#.{key}": f"block_#.{ours}" for key, ours in names.items()}


def convert(files: Sequence[Path], table: Table, expected: Tree, name: str) -> Tree:
    """Read the parameters as float32. Every `expected` one must be there, and nothing undeclared."""
    shapes = traverse_util.flatten_dict(expected, sep=".")
    params: dict[str, np.ndarray] = {}
    left_over = []
    with contextlib.ExitStack() as stack:
        for key, file in _tensors(files, stack, name).items():
            bare = key.removeprefix(table.prefix)
            if bare.startswith(tuple(table.unused)):
                continue
            target = _rename(bare, table.names)
            parts = _unpack(target, np.asarray(file.get_tensor(key), np.float32)) if target else {}
            if not parts or not parts.keys() <= shapes.keys() - params.keys():
                left_over.append(key)
                continue
            for part, tensor in parts.items():
                params[part] = _shaped(tensor, shapes[part].shape, key, name)
    if missing := sorted(shapes.keys() - params.keys()):
        raise JaxcilError(f"{name} lacks weights that its configuration calls for: {some(missing)}.")
    if left_over:
        raise JaxcilError(f"{name} is a variant that jaxcil cannot run: it has the extra weights {some(left_over)}.")
    return traverse_util.unflatten_dict(params, sep=".")


def resample_positions(positions: np.ndarray, old: int, new: int, *, antialias: bool) -> np.ndarray:
    """Stretch the position embeddings from a grid of `old` patches a side to one of `new`."""
    leading, grid = np.split(positions, [len(positions) - old * old])
    stretched = jax.image.resize(grid.reshape(old, old, -1), (new, new, grid.shape[1]), "cubic-pytorch", antialias)
    return np.concatenate([leading, np.asarray(stretched).reshape(new * new, -1)])


def _tensors(files: Sequence[Path], stack: contextlib.ExitStack, name: str) -> dict[str, Any]:
    try:
        opened = [stack.enter_context(safetensors.safe_open(path, "numpy")) for path in files]
    except safetensors.SafetensorError as error:
        raise JaxcilError(f"The weights of {name} are damaged ({error}). Delete {files[0]} and get it again.") from None
    return {key: file for file in opened for key in file.keys()}  # noqa: SIM118


def _rename(key: str, names: Mapping[str, str]) -> str | None:
    block = re.search(r"(?<=\.)\d+(?=\.)", key)
    pattern = key.replace(f".{block[0]}.", ".#.", 1) if block else key
    layer, kind = pattern[: pattern.rfind(".")], pattern.rpartition(".")[2]
    kind = {"gamma": "weight", "beta": "bias"}.get(kind, kind)  # BERT's older names.
    if "in_proj_" in pattern:  # PyTorch's own attention writes in_proj_weight and in_proj_bias.
        layer, _, kind = pattern.rpartition("_")
    if pattern in names:
        target = names[pattern]
    elif layer in names:
        target = f"{names[layer]}.{'scale' if kind == 'weight' and names[layer].endswith('norm') else kind}"
    else:
        return None
    return target.replace("#", block[0]) if block else target


def _unpack(target: str, tensor: np.ndarray) -> dict[str, np.ndarray]:
    if ".qkv." in target:
        parts = zip(("query", "key", "value"), np.array_split(tensor, 3), strict=True)
        return {target.replace(".qkv.", f".{role}."): part for role, part in parts}
    return {target.removesuffix(".T"): tensor.T if target.endswith(".T") else tensor}


def _shaped(tensor: np.ndarray, shape: tuple[int, ...], key: str, name: str) -> np.ndarray:
    """Drop axes of length one, and flatten the patch kernel."""
    if tensor.size != math.prod(shape) or (tensor.ndim == len(shape) and tensor.shape != shape):
        raise JaxcilError(f"{key} in {name} has shape {list(tensor.shape)}, which contradicts its configuration.")
    return tensor.reshape(shape)
