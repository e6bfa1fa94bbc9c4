"""Several hosts. Each runs the same program on its own devices, and only the first writes files."""

import itertools
import zlib
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxcil.errors import JaxcilError

_checks = itertools.count()


def leads() -> bool:
    return jax.process_index() == 0


def own_rows(count: int) -> np.ndarray:
    """Mark which of `count` rows, split evenly over all devices, land on this host's."""
    here = [device.process_index == jax.process_index() for device in jax.devices()]
    return np.repeat(here, count // len(here))


def anywhere(flags: Any) -> np.ndarray:
    """Find where any host's flags are set. Hosts must agree on whatever decides their next joint step."""
    return multihost_utils.process_allgather(np.asarray(flags, bool)).any(axis=0)


def require_same(description: str) -> None:
    everyones = multihost_utils.process_allgather(np.uint32(zlib.crc32(description.encode())))
    if len(set(everyones)) > 1:
        raise JaxcilError("The hosts see different runs. Give each the same command, data and a shared --out.")


def gather(tree: Any) -> Any:
    """Copy a tree to every host. Later in-place updates leave the copy alone."""

    def copy(array: Any) -> np.ndarray:
        spread = isinstance(array, jax.Array) and not array.is_fully_addressable
        return np.array(multihost_utils.process_allgather(array, tiled=True) if spread else array)

    return jax.tree.map(copy, tree)


def preempted() -> bool:
    """Say whether a host has had SIGTERM. All hosts learn it in the same call."""
    return multihost_utils.reached_preemption_sync_point(next(_checks))
