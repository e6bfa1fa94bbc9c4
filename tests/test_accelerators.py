"""No accelerator is needed to show that each step can be lowered for one."""

import jax
import numpy as np
import pytest

from jaxcil import devices
from jaxcil.bench.workloads import Model
from jaxcil.encoders.transformer import Shape
from jaxcil.heads import gram, rls, tiles
from tests.support import relative_error

SMALL = Shape(width=64, depth=3, heads=2, mlp_width=128, activation="gelu", epsilon=1e-6)


def lowered(platform, function, *arguments):
    return jax.export.export(function, platforms=[platform])(*arguments).mlir_module()


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize("kind", ["encoding", "adapter_step", "pkt_step"])
def test_encoders_and_training_lower_in_bfloat16(platform, kind):
    work = getattr(Model(32, "bfloat16", shape=SMALL), kind)(4)
    module = lowered(platform, work.function, *work.static, *work.arguments)
    assert "xbf16>" in module and "f64>" not in module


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


def test_fused_attention_gives_the_same_features():
    works = [Model(32, "float32", fused, SMALL).encoding(2) for fused in (False, True)]
    assert relative_error(*(work.compile()(*work.arguments) for work in works)) < 1e-5
