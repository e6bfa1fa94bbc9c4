"""The PKT step against a PyTorch version of the method's specification, which has no spare class rows."""

import jax
import numpy as np
import pytest

from jaxcil import devices
from jaxcil.encoders.checkpoint import Checkpoint
from jaxcil.methods.privilege import network as pkt
from jaxcil.methods.privilege.objective import Fixed, PktObjective
from jaxcil.training import loop
from jaxcil.training import step as steps
from tests.support import image_encoder, relative_error
from tests.training.test_against_pytorch import LABELS, PIXELS, SEED, torch, torch_vit

pytestmark = pytest.mark.extras

F = torch.nn.functional
CLASSES, ROOM = 4, 8
RNG = np.random.default_rng(2)
PHI, PSI, TEXTS = (RNG.normal(size=(CLASSES, 32)).astype(np.float32) * scale for scale in (0.2, 0.3, 1))


class Reference(torch.nn.Module):
    def __init__(self, folder, prompts):
        super().__init__()
        self.vit = torch_vit(folder)
        self.vit.blocks[:2].requires_grad_(True)
        self.prompts = jax.tree.map(lambda array: torch.nn.Parameter(torch.tensor(array)), prompts)
        self.phi = torch.nn.Parameter(torch.tensor(PHI))

    def attend(self, block, normed, key_prefix=None, value_prefix=None):
        keys = normed if key_prefix is None else torch.cat([key_prefix[:, None], normed], dim=1)
        values = normed if value_prefix is None else torch.cat([value_prefix[:, None], normed], dim=1)
        layers = zip((normed, keys, values), block.attn.qkv.weight.chunk(3), block.attn.qkv.bias.chunk(3), strict=True)
        q, k, v = (F.linear(*layer).unflatten(-1, (4, 8)).transpose(1, 2) for layer in layers)
        return F.scaled_dot_product_attention(q, k, v).transpose(1, 2)

    def modulations(self, block, x):
        with torch.no_grad():
            a = self.attend(block, block.norm1(x))
            m = block.mlp(block.norm2(x + block.attn.proj(a.flatten(2))))
        specific = generic = None
        if pool := self.prompts.get("specific"):
            microbatches = [F.conv1d(a[:, :, j], pool["weight"][j].view(1, -1, 1), pool["bias"][[j]]) for j in range(4)]
            specific = torch.cat(microbatches, dim=-1)[:, 0]
        if pool := self.prompts.get("generic"):
            generic = F.conv1d(m, pool["weight"][..., None], pool["bias"])[:, 0]
        ones = torch.ones(len(x), 32)
        return [
            next(each for each in pair if each is not None)
            for pair in [(specific, generic, ones), (generic, specific, ones)]
        ]

    def forward(self):
        vit = self.vit
        x = vit._pos_embed(vit.patch_embed(torch.tensor(PIXELS).permute(0, 3, 1, 2) / 127.5 - 1))
        if "tokens" in self.prompts:
            x = torch.cat([x[:, :1], (self.prompts["tokens"] + vit.pos_embed[0, 0]).expand(len(x), 2, 32), x[:, 1:]], 1)
        for index, block in enumerate(vit.blocks[:2]):
            key, value = self.modulations(block, x)
            if "b_prompt" in self.prompts:
                key, value = self.prompts["b_prompt"][index, 0] * key, self.prompts["b_prompt"][index, 1] * value
            u = x + block.attn.proj(self.attend(block, block.norm1(x), key, value).flatten(2))
            x = u + block.mlp(block.norm2(u))
        return vit.norm(vit.blocks[2](x))[:, : 3 if "tokens" in self.prompts else 1]

    def loss(self, alpha, beta, gamma, paper=False, cosine=False):
        def kl(p_logits, q_logits):
            return F.kl_div(q_logits.log_softmax(1), p_logits.softmax(1), reduction="none").sum(1)

        (f_cls, f_vis, f_lang), y, psi = self().unbind(1), torch.tensor(LABELS), torch.tensor(PSI)
        f = (f_cls + f_vis) / 2
        main = F.cross_entropy(16 * F.normalize(f) @ F.normalize(self.phi).T if cosine else f @ self.phi.T, y)
        z_c, z_v = f_cls @ psi.T, f_vis @ psi.T
        entropy = F.cross_entropy(z_c, y, reduction="none") + F.cross_entropy(z_v, y, reduction="none")
        if paper:
            ed = torch.log(entropy / kl(z_v, z_c) + 1).mean()
        else:
            ed = torch.log(entropy.mean() / kl(z_c.scatter(1, y[:, None], 0), z_v.scatter(1, y[:, None], 0)).mean() + 1)
        skd = kl(torch.tensor(TEXTS)[y] / 2, f_lang / 2).mean() + gamma * F.cross_entropy(f_lang @ psi.T, y)
        return main + alpha * ed + beta * skd

    def as_ours(self, read):
        """`read` of every trained tensor, in the shape of our tree."""

        def layer(module, first="weight"):
            return {first: read(module.weight), "bias": read(module.bias)}

        def block(b):
            parts = {name: np.split(array, 3) for name, array in layer(b.attn.qkv).items()}
            attention = {
                role: {name: parts[name][at] for name in parts} for at, role in enumerate(["query", "key", "value"])
            }
            return {
                "attention": attention | {"out": layer(b.attn.proj)},
                "mlp": {"up": layer(b.mlp.fc1), "down": layer(b.mlp.fc2)},
                "attention_norm": layer(b.norm1, "scale"),
                "mlp_norm": layer(b.norm2, "scale"),
            }

        weights = {f"block_{index}": block(self.vit.blocks[index]) for index in range(2)}
        additions = jax.tree.map(read, self.prompts) | {"weights": weights}
        return {"additions": additions, "classifier": devices.pad_rows(read(self.phi), ROOM)}


def values(tensor):
    return tensor.detach().numpy().copy()


def setup(settings, **switches):
    encoder = image_encoder(Checkpoint(settings["encoders"]), dtype="float32")
    switches = {"vl_prompt": True, "b_prompt": True, "modulation": "both"} | switches
    reference = Reference(
        settings["encoders"], pkt.init_prompts(encoder.tower, np.random.default_rng(0), blocks=2, **switches)
    )
    frozen = Fixed(
        encoder.weights, {}, *(devices.pad_rows(rows, ROOM) for rows in (PSI, TEXTS, np.ones(CLASSES, bool)))
    )
    return pkt.PktNetwork(encoder.tower, encoder.network.view, 2), frozen, reference


@pytest.mark.parametrize(
    "switches",
    [
        {},
        {"modulation": "none"},
        {"modulation": "specific"},
        {"modulation": "generic"},
        {"vl_prompt": False, "b_prompt": False},
    ],
    ids=str,
)
def test_forward(small_pkt, switches):
    network, frozen, reference = setup(small_pkt, **switches)
    outputs = jax.jit(network.outputs)(frozen.weights, reference.as_ours(values)["additions"], PIXELS)
    assert relative_error(outputs, values(reference())) < 1e-5


@pytest.mark.parametrize(
    ("weights", "microbatch", "form"),
    [
        ((0, 0, 0), 8, "cosine"),
        ((1, 0, 0), 8, None),
        ((0, 1, 0), 8, None),
        ((0.5, 0.5, 0.1), 3, None),
        ((0.5, 0.5, 0.1), 3, "paper"),
    ],
)
def test_each_loss_and_its_gradients(small_pkt, weights, microbatch, form):
    network, frozen, reference = setup(small_pkt)
    paper = {"zero_true_logit": False, "divergence": "paper"} if form == "paper" else {}
    objective = PktObjective(network, *weights, cosine=form == "cosine", **paper)
    batch, compute = steps.pack(PIXELS, LABELS, 8, microbatch), jax.jit(steps.loss_and_gradient, static_argnums=0)
    loss, gradient = compute(objective, reference.as_ours(values), frozen, batch, jax.random.key(0))
    expected = reference.loss(*weights, **{form: True} if form else {})
    expected.backward()
    assert float(loss) == pytest.approx(expected.item(), rel=1e-5)
    theirs = reference.as_ours(lambda tensor: values(tensor.grad))
    # A key's bias shifts all of a query's logits alike, so its true gradient is 0 and has no relative error.
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4 * np.abs(b).max() + 2e-6), gradient, theirs)


def test_three_adam_steps(small_pkt):
    network, frozen, reference = setup(small_pkt)
    tensors = [*jax.tree.leaves(reference.prompts), *(p for p in reference.parameters() if p.requires_grad)]
    adam, optimizer = torch.optim.Adam(tensors), steps.Optimizer("adamw")
    state, batch = steps.init(optimizer, reference.as_ours(values)), steps.pack(PIXELS, LABELS, 8, 3)
    for ours, theirs in zip(loop.cosine_rates(3, 2e-4), [2e-4, 1.5e-4, 0.5e-4], strict=True):
        state, _ = steps.step(PktObjective(network, 0.5, 0.5, 0.1), optimizer, state, frozen, batch, ours, SEED)
        adam.param_groups[0]["lr"] = theirs
        adam.zero_grad()
        reference.loss(0.5, 0.5, 0.1).backward()
        adam.step()
    expected = jax.tree.leaves(reference.as_ours(values))
    for (path, actual), wanted in zip(jax.tree.leaves_with_path(state.trained), expected, strict=True):
        if not jax.tree_util.keystr(path).endswith("['key']['bias']"):  # Adam magnifies that one's rounding noise.
            np.testing.assert_allclose(actual, wanted, atol=4e-6, rtol=0)
