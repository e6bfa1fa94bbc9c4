"""Tiny random checkpoints in real layouts, and easy images, written without PyTorch."""

import io
import json
import string

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

WIDTH, DEPTH, HEADS, PATCH, SIDE = 32, 2, 4, 8, 32
COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 200, 40),
    "dark_blue": (20, 30, 160),
    "yellow": (235, 225, 40),
    "white": (235, 235, 235),
    "black": (20, 20, 20),
}


def write_weights(folder, shapes, seed):
    rng = np.random.default_rng(seed)
    tensors = {}
    for name, shape in shapes.items():
        is_gain = len(shape) == 1 and name.endswith("weight")
        spread = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1
        tensors[name] = (is_gain + spread * rng.normal(size=shape)).astype(np.float32)
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")


def layers(prefix, weights):
    """Weight and bias shapes, from the weight shapes."""
    return {
        f"{prefix}{name}.{kind}": shape if kind == "weight" else shape[:1]
        for name, shape in weights.items()
        for kind in ("weight", "bias")
    }


def write_vit(folder, seed=0, depth=DEPTH):
    shapes = {"cls_token": (1, 1, WIDTH), "pos_embed": (1, 1 + (SIDE // PATCH) ** 2, WIDTH)}
    shapes |= layers("", {"patch_embed.proj": (WIDTH, 3, PATCH, PATCH), "norm": (WIDTH,), "head": (3, WIDTH)})
    block = {"norm1": (WIDTH,), "attn.qkv": (3 * WIDTH, WIDTH), "attn.proj": (WIDTH, WIDTH), "norm2": (WIDTH,)}
    block |= {"mlp.fc1": (4 * WIDTH, WIDTH), "mlp.fc2": (WIDTH, 4 * WIDTH)}
    for index in range(depth):
        shapes |= layers(f"blocks.{index}.", block)
    write_weights(folder, shapes, seed)
    config = {
        "architecture": "vit_tiny_patch16_224",
        "model_args": {"embed_dim": WIDTH, "depth": depth, "num_heads": HEADS, "patch_size": PATCH, "img_size": SIDE},
        "pretrained_cfg": {"interpolation": "bicubic", "crop_pct": 0.9, "mean": [0.5] * 3, "std": [0.5] * 3},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def write_clip(folder, dim=24, length=24):
    letters = list(string.ascii_lowercase + string.digits + ".!")
    words = [*letters, *(letter + "</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    shapes = {
        "logit_scale": (1,),
        "visual_projection.weight": (dim, WIDTH),
        "text_projection.weight": (dim, WIDTH),
        "vision_model.embeddings.class_embedding": (WIDTH,),
        "vision_model.embeddings.patch_embedding.weight": (WIDTH, 3, PATCH, PATCH),
        "vision_model.embeddings.position_embedding.weight": (1 + (SIDE // PATCH) ** 2, WIDTH),
        "text_model.embeddings.token_embedding.weight": (len(words), WIDTH),
        "text_model.embeddings.position_embedding.weight": (length, WIDTH),
    }
    norms = ("vision_model.pre_layrnorm", "vision_model.post_layernorm", "text_model.final_layer_norm")
    shapes |= layers("", dict.fromkeys(norms, (WIDTH,)))
    block = {f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in ("q", "k", "v", "out")}
    block |= {"layer_norm1": (WIDTH,), "layer_norm2": (WIDTH,), "mlp.fc1": (64, WIDTH), "mlp.fc2": (WIDTH, 64)}
    for tower in ("vision", "text"):
        shapes |= layers(f"{tower}_model.encoder.layers.0.", block)
    write_weights(folder, shapes, seed=1)
    size = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": HEADS, "intermediate_size": 64}
    config = {
        "model_type": "clip",
        "projection_dim": dim,
        "vision_config": size | {"image_size": SIDE, "patch_size": PATCH},
        "text_config": size | {"vocab_size": len(words), "max_position_embeddings": length},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": SIDE, "crop_size": SIDE}))
    (folder / "vocab.json").write_text(json.dumps({word: index for index, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return str(folder)


def write_bert(folder, width=WIDTH):
    letters = string.ascii_letters + string.digits + "_."
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    rows = {"word": len(words), "position": 32, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (count, width) for name, count in rows.items()}
    shapes |= layers("", {"embeddings.LayerNorm": (width,), "pooler.dense": (width, width)})
    dense = ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"]
    block = dict.fromkeys([*dense, "intermediate.dense", "output.dense"], (width, width))
    shapes |= layers("encoder.layer.0.", block | {"attention.output.LayerNorm": (width,), "output.LayerNorm": (width,)})
    write_weights(folder, shapes, seed=2)
    config = {"model_type": "bert", "hidden_size": width, "intermediate_size": width, "num_hidden_layers": 1}
    config |= {"num_attention_heads": HEADS, "vocab_size": len(words), "max_position_embeddings": 32}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.txt").write_text("\n".join(words))
    return str(folder)


def picture(colour, rng, size=(40, 36)):
    noise = rng.normal(size=(size[1], size[0], 3)) * 25 + rng.normal(size=3) * 10
    return Image.fromarray((noise + colour).clip(0, 255).astype(np.uint8))


def png(image):
    content = io.BytesIO()
    image.save(content, "PNG")
    return content.getvalue()


def write_colours(root, train=10, test=4):
    rng = np.random.default_rng(0)
    for split, count in (("train", train), ("test", test)):
        for name, colour in COLOURS.items():
            (root / split / name).mkdir(parents=True)
            for index in range(count):
                picture(colour, rng).save(root / split / name / f"{index}.png")
    return root
