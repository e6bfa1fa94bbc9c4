"""Speed and memory of PriViLege's training step, on a ViT-B/16 with random weights."""

from typing import NamedTuple

import jax
import numpy as np

from jaxcil import devices
from jaxcil.bench.timing import median_seconds, peak_bytes
from jaxcil.encoders import pkt
from jaxcil.encoders.checkpoint import shapes, to_devices
from jaxcil.encoders.running import resolve_dtype
from jaxcil.encoders.towers import ImageTower
from jaxcil.encoders.transformer import Shape
from jaxcil.encoders.views import View
from jaxcil.heads import CLASS_STEP
from jaxcil.training import budget
from jaxcil.training import step as steps
from jaxcil.training.pkt import Fixed, PktObjective

VIT_B = Shape(width=768, depth=12, heads=12, mlp_width=3072, activation="gelu", epsilon=1e-6)


class Timing(NamedTuple):
    batch: int
    piece: int  # How many images a device takes at once.
    devices: int
    images_per_second: float
    peak_mib: float  # Inputs, outputs and temporaries of the compiled step, on each device.


def measure(batch_size: int, image_size: int, repeats: int) -> Timing:
    """The median of `repeats` first-task steps with all three losses, after compiling."""
    rng, tower = np.random.default_rng(0), ImageTower(VIT_B, patch_size=16, image_size=image_size)
    devices.require_memory(budget.memory(tower, batch_size))

    def noise(*shape: int) -> np.ndarray:
        return 0.02 * rng.standard_normal(shape, np.float32)

    weights = jax.tree.map_with_path(lambda path, leaf: noise(*leaf.shape) + (path[-1].key == "scale"), shapes(tower))
    additions = pkt.init_prompts(tower, rng, blocks=2, vl_prompt=True, b_prompt=True, modulation="both")
    additions["weights"] = jax.tree.map(np.copy, {name: weights[name] for name in ("block_0", "block_1")})
    classifier, prototypes, texts = noise(3, CLASS_STEP, tower.dim)
    network = pkt.PktNetwork(tower, View(image_size, None, (0.5,) * 3, (0.5,) * 3), prompt_blocks=2)
    objective, optimizer = PktObjective(network, alpha=0.5, beta=0.5, gamma=0.1), steps.Optimizer("adamw")
    state = devices.replicate(steps.init(optimizer, {"additions": additions, "classifier": classifier}))
    tables = devices.replicate((prototypes, texts, np.arange(CLASS_STEP) < 100))
    frozen = Fixed(to_devices(weights, resolve_dtype("auto")), {}, *tables)

    piece = budget.piece(tower, batch_size)
    pixels = rng.integers(256, size=(batch_size, image_size, image_size, 3), dtype=np.uint8)
    inputs = (
        frozen,
        steps.pack(pixels, rng.integers(100, size=batch_size), batch_size, piece),
        2e-4,
        np.zeros(2, np.uint32),
    )
    compiled = steps.step.lower(objective, optimizer, state, *inputs).compile()
    seconds = median_seconds(lambda state: compiled(state, *inputs)[0], state, repeats)
    return Timing(batch_size, piece, jax.device_count(), batch_size / seconds, peak_bytes(compiled) / 2**20)
