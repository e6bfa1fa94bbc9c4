"""The tiny checkpoints' forward passes in float64 NumPy, from their own files. Nothing here comes from jaxcil."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from scipy.special import erf, expit, softmax

from tests.tiny import HEADS, PATCH

PROJECTIONS = ("query", "key", "value")


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def gelu(x):
    return x * (1 + erf(x / np.sqrt(2))) / 2


def quick_gelu(x):
    return x * expit(1.702 * x)


def dense(layer, x):
    return x @ layer["weight"].T + layer.get("bias", 0)


def norm(layer, x, epsilon):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt(x.var(axis=-1, keepdims=True) + epsilon) * layer["scale"] + layer["bias"]


class File:
    def __init__(self, folder):
        self.tensors = {name: each.astype(float) for name, each in load_file(f"{folder}/model.safetensors").items()}

    def layer(self, name):
        return {kind: self.tensors[key] for kind in ("weight", "bias") if (key := f"{name}.{kind}") in self.tensors}

    def norm(self, name):
        return {"scale": self.tensors[f"{name}.weight"], "bias": self.tensors[f"{name}.bias"]}

    def block(self, prefix, projections, out, up, down, attention_norm, mlp_norm):
        return {
            "attention": dict(zip(PROJECTIONS, projections, strict=True)) | {"out": self.layer(prefix + out)},
            "mlp": {"up": self.layer(prefix + up), "down": self.layer(prefix + down)},
            "attention_norm": self.norm(prefix + attention_norm),
            "mlp_norm": self.norm(prefix + mlp_norm),
        }


def attention(layers, x, extra, causal=False):
    """Give the output for one sequence, and each head's own as [tokens, heads, head width]."""
    parts = []
    for name in PROJECTIONS:
        source = np.vstack([extra.get("context", {}).get(name, x[:0]), x])
        rows = dense(layers[name], source)
        if name in extra:
            rows = rows + dense(extra[name]["up"], dense(extra[name]["down"], source))
        rows = np.vstack([extra.get("prefix", {}).get(name, x[:0]), rows])
        parts.append(rows.reshape(len(rows), HEADS, -1))
    query, key, value = parts
    logits = np.einsum("qhd,khd->hqk", query, key) / np.sqrt(query.shape[-1])
    weights = softmax(np.where(np.tri(len(x)), logits, -np.inf) if causal else logits, axis=-1)
    heads = np.einsum("hqk,khd->qhd", weights, value)
    return dense(layers["out"], heads.reshape(x.shape)), heads


def block(weights, x, extra, epsilon=1e-6, activation=gelu, causal=False):
    """Give the block's output, its attention heads' and its MLP's."""
    attended, heads = attention(weights["attention"], norm(weights["attention_norm"], x, epsilon), extra, causal)
    x = x + attended
    hidden = activation(dense(weights["mlp"]["up"], norm(weights["mlp_norm"], x, epsilon)))
    branch, side = dense(weights["mlp"]["down"], hidden), 0
    if adapter := extra.get("adapter"):
        side = 0.1 * dense(adapter["up"], np.maximum(dense(adapter["down"], x), 0))
    return x + branch + side, heads, branch


def patches(image):
    corners = range(0, len(image), PATCH)
    squares = [image[top : top + PATCH, left : left + PATCH] for top in corners for left in corners]
    return np.array([square.transpose(2, 0, 1).ravel() for square in squares])


def read_vit(folder):
    file = File(folder)
    embedding = file.layer("patch_embed.proj")
    weights = {
        "patches": embedding | {"weight": embedding["weight"].reshape(len(embedding["bias"]), -1)},
        "class_token": file.tensors["cls_token"][0],
        "positions": file.tensors["pos_embed"][0],
        "final_norm": file.norm("norm"),
    }
    for index in range(sum(name.endswith("qkv.bias") for name in file.tensors)):
        joint = file.layer(f"blocks.{index}.attn.qkv")
        thirds = [{kind: np.split(array, 3)[at] for kind, array in joint.items()} for at in range(3)]
        names = "attn.proj", "mlp.fc1", "mlp.fc2", "norm1", "norm2"
        weights[f"block_{index}"] = file.block(f"blocks.{index}.", thirds, *names)
    return weights


def vit(weights, image, additions=None):
    """Give every token's output for one image. A block's additions may be a function of its weights and input."""
    additions = additions or {}
    weights = weights | additions.get("weights", {})
    leading = np.vstack([weights["class_token"], *additions.get("tokens", [])])
    embedded = dense(weights["patches"], patches(image / 127.5 - 1))
    x = np.vstack([leading + weights["positions"][0], embedded + weights["positions"][1:]])
    for name in sorted(name for name in weights if name.startswith("block_")):
        extra = additions.get(name, {})
        x = block(weights[name], x, extra(weights[name], x) if callable(extra) else extra)[0]
    return norm(weights["final_norm"], x, 1e-6)


def _clip_block(file, tower, x):
    prefix = f"{tower}_model.encoder.layers.0."
    projections = [file.layer(f"{prefix}self_attn.{letter}_proj") for letter in "qkv"]
    weights = file.block(prefix, projections, "self_attn.out_proj", "mlp.fc1", "mlp.fc2", "layer_norm1", "layer_norm2")
    return block(weights, x, {}, 1e-5, quick_gelu, causal=tower == "text")[0]


def clip_image(folder, image):
    file = File(folder)
    first, kernel, positions = (
        file.tensors[f"vision_model.embeddings.{name}"]
        for name in ("class_embedding", "patch_embedding.weight", "position_embedding.weight")
    )
    image = (image / 255 - [0.48145466, 0.4578275, 0.40821073]) / [0.26862954, 0.26130258, 0.27577711]
    x = np.vstack([first, patches(image) @ kernel.reshape(len(kernel), -1).T]) + positions
    x = _clip_block(file, "vision", norm(file.norm("vision_model.pre_layrnorm"), x, 1e-5))
    return dense(file.layer("visual_projection"), norm(file.norm("vision_model.post_layernorm"), x[0], 1e-5))


def clip_text(folder, words):
    file, vocabulary = File(folder), json.loads(Path(folder, "vocab.json").read_text())
    pieces = [piece for word in words for piece in [*word[:-1], f"{word[-1]}</w>"]]
    ids = [vocabulary[piece] for piece in ["<|startoftext|>", *pieces, "<|endoftext|>"]]
    tokens, positions = (file.tensors[f"text_model.embeddings.{of}_embedding.weight"] for of in ("token", "position"))
    x = _clip_block(file, "text", tokens[ids] + positions[: len(ids)])
    return dense(file.layer("text_projection"), norm(file.norm("text_model.final_layer_norm"), x[-1], 1e-5))


def bert(folder, words):
    file, vocabulary = File(folder), Path(folder, "vocab.txt").read_text().split()
    pieces = [piece for word in words for piece in [word[0], *(f"##{letter}" for letter in word[1:])]]
    ids = [vocabulary.index(piece) for piece in ["[CLS]", *pieces, "[SEP]"]]
    tokens, positions, segments = (
        file.tensors[f"embeddings.{of}_embeddings.weight"] for of in ("word", "position", "token_type")
    )
    x = norm(file.norm("embeddings.LayerNorm"), tokens[ids] + positions[: len(ids)] + segments[0], 1e-12)
    projections = [file.layer(f"encoder.layer.0.attention.self.{name}") for name in PROJECTIONS]
    layers = "attention.output.dense", "intermediate.dense", "output.dense"
    weights = file.block("encoder.layer.0.", projections, *layers, "attention.output.LayerNorm", "output.LayerNorm")
    x = norm(weights["attention_norm"], x + attention(weights["attention"], x, {})[0], 1e-12)
    x = norm(weights["mlp_norm"], x + dense(weights["mlp"]["down"], gelu(dense(weights["mlp"]["up"], x))), 1e-12)
    return np.tanh(dense(file.layer("pooler.dense"), x[0]))
