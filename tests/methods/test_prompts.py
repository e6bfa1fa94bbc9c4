"""The baselines' losses and gradients against PyTorch versions, which take one image at a time."""

import jax
import numpy as np
import pytest

from jaxcil import Classifier
from jaxcil.data import open_source
from jaxcil.encoders.checkpoint import Checkpoint
from jaxcil.methods.sequential import LocalCrossEntropy
from jaxcil.methods.tuning import CrossEntropy
from jaxcil.training import step as steps
from tests.support import acting, image_encoder, relative_error
from tests.training.test_against_pytorch import LABELS, PIXELS, torch, torch_vit

pytestmark = pytest.mark.extras

F = torch.nn.functional
IMAGES = torch.tensor(PIXELS).permute(0, 3, 1, 2) / 127.5 - 1


def forward(vit, image, tokens=None, prefixes=()):
    x = vit._pos_embed(vit.patch_embed(image[None]))[0]
    if tokens is not None:
        x = torch.cat([x[:1], tokens + vit.pos_embed[0, 0], x[1:]])
    for index, block in enumerate(vit.blocks):
        q, k, v = block.attn.qkv(block.norm1(x)).chunk(3, dim=-1)
        if index < len(prefixes):
            k, v = torch.cat([prefixes[index][0], k]), torch.cat([prefixes[index][1], v])
        heads = F.scaled_dot_product_attention(*(part.unflatten(-1, (4, 8)).transpose(0, 1) for part in (q, k, v)))
        x = x + block.attn.proj(heads.transpose(0, 1).flatten(1))
        x = x + block.mlp(block.norm2(x))
    return vit.norm(x)


def l2p(vit, image, own, training):
    similarities, chosen = F.cosine_similarity(forward(vit, image)[:1], own["keys"]).topk(5)
    return forward(vit, image, own["pool"][chosen].flatten(0, 1))[1:26].mean(0), -0.1 * similarities.sum()


def dualprompt(vit, image, own, training):
    keys, experts = ([*own["earlier"][name][:2], own[name]] for name in ("key", "expert"))
    similarities = F.cosine_similarity(forward(vit, image)[:1], torch.stack(keys))
    expert = experts[2 if training else similarities.argmax()]
    return forward(vit, image, prefixes=[*own["general"], *expert])[0], -0.1 * similarities[2]


def coda_prompt(vit, image, own, training):
    query, prefixes = forward(vit, image)[0], []
    for block in range(2):
        prompts, keys, attention = (
            torch.cat([*own["earlier"][name][:2, block], own[name][block]]) for name in ("prompts", "keys", "attention")
        )
        prefixes.append((F.cosine_similarity(query * attention, keys) @ prompts).view(8, 32).split(4))
    return forward(vit, image, prefixes=prefixes)[0], 0


def three_tasks(colours, folder, name, **settings):
    model, train = Classifier(name, encoders=folder, epochs=0, **settings), open_source(colours).train.examples
    states = [model.learn(train[start : start + 20]).state for start in (0, 20, 40)]
    return model.predictor().encoders[0], states


def tensors(tree):
    return jax.tree.map(lambda array: torch.tensor(array, requires_grad=True), tree)


def assert_same_loss(objective, trained, frozen, theirs, expected):
    compute = jax.jit(steps.loss_and_gradient, static_argnums=0)
    loss, gradient = compute(objective, trained, frozen, steps.pack(PIXELS, LABELS, 8, 8), jax.random.key(0))
    expected.backward()
    assert float(loss) == pytest.approx(expected.item(), rel=1e-5)
    assert max(jax.tree.leaves(jax.tree.map(lambda a, b: relative_error(a, b.grad), gradient, theirs))) < 2e-4


@pytest.mark.parametrize(
    ("name", "settings", "reference"),
    [
        ("l2p", {}, l2p),
        ("dualprompt", {"expert_blocks": 1}, dualprompt),
        ("coda-prompt", {"prompt_blocks": 2}, coda_prompt),
    ],
)
def test_features_loss_and_gradients(colours, small_pkt, name, settings, reference):
    (encoder, (*_, state)), vit = (
        three_tasks(colours, small_pkt["encoders"], name, **settings),
        torch_vit(small_pkt["encoders"]),
    )
    if name == "dualprompt":  # Untrained experts are all alike, and this makes image 0 choose the second.
        state.additions["earlier"]["expert"][1] *= -1
        state.additions["earlier"]["key"][1] = forward(vit, IMAGES[0])[0]
    own, head = tensors(state.additions), tensors(state.head)
    expected = torch.stack([reference(vit, image, own, False)[0] for image in IMAGES]).detach()
    assert relative_error(jax.jit(encoder.network)(encoder.weights, state.additions, PIXELS), expected) < 1e-5

    features, extras = zip(*(reference(vit, image, own, True) for image in IMAGES), strict=True)
    logits = F.linear(torch.stack(features), head["weight"], head["bias"])[:, :3]
    loss = F.cross_entropy(logits, torch.tensor(LABELS)) + sum(extras) / 7
    moving = state.additions.keys() - {"earlier"}
    trained = {"additions": {key: state.additions[key] for key in moving}, "head": state.head}
    frozen = encoder.weights, {key: state.additions[key] for key in state.additions.keys() - moving}, np.arange(6) < 3
    theirs = {"additions": {key: own[key] for key in moving}, "head": head}
    assert_same_loss(LocalCrossEntropy(encoder.network), trained, frozen, theirs, loss)


def test_coda_components_start_orthonormal_and_earlier_ones_are_kept(colours, vit):
    _, (first, second, third) = three_tasks(colours, vit, "coda-prompt", prompt_blocks=2)
    for name in ("prompts", "keys", "attention"):
        np.testing.assert_array_equal(
            third.additions["earlier"][name][:2], [first.additions[name], second.additions[name]]
        )
        rows = np.vstack([state.additions[name][1] for state in (first, second, third)])
        np.testing.assert_allclose(rows @ rows.T, np.eye(30), atol=1e-5)


@pytest.mark.parametrize("share", [1, 0.25])
def test_finetune_takes_pytorchs_step(colours, vit, share):
    settings = {"encoders": vit, "min_area": 1, "learning_rate": 0.1, "weight_decay": 0.01, "block_rate_share": share}
    mirrored = np.concatenate([PIXELS[:, :, :16], PIXELS[:, :, 15::-1]], axis=2)  # A flip changes nothing,
    start, end = (
        Classifier("finetune", **acting("finetune", settings | {"epochs": n})).learn(mirrored, LABELS).state
        for n in (0, 1)
    )  # nor a crop.
    model, head = torch_vit(vit).requires_grad_(True), tensors(start.head)
    groups = [{"params": model.parameters(), "lr": 0.1 * share}, {"params": head.values()}]
    optimizer = torch.optim.SGD(groups, lr=0.1, momentum=0.9, weight_decay=0.01)
    features = model.forward_features(torch.tensor(mirrored).permute(0, 3, 1, 2) / 127.5 - 1)[:, 0]
    F.cross_entropy(F.linear(features, head["weight"], head["bias"]), torch.tensor(LABELS)).backward()
    optimizer.step()
    weights = end.additions["weights"]
    np.testing.assert_allclose(weights["positions"], model.pos_embed.detach()[0], atol=1e-5)
    np.testing.assert_allclose(
        weights["block_1"]["mlp"]["up"]["weight"], model.blocks[1].mlp.fc1.weight.detach(), atol=1e-5
    )
    np.testing.assert_allclose(end.head["weight"], head["weight"].detach(), atol=1e-5)


def test_the_cosine_head_after_random_features(vit):
    encoder, rng = image_encoder(Checkpoint(vit)), np.random.default_rng(0)
    buffer, weight = (rng.normal(size=shape).astype(np.float32) for shape in [(32, 50), (3, 50)])
    trained = {"additions": {}, "head": {"weight": weight, "scale": np.float32(3)}}
    theirs, wide = tensors(trained), (torch_vit(vit).forward_features(IMAGES)[:, 0] @ torch.tensor(buffer)).relu()
    logits = theirs["head"]["scale"] * F.cosine_similarity(wide[:, None], theirs["head"]["weight"], dim=-1)
    loss = F.cross_entropy(logits, torch.tensor(LABELS))
    assert_same_loss(CrossEntropy(encoder.network), trained, (encoder.weights, buffer), theirs, loss)
