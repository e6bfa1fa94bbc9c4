"""Where arrays live: batches are split by row over every device, and weights are copied to each."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcil.errors import JaxcilError

AXIS = "devices"
Tree = Any  # Nested containers of arrays.


def mesh(devices: Sequence[Any] | None = None) -> Mesh:
    return Mesh(np.array(devices or jax.devices()), (AXIS,))


def replicate(tree: Tree, over: Mesh | None = None) -> Tree:
    return jax.device_put(tree, NamedSharding(over or mesh(), PartitionSpec()))


def split(tree: Tree, over: Mesh | None = None, axis: int = 0) -> Tree:
    return jax.device_put(tree, NamedSharding(over or mesh(), PartitionSpec(*[None] * axis, AXIS)))


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def pad_rows(rows: Any, count: int) -> Any:
    """Append zero rows up to `count`. This happens on the host, where a new shape compiles nothing."""
    if len(rows) == count:
        return rows
    return np.pad(np.asarray(rows), [(0, count - len(rows))] + [(0, 0)] * (rows.ndim - 1))


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def describe() -> dict[str, Any]:
    device = jax.devices()[0]
    return {"platform": device.platform, "kind": device.device_kind, "count": jax.device_count()}


class Need(NamedTuple):
    """One share of a job's memory."""

    purpose: str
    size: int  # In bytes, summed over the devices.
    cure: str  # What to change in order to need less.
    on_host: bool = False


def require_memory(needs: Iterable[Need]) -> None:
    """Refuse a job that cannot fit, naming its largest share."""
    pools: dict[bool, list[Need]] = {}
    for need in needs:
        pools.setdefault(need.on_host or on_cpu(), []).append(need)
    for on_host, shares in pools.items():
        free = free_host_memory() if on_host else device_memory()
        total = sum(share.size for share in shares)
        if total > free:
            largest = max(shares, key=lambda share: share.size)
            raise JaxcilError(
                f"This needs about {total / 2**30:.1f} GiB of {'host' if on_host else 'device'} memory, and "
                f"{free / 2**30:.1f} GiB is free. The largest share, {largest.size / 2**30:.1f} GiB, is for "
                f"{largest.purpose}: {largest.cure}."
            )


def free_host_memory() -> int:
    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # psutil does not see a container's limit.
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free


def device_memory() -> int:
    return sum(device.memory_stats()["bytes_limit"] for device in jax.local_devices())
