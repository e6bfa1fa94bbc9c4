"""No accelerator is needed to show that each step can be lowered for one."""

import types

import jax
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn

from jaxcil import devices
from jaxcil.bench.workloads import Model
from jaxcil.devices import has_bfloat16
from jaxcil.encoders import running
from jaxcil.encoders.products import product
from jaxcil.encoders.transformer import Shape
from jaxcil.heads import gram, rls, tiles
from tests.support import relative_error

SMALL = Shape(width=64, depth=3, heads=2, mlp_width=128, activation="gelu", epsilon=1e-6)


def lowered(platform, function, *arguments):
    return function.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


def pretend(monkeypatch, generation):
    """An NVIDIA card of that compute capability, or with 0 a TPU."""
    monkeypatch.setattr(devices, "has_bfloat16", has_bfloat16)
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(devices, "cuda_generation", lambda: generation)
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91000)
    monkeypatch.setattr(cudnn, "check_compute_capability", lambda least: float(least) <= generation)
    monkeypatch.setattr(cudnn, "is_cuda_compute_capability_equal", lambda other: float(other) == generation)


@pytest.mark.parametrize(("platform", "generation"), [("tpu", 0), ("cuda", 9.0)])
@pytest.mark.parametrize("kind", ["encoding", "adapter_step", "l2p_step", "pkt_step"])
def test_encoders_and_training_lower_as_an_accelerator_runs_them(monkeypatch, platform, generation, kind):
    pretend(monkeypatch, generation)
    work = getattr(Model(96, "bfloat16", shape=SMALL), kind)(4)  # 37 tokens, and cuDNN differentiates no odd number.
    module = lowered(platform, work.function, *work.static, *work.arguments)
    assert "xbf16>" in module and "f64>" not in module
    assert ("__cudnn$fmhaSoftmax" in module) == (platform == "cuda")
    assert ("__cudnn$fmhaSoftmaxBackward" in module) == (platform == "cuda" and kind != "encoding")


@pytest.mark.parametrize(("generation", "dtype"), [(0, "bfloat16"), (7.5, "float32"), (8.0, "bfloat16")])
def test_auto_takes_bfloat16_only_where_the_device_has_it(monkeypatch, generation, dtype):
    pretend(monkeypatch, generation)
    assert running.Runtime.of().dtype == dtype
    assert running.Runtime.of(attention="fused").shape(SMALL).fused == (generation >= 8)


def test_an_allocator_without_statistics_stops_nothing(monkeypatch):
    pretend(monkeypatch, 9.0)
    monkeypatch.setattr(jax, "local_devices", lambda: [types.SimpleNamespace(memory_stats=lambda: None)])
    assert devices.device_memory() > 0 and devices.peak_memory() == 0


def test_float32_products_are_exact_however_the_type_is_spelled():
    square = np.ones((4, 4), np.float32)
    assert "HIGHEST" in lowered("cuda", jax.jit(lambda x: product(x, x, "float32")), square)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_the_heads_lower_with_true_float32_products(platform):
    sums, mesh = gram.init(600, 5, ridge=1), devices.mesh()
    features, targets, piece = (np.zeros((8, columns), np.float32) for columns in (600, 5, 300))
    for call in [
        (rls.step, sums.weights, features, targets, features, mesh),
        (rls._deflate, features, features, features),
        (tiles._add_product.__wrapped__, piece, piece, sums.gram[0], True, mesh),
        (tiles._change_tile.__wrapped__, sums.gram[0], piece.T, piece.T, -1, mesh),
        (gram._add_moments, sums.moments, features, targets, 1, mesh),
    ]:
        products = [line for line in lowered(platform, *call).splitlines() if "stablehlo.dot_general" in line]
        assert products and all("HIGHEST, HIGHEST" in line for line in products)
    assert "f64>" not in lowered(platform, gram._solve, sums, mesh)


@pytest.mark.parametrize("kind", ["encoding", "adapter_step", "pkt_step"])
def test_an_accelerators_bfloat16_stays_near_float32(monkeypatch, kind):
    """On a GPU this runs cuDNN's kernel, and its gradient."""
    monkeypatch.setattr(devices, "has_bfloat16", lambda: True)
    results = []
    for dtype in ("bfloat16", "float32"):
        work = getattr(Model(96, dtype, shape=SMALL), kind)(4)
        result = work.compile()(*work.arguments)
        # After one step, an optimiser's moments are the gradient and its square.
        leaves = [result] if kind == "encoding" else jax.tree.leaves(result[0].moments)
        results.append(np.concatenate([np.ravel(leaf) for leaf in leaves if leaf.ndim]))
    assert 1e-5 < relative_error(*results) < 5e-2


def test_float32_weights_keep_every_activation_in_float32(monkeypatch):
    """What can be forgotten is learned so."""
    pretend(monkeypatch, 9.0)
    work = Model(96, "float32", shape=SMALL).encoding(4)
    assert "bf16" not in lowered("cuda", work.function, *work.static, *work.arguments)
