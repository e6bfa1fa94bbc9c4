"""Tuning against a PyTorch version built on timm's own blocks."""

import json
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from jaxcil.encoders import additions
from jaxcil.encoders.checkpoint import Checkpoint
from jaxcil.methods import tuning
from jaxcil.training import loop
from jaxcil.training import step as steps
from tests.support import image_encoder, relative_error

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
pytestmark = pytest.mark.extras

RNG = np.random.default_rng(0)
PIXELS, LABELS = RNG.integers(256, size=(7, 32, 32, 3), dtype=np.uint8), np.array([0, 1, 2, 0, 1, 2, 2])
SEED = np.array([3, 4], np.uint32)


def torch_vit(folder):
    config = json.loads((Path(folder) / "config.json").read_text())
    model = timm.create_model(config["architecture"], num_classes=3, **config["model_args"])
    model.load_state_dict({k: torch.tensor(v) for k, v in load_file(Path(folder) / "model.safetensors").items()})
    return model.eval().requires_grad_(False)


def torch_features(model, extra, masks=None):
    def dense(layer, x):
        return torch.nn.functional.linear(x, layer["weight"], layer.get("bias"))

    x = model._pos_embed(model.patch_embed(torch.tensor(PIXELS).permute(0, 3, 1, 2) / 127.5 - 1))
    if "tokens" in extra:
        x = torch.cat([x[:, :1], (extra["tokens"] + model.pos_embed[0, 0]).expand(len(x), -1, -1), x[:, 1:]], dim=1)
    for index, block in enumerate(model.blocks):
        own = extra.get(f"block_{index}", {})

        def add_lora(module, inputs, output, own=own):
            if "query" not in own:
                return output
            query, value = (dense(own[k]["up"], dense(own[k]["down"], inputs[0])) for k in ("query", "value"))
            return output + torch.cat([query, torch.zeros_like(query), value], dim=-1)

        with block.attn.qkv.register_forward_hook(add_lora):
            u = x + block.attn(block.norm1(x))
        x = u + block.mlp(block.norm2(u))
        if "adapter" in own:
            hidden = dense(own["adapter"]["down"], u).relu()
            x = x + 0.1 * dense(own["adapter"]["up"], hidden * masks[index] / 0.9 if masks else hidden)
    return model.norm(x)[:, 0]


def torch_loss(model, trained):
    logits = torch_features(model, trained["additions"], dropout_masks()) @ trained["head"]["weight"].T
    return torch.nn.functional.cross_entropy(logits + trained["head"]["bias"], torch.tensor(LABELS))


def dropout_masks():
    """The masks that the seed implies: per image, then per block. The last block needs the class token's only."""
    key = jax.random.wrap_key_data(SEED)

    def mask(image, block, tokens):
        return jax.random.bernoulli(jax.random.fold_in(jax.random.fold_in(key, image), block), 0.9, (tokens, 4))

    return [torch.tensor(np.array([mask(image, *block) for image in range(7)])) for block in [(0, 17), (1, 1)]]


def setup(vit, kind):
    encoder, rng = image_encoder(Checkpoint(vit), dtype="float32"), np.random.default_rng(1)
    trained = {
        "additions": additions.init(kind, encoder.tower.shape, 4, rng),
        "head": {"weight": np.zeros((3, 32)), "bias": np.zeros(3)},
    }
    trained = jax.tree.map(lambda array: (array + 0.3 * rng.normal(size=array.shape)).astype(np.float32), trained)
    return encoder, trained, jax.tree.map(lambda array: torch.tensor(array, requires_grad=True), trained)


@pytest.mark.parametrize(("kind", "microbatch"), [("adapter", 12), ("adapter", 3), ("lora", 3), ("prompt", 12)])
def test_outputs_loss_and_gradients(vit, kind, microbatch):
    encoder, trained, theirs = setup(vit, kind)
    model = torch_vit(vit)
    features = jax.jit(encoder.network)(encoder.weights, trained["additions"], PIXELS)
    assert relative_error(features, torch_features(model, theirs["additions"]).detach()) < 1e-5

    batch, key = steps.pack(PIXELS, LABELS, 12, microbatch), jax.random.wrap_key_data(SEED)
    compute = jax.jit(steps.loss_and_gradient, static_argnums=0)
    loss, gradient = compute(tuning.CrossEntropy(encoder.network), trained, (encoder.weights, None), batch, key)
    expected = torch_loss(model, theirs)
    expected.backward()
    assert float(loss) == pytest.approx(expected.item(), rel=1e-5)
    assert max(jax.tree.leaves(jax.tree.map(lambda a, b: relative_error(a, b.grad), gradient, theirs))) < 1e-4


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_three_scheduled_steps(vit, name):
    encoder, trained, theirs = setup(vit, "adapter")
    model, parameters = torch_vit(vit), jax.tree.leaves(theirs)
    kind, options = (torch.optim.SGD, {"momentum": 0.9}) if name == "sgd" else (torch.optim.AdamW, {})
    reference = kind(parameters, lr=0.01, weight_decay=0.2, **options)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(reference, 3, eta_min=1e-3)
    objective, optimizer = tuning.CrossEntropy(encoder.network), steps.Optimizer(name, 0.2)
    state, batch = steps.init(optimizer, trained), steps.pack(PIXELS, LABELS, 7, 7)
    for rate in loop.cosine_rates(3, 0.01, 1e-3):
        state, _ = steps.step(objective, optimizer, state, (encoder.weights, None), batch, rate, SEED)
        reference.zero_grad()
        torch_loss(model, theirs).backward()
        reference.step()
        schedule.step()
    chex.assert_trees_all_close(state.trained, jax.tree.map(lambda x: x.detach().numpy(), theirs), atol=5e-6, rtol=1e-7)
