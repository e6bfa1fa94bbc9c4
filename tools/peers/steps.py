"""Encoding and the training steps, on the weights of a jaxcil tower."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import timm
import torch
from torch import Tensor
from torch.nn import functional

from peers import DEVICE
from peers.vila import adapted, narrowed

_MODES = {
    "eager": lambda function: function,
    "compiled": torch.compile,
    "CUDA graphs": functools.partial(torch.compile, mode="reduce-overhead"),
}


def tensors(tree: Any, trained: bool = False) -> Any:
    return jax.tree.map(lambda array: torch.tensor(np.array(array), device=DEVICE, requires_grad=trained), tree)


class Vit:
    """timm's ViT-B/16, which uses fused attention, with the weights of a jaxcil tower."""

    def __init__(self, weights: Any, image_size: int, dtype: str, mode: str) -> None:
        size = {"img_size": image_size, "depth": sum(name.startswith("block_") for name in weights)}
        self.model = timm.create_model("vit_base_patch16_224", num_classes=0, **size).to(DEVICE).eval()
        self.model.requires_grad_(False)
        self.precision = torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == "bfloat16")
        self.optimised: Callable[..., Any] = _MODES[mode]
        ours = tensors(weights)
        layers = {self.model.patch_embed.proj: ours["patches"], self.model.norm: ours["final_norm"]}
        for index, block in enumerate(self.model.blocks):
            own = ours[f"block_{index}"]
            qkv = jax.tree.map(
                lambda *parts: torch.cat(parts), *(own["attention"][name] for name in ("query", "key", "value"))
            )
            layers |= {
                block.norm1: own["attention_norm"],
                block.attn.qkv: qkv,
                block.attn.proj: own["attention"]["out"],
            }
            layers |= {block.norm2: own["mlp_norm"], block.mlp.fc1: own["mlp"]["up"], block.mlp.fc2: own["mlp"]["down"]}
        for layer, values in layers.items():
            layer.weight.copy_(values.get("weight", values.get("scale")).view_as(layer.weight))
            layer.bias.copy_(values["bias"])
        self.model.cls_token.copy_(ours["class_token"])
        self.model.pos_embed.copy_(ours["positions"])
        self.dtype = dtype

    def encoding(self, pixels: np.ndarray) -> Callable[[], Tensor]:
        narrowed(self.model, self.dtype)
        images, forward = tensors(pixels), self.optimised(lambda images: self.model(_normalised(images)))

        def run() -> Tensor:
            with torch.no_grad(), self.precision:
                return forward(images)

        return run

    def adapter_step(self, start: Any, pixels: np.ndarray, labels: np.ndarray) -> Callable[[], Tensor]:
        trained, vit = tensors(start, trained=True), self.model
        adapters = [trained["additions"][f"block_{index}"]["adapter"] for index in range(len(vit.blocks))]

        def loss(images: Tensor, labels: Tensor) -> Tensor:
            features = adapted(vit, adapters, _normalised(images), training=True)
            return functional.cross_entropy(functional.linear(features, **trained["head"]), labels)

        optimizer = torch.optim.SGD(jax.tree.leaves(trained), 0.01, momentum=0.9, weight_decay=5e-4, fused=True)
        return self._step(loss, optimizer, pixels, labels)

    def l2p_step(self, start: Any, pixels: np.ndarray, labels: np.ndarray) -> Callable[[], Tensor]:
        trained, vit = tensors(start, trained=True), self.model
        pool, keys = trained["additions"]["pool"], trained["additions"]["keys"]

        def loss(images: Tensor, labels: Tensor) -> Tensor:
            with torch.no_grad():
                x = vit._pos_embed(vit.patch_embed(_normalised(images)))
                query = vit.norm(vit.blocks(x)[:, 0])
            similarities, chosen = (functional.normalize(query) @ functional.normalize(keys).T).float().topk(5)
            prompts = pool[chosen].flatten(1, 2) + vit.pos_embed[0, 0]
            outputs = vit.blocks(torch.cat([x[:, :1], prompts, x[:, 1:]], dim=1))[:, 1 : 1 + prompts.shape[1]]
            logits = functional.linear(vit.norm(outputs).mean(1), **trained["head"])
            return functional.cross_entropy(logits, labels) - 0.1 * similarities.sum(1).mean()

        return self._step(loss, torch.optim.Adam(jax.tree.leaves(trained), 1.875e-3, fused=True), pixels, labels)

    def pkt_step(self, start: Any, tables: Any, pixels: np.ndarray, labels: np.ndarray) -> Callable[[], Tensor]:
        """`start` holds the prompts and the classifier, and `tables` the prototypes and the text targets."""
        own, (prototypes, texts), vit = tensors(start, trained=True), tensors(tables), self.model

        def attend(block: Any, normed: Tensor, prefix: Tensor | None = None) -> Tensor:
            query, key, value = block.attn.qkv(normed).chunk(3, dim=-1)
            if prefix is not None:
                rows = block.attn.qkv(prefix).chunk(3, dim=-1)
                key, value = torch.cat([rows[1][:, :1], key], dim=1), torch.cat([rows[2][:, 1:], value], dim=1)
            parts = (part.unflatten(-1, (12, 64)).transpose(1, 2) for part in (query, key, value))
            return functional.scaled_dot_product_attention(*parts).transpose(1, 2)

        def divergence(first: Tensor, second: Tensor) -> Tensor:
            return functional.kl_div(
                second.log_softmax(1), first.log_softmax(1), log_target=True, reduction="batchmean"
            )

        def loss(images: Tensor, labels: Tensor) -> Tensor:
            x = vit._pos_embed(vit.patch_embed(_normalised(images)))
            x = torch.cat([x[:, :1], (own["tokens"] + vit.pos_embed[0, 0]).expand(len(x), -1, -1), x[:, 1:]], dim=1)
            for block, prompt in zip(vit.blocks[:2], own["b_prompt"], strict=True):
                normed = block.norm1(x)
                with torch.no_grad():
                    heads = attend(block, normed)
                    branch = block.mlp(block.norm2(x + block.attn.proj(heads.flatten(2))))
                specific = (
                    torch.einsum("ht,bthd->bhd", own["specific"]["weight"], heads) + own["specific"]["bias"][:, None]
                )
                generic = own["generic"]["weight"] @ branch + own["generic"]["bias"]
                prefix = prompt * torch.cat([specific.flatten(1)[:, None], generic], dim=1)
                x = x + block.attn.proj(attend(block, normed, prefix).flatten(2))
                x = x + block.mlp(block.norm2(x))
            first, vision, language = vit.norm(vit.blocks[2:](x)[:, :3]).float().unbind(1)
            logits = [token @ prototypes.T for token in (first, vision, language)]
            errors = [functional.cross_entropy(each, labels) for each in logits]
            spread = divergence(*(each.scatter(1, labels[:, None], 0) for each in logits[:2]))
            distillation = divergence(texts[labels] / 2, language / 2) + 0.1 * errors[2]
            main = functional.cross_entropy((first + vision) / 2 @ own["classifier"].T, labels)
            return main + 0.5 * torch.log1p((errors[0] + errors[1]) / spread) + 0.5 * distillation

        tuned = vit.blocks[:2].requires_grad_(True).parameters()
        return self._step(loss, torch.optim.Adam([*jax.tree.leaves(own), *tuned], 2e-4, fused=True), pixels, labels)

    def _step(self, loss: Callable[..., Tensor], optimizer: Any, *batch: np.ndarray) -> Callable[[], Tensor]:
        narrowed(self.model, self.dtype)
        inputs, loss = tensors(batch), self.optimised(loss)

        def run() -> Tensor:
            torch.compiler.cudagraph_mark_step_begin()
            with self.precision:
                value = loss(*inputs)
            value.backward()
            optimizer.step()
            optimizer.zero_grad()
            return value.detach().clone()

        return run


def _normalised(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2) / 127.5 - 1
