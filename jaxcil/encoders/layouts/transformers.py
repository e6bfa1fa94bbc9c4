"""ViT, DINOv2, CLIP, SigLIP and BERT as transformers saves them.

Its files omit values that equal its defaults, so each family repeats those defaults here.
"""

from collections.abc import Callable
from typing import Any

from PIL import Image

from jaxcil.encoders.conversion import Table, block_names
from jaxcil.encoders.layouts import CLIP_MEAN, CLIP_STD, ImageLayout, Layout, TextLayout, UnsupportedError, square
from jaxcil.encoders.towers import ImageTower, TextTower
from jaxcil.encoders.transformer import Shape
from jaxcil.encoders.views import View

Config = dict[str, Any]

_BASE: Config = {
    "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072,
    "hidden_act": "gelu", "layer_norm_eps": 1e-6, "image_size": 224, "patch_size": 16,
}  # fmt: skip
_ACTIVATIONS = {
    "gelu": "gelu", "gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh", "quick_gelu": "quick_gelu",
    "swiglu": "swiglu",
}  # fmt: skip
_SQUASH: Config = {"size": {"height": 224, "width": 224}, "image_mean": (0.5,) * 3, "image_std": (0.5,) * 3}
_CROP: Config = {
    "size": 224, "do_center_crop": True, "crop_size": 224, "image_mean": CLIP_MEAN, "image_std": CLIP_STD,
}  # fmt: skip

_VIT_NAMES = {
    "embeddings.cls_token": "class_token",
    "embeddings.position_embeddings": "positions",
    "embeddings.patch_embeddings.projection": "patches",
    "layernorm": "final_norm",
    **block_names(
        "encoder.layer",
        {
            **{f"attention.attention.{role}": f"attention.{role}" for role in ("query", "key", "value")},
            "attention.output.dense": "attention.out",
            # ViT
            "layernorm_before": "attention_norm",
            "layernorm_after": "mlp_norm",
            "intermediate.dense": "mlp.up",
            "output.dense": "mlp.down",
            # DINOv2
            "norm1": "attention_norm",
            "norm2": "mlp_norm",
            "layer_scale1.lambda1": "attention_scale",
            "layer_scale2.lambda1": "mlp_scale",
            "mlp.fc1": "mlp.up",
            "mlp.fc2": "mlp.down",
            "mlp.weights_in": "mlp.up",
            "mlp.weights_out": "mlp.down",
        },
    ),
}
_VIT_UNUSED = ["classifier.", "pooler.", "embeddings.mask_token"]

_CLIP_BLOCK = {
    "layer_norm1": "attention_norm",
    **{f"self_attn.{role[0]}_proj": f"attention.{role}" for role in ("query", "key", "value")},
    "self_attn.out_proj": "attention.out",
    "layer_norm2": "mlp_norm",
    "mlp.fc1": "mlp.up",
    "mlp.fc2": "mlp.down",
}
_CLIP_IMAGE = Table(
    {
        "vision_model.embeddings.class_embedding": "class_token",
        "vision_model.embeddings.position_embedding.weight": "positions",
        "vision_model.embeddings.patch_embedding": "patches",
        "vision_model.pre_layrnorm": "input_norm",  # Misspelt in the checkpoints.
        "vision_model.post_layernorm": "final_norm",
        "visual_projection": "projection",
        **block_names("vision_model.encoder.layers", _CLIP_BLOCK),
        # SigLIP
        "vision_model.head.probe": "pool.probe",
        "vision_model.head.attention.in_proj": "pool.attention.qkv",
        "vision_model.head.attention.out_proj": "pool.attention.out",
        "vision_model.head.layernorm": "pool.mlp_norm",
        "vision_model.head.mlp.fc1": "pool.mlp.up",
        "vision_model.head.mlp.fc2": "pool.mlp.down",
    },
    unused=["text_", "logit_", "vision_model.embeddings.position_ids"],
)
_CLIP_TEXT = Table(
    {
        "text_model.embeddings.token_embedding.weight": "words",
        "text_model.embeddings.position_embedding.weight": "positions",
        "text_model.final_layer_norm": "final_norm",
        "text_projection": "projection",
        "text_model.head": "projection",  # SigLIP
        **block_names("text_model.encoder.layers", _CLIP_BLOCK),
    },
    unused=["vision_", "visual_", "logit_", "text_model.embeddings.position_ids"],
)

_BERT = Table(
    {
        "embeddings.word_embeddings.weight": "words",
        "embeddings.position_embeddings.weight": "positions",
        "embeddings.token_type_embeddings.weight": "segments",
        "embeddings.LayerNorm": "input_norm",
        "pooler.dense": "projection",
        **block_names(
            "encoder.layer",
            {
                **{f"attention.self.{role}": f"attention.{role}" for role in ("query", "key", "value")},
                "attention.output.dense": "attention.out",
                "attention.output.LayerNorm": "attention_norm",
                "intermediate.dense": "mlp.up",
                "output.dense": "mlp.down",
                "output.LayerNorm": "mlp_norm",
            },
        ),
    },
    unused=["cls.", "classifier.", "embeddings.position_ids"],
    prefix="bert.",
)


def read(config: Config, processor: Callable[[], Config]) -> Layout:
    """Read a configuration. `processor` reads the image processor's configuration, which only image models have."""
    families = {"vit": _vit, "dinov2": _dinov2, "clip": _clip, "siglip": _siglip}
    if config["model_type"] == "bert":
        return _bert(config)
    if config["model_type"] not in families:
        raise UnsupportedError(f"the transformers model type {config['model_type']}")
    return families[config["model_type"]](config, processor())


def _bert(config: Config) -> Layout:
    config = _BASE | {"layer_norm_eps": 1e-12, "vocab_size": 30522, "max_position_embeddings": 512} | config
    if config.get("is_decoder"):
        raise UnsupportedError("BERT as a decoder")
    sizes = config["vocab_size"], config["max_position_embeddings"], config["hidden_size"]
    return Layout(None, TextLayout(TextTower(_shape(config), *sizes, "bert"), _BERT))


def _vit(config: Config, processor: Config) -> Layout:
    tower = _image_tower(_BASE | {"layer_norm_eps": 1e-12} | config)
    view = _view(_SQUASH | {"resample": Image.Resampling.BILINEAR}, processor)
    return Layout(ImageLayout(tower, Table(_VIT_NAMES, _VIT_UNUSED, "vit."), view))


def _dinov2(config: Config, processor: Config) -> Layout:
    config = _BASE | {"patch_size": 14, "mlp_ratio": 4, "layer_scale": True} | config
    hidden = int(config["hidden_size"] * config["mlp_ratio"])
    if config.get("use_swiglu_ffn"):
        config["hidden_act"], hidden = "swiglu", (int(hidden * 2 / 3) + 7) // 8 * 8
    tower = _image_tower(config | {"intermediate_size": hidden})
    table = Table(_VIT_NAMES, _VIT_UNUSED, "dinov2.")
    return Layout(ImageLayout(tower, table, _view(_CROP, processor)))


def _clip(config: Config, processor: Config) -> Layout:
    base: Config = _BASE | {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
    vision = base | {"patch_size": 32} | _part(config, "vision")
    text: Config = (
        base | {"hidden_size": 512, "num_attention_heads": 8, "intermediate_size": 2048} | _part(config, "text")
    )
    dim = config.get("projection_dim", 512)
    image_tower = _image_tower(vision, patch_bias=False, input_norm=True, projection=dim)
    vocabulary, length = text.get("vocab_size", 49408), text.get("max_position_embeddings", 77)
    return Layout(
        ImageLayout(image_tower, _CLIP_IMAGE, _view(_CROP, processor)),
        TextLayout(TextTower(_shape(text, causal=True), vocabulary, length, dim, "clip"), _CLIP_TEXT),
    )


def _siglip(config: Config, processor: Config) -> Layout:
    base: Config = _BASE | {"hidden_act": "gelu_pytorch_tanh"}
    vision, text = base | _part(config, "vision"), base | _part(config, "text")
    vocabulary, length = text.get("vocab_size", 32000), text.get("max_position_embeddings", 64)
    dim = text.get("projection_size") or text["hidden_size"]
    return Layout(
        ImageLayout(_image_tower(vision, pooling="attention"), _CLIP_IMAGE, _view(_SQUASH, processor)),
        TextLayout(TextTower(_shape(text), vocabulary, length, dim, "siglip"), _CLIP_TEXT, str.lower),
    )


def _part(config: Config, tower: str) -> Config:
    """Older files hold a second copy under `_dict`, which wins."""
    return (config.get(f"{tower}_config") or {}) | (config.get(f"{tower}_config_dict") or {})


def _shape(config: Config, causal: bool = False) -> Shape:
    if config["hidden_act"] not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {config['hidden_act']}")
    return Shape(
        width=config["hidden_size"],
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        mlp_width=config["intermediate_size"],
        activation=_ACTIVATIONS[config["hidden_act"]],
        epsilon=config["layer_norm_eps"],
        qkv_bias=config.get("qkv_bias", True),
        layer_scale=config.get("layer_scale", False),
        causal=causal,
    )


def _image_tower(config: Config, **options: Any) -> ImageTower:
    return ImageTower(_shape(config), square(config["patch_size"]), square(config["image_size"]), **options)


def _view(defaults: Config, processor: Config) -> View:
    config: Config = {"resample": Image.Resampling.BICUBIC} | defaults
    config |= {key: value for key, value in processor.items() if value is not None}
    if not config.get("do_rescale", True) or abs(config.get("rescale_factor", 1 / 255) * 255 - 1) > 1e-6:
        raise UnsupportedError("a pixel scale other than 1/255")
    crops, size = config.get("do_center_crop", False), config["size"]
    if crops and isinstance(size, dict) and not size.get("shortest_edge"):
        if _side(size) != _side(config["crop_size"]):
            raise UnsupportedError("a crop after squashing")
        crops = False
    normalises = config.get("do_normalize", True)
    return View(
        size=_side(config["crop_size"] if crops else size),
        short_side=_side(size) if crops else None,
        mean=tuple(config["image_mean"]) if normalises else (0.0,) * 3,
        std=tuple(config["image_std"]) if normalises else (1.0,) * 3,
        resample=Image.Resampling(config["resample"]),
        rounds_crop=False,
    )


def _side(size: int | Config) -> int:
    return size if isinstance(size, int) else square(size.get("shortest_edge") or (size["height"], size["width"]))
