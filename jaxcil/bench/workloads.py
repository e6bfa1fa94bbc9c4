"""A ViT-B/16 with random weights, and the kinds of work that are done with it."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcil import devices, hosts
from jaxcil.devices import Tree
from jaxcil.encoders import additions
from jaxcil.encoders.checkpoint import random_weights, to_devices
from jaxcil.encoders.image import Network, run_network
from jaxcil.encoders.running import Dtype, Runtime
from jaxcil.encoders.towers import ImageTower
from jaxcil.encoders.transformer import Shape
from jaxcil.encoders.views import View
from jaxcil.heads import CLASS_STEP
from jaxcil.methods.l2p import PoolNetwork
from jaxcil.methods.privilege import network as pkt
from jaxcil.methods.privilege.objective import Fixed, PktObjective
from jaxcil.methods.sequential import LocalCrossEntropy
from jaxcil.methods.tuning import CrossEntropy
from jaxcil.training import budget
from jaxcil.training import step as steps

VIT_B = Shape(width=768, depth=12, heads=12, mlp_width=3072, activation="gelu", epsilon=1e-6)
CLASSES = 100


class Work(NamedTuple):
    """`function(*static, *arguments)` is jitted. A training step returns its first argument's successor first."""

    function: Any
    static: tuple[Any, ...]
    arguments: tuple[Any, ...]
    microbatch: int  # How many images a device takes at once.

    def compile(self) -> jax.stages.Compiled:
        return self.function.lower(*self.static, *self.arguments).compile()


class Model:
    def __init__(self, image_size: int = 224, dtype: Dtype = "auto", fused: bool = True, shape: Shape = VIT_B) -> None:
        runtime = Runtime.of(dtype, "fused" if fused else "plain")
        self.dtype, self.batch_size = runtime.dtype, runtime.batch_size((image_size // 16) ** 2)
        self.tower = ImageTower(runtime.shape(shape), patch_size=16, image_size=image_size)
        self.view = View(image_size, None, (0.5,) * 3, (0.5,) * 3)
        self.on_host = random_weights(self.tower)
        self.weights = to_devices(self.on_host, self.dtype)

    def batch(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        rng, side = np.random.default_rng(0), self.view.size
        return rng.integers(256, size=(count, side, side, 3), dtype=np.uint8), rng.integers(CLASSES, size=count)

    def encoding(self, batch_size: int) -> Work:
        pixels = devices.split(self.batch(batch_size)[0])
        return Work(run_network, (Network(self.tower, self.view),), (self.weights, None, pixels), batch_size)

    def adapter_step(self, batch_size: int) -> Work:
        rng = np.random.default_rng(0)
        trained = {"head": self._head(rng), "additions": additions.init("adapter", self.tower.shape, 64, rng)}
        objective = CrossEntropy(Network(self.tower, self.view))
        return self._step(objective, steps.Optimizer("sgd", 5e-4), 0.01, trained, (self.weights, None), batch_size)

    def l2p_step(self, batch_size: int) -> Work:
        rng, width = np.random.default_rng(0), self.tower.dim
        prompts = {"pool": additions.uniform(rng, (10, 5, width), 1), "keys": additions.uniform(rng, (10, width), 1)}
        objective = LocalCrossEntropy(PoolNetwork(self.tower, self.view, selected=5, pull=0.1))
        trained = {"additions": prompts, "head": self._head(rng)}
        frozen: Tree = self.weights, {}, np.ones(CLASSES, bool)
        return self._step(objective, steps.Optimizer("adamw"), 1.875e-3, trained, frozen, batch_size)

    def pkt_step(self, batch_size: int) -> Work:
        """Build PriViLege's step for the first task, with all three losses."""
        rng = np.random.default_rng(0)
        prompts = pkt.init_prompts(self.tower, rng, blocks=2, vl_prompt=True, b_prompt=True, modulation="both")
        prompts["weights"] = {name: self.on_host[name] for name in ("block_0", "block_1")}
        classifier, prototypes, texts = additions.uniform(rng, (3, CLASS_STEP, self.tower.dim))
        frozen = Fixed(self.weights, {}, *devices.replicate((prototypes, texts, np.arange(CLASS_STEP) < CLASSES)))
        objective = PktObjective(pkt.PktNetwork(self.tower, self.view, prompt_blocks=2), alpha=0.5, beta=0.5, gamma=0.1)
        trained = {"additions": prompts, "classifier": classifier}
        return self._step(objective, steps.Optimizer("adamw"), 2e-4, trained, frozen, batch_size)

    def _head(self, rng: np.random.Generator) -> Tree:
        return {"weight": additions.uniform(rng, (CLASSES, self.tower.dim)), "bias": np.zeros(CLASSES, np.float32)}

    def _step(
        self, objective: Any, optimizer: steps.Optimizer, rate: float, start: Tree, frozen: Tree, size: int
    ) -> Work:
        microbatch = budget.microbatch(self.tower, size, coupled=isinstance(objective, PktObjective))
        state = devices.replicate(hosts.gather(steps.init(optimizer, start)))
        arguments = state, frozen, steps.pack(*self.batch(size), size, microbatch), rate, np.zeros(2, np.uint32)
        return Work(steps.step, (objective, optimizer), arguments, microbatch)
