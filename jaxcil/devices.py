"""Where arrays live: batches are split by row over every device, and weights are copied to each."""

import contextlib
import functools
import resource
import sys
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
    return _put(tree, NamedSharding(over or mesh(), PartitionSpec()))


def split(tree: Tree, over: Mesh | None = None, axis: int = 0) -> Tree:
    """Split arrays by row over the devices. A host reads only its own rows, so the others may be blank."""
    return _put(tree, NamedSharding(over or mesh(), PartitionSpec(*[None] * axis, AXIS)))


def everywhere(tree: Tree, over: Mesh | None = None) -> Tree:
    """Do as `replicate` does, inside a jitted function."""
    return jax.lax.with_sharding_constraint(tree, NamedSharding(over or mesh(), PartitionSpec()))


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def pad_rows(rows: Any, count: int) -> Any:
    """Append zero rows up to `count`. This happens on the host, where a new shape compiles nothing."""
    if len(rows) == count:
        return rows
    return np.pad(np.asarray(rows), [(0, count - len(rows))] + [(0, 0)] * (rows.ndim - 1))


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def cuda_generation() -> float:
    """Give an NVIDIA card's compute capability, and 0 for any other device."""
    device = jax.devices()[0]
    return float(device.compute_capability) if "cuda" in device.client.platform_version.lower() else 0


def has_bfloat16() -> bool:
    """Say whether this is an accelerator that multiplies bfloat16, as NVIDIA's do from Ampere on."""
    return not on_cpu() and not 0 < cuda_generation() < 8


@functools.cache
def cpu_has_bfloat16() -> bool:
    """Say whether this is a processor with bfloat16 instructions. Without them that type is slower than float32."""
    return on_cpu() and sys.platform == "linux" and "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def describe() -> dict[str, Any]:
    device = jax.devices()[0]
    counts = {"count": jax.device_count(), "hosts": jax.process_count()}
    return {"platform": device.platform, "kind": device.device_kind, **counts}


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
    """Count the devices' bytes. Where an allocator states no limit, the host's memory stands in."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit", 0) * jax.device_count() or psutil.virtual_memory().total


def peak_memory() -> int:
    """Give the most bytes that this process has held: on its accelerators, or else on the host."""
    if on_cpu():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return sum((device.memory_stats() or {}).get("peak_bytes_in_use", 0) for device in jax.local_devices())


def _put(tree: Tree, sharding: NamedSharding) -> Tree:
    def across_hosts(array: Any) -> jax.Array:
        """`device_put` would first compare the hosts' whole arrays."""
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            return jax.device_put(array, sharding)
        return jax.make_array_from_callback(np.shape(array), sharding, np.asarray(array).__getitem__)

    return jax.device_put(tree, sharding) if sharding.is_fully_addressable else jax.tree.map(across_hosts, tree)
