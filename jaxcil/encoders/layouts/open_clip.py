"""CLIP as open_clip saves it."""

import html
from typing import Any

from PIL import Image

from jaxcil.encoders.conversion import Table, block_names
from jaxcil.encoders.layouts import CLIP_MEAN, CLIP_STD, ImageLayout, Layout, TextLayout, UnsupportedError, square
from jaxcil.encoders.towers import ImageTower, TextTower
from jaxcil.encoders.transformer import Shape
from jaxcil.encoders.views import View

# open_clip's defaults. A key outside these selects a variant that would compute something else.
_MODEL = {"embed_dim": 512, "quick_gelu": False, "vision_cfg": {}, "text_cfg": {}, "init_logit_scale": None}
_VISION = {
    "layers": 12, "width": 768, "head_width": 64, "mlp_ratio": 4.0, "patch_size": 16, "image_size": 224,
    "patch_dropout": 0.0,
}  # fmt: skip
_TEXT = {"layers": 12, "width": 512, "heads": 8, "mlp_ratio": 4.0, "context_length": 77, "vocab_size": 49408}
_BLOCK = {
    "ln_1": "attention_norm",
    "attn.in_proj": "attention.qkv",
    "attn.out_proj": "attention.out",
    "ln_2": "mlp_norm",
    "mlp.c_fc": "mlp.up",
    "mlp.c_proj": "mlp.down",
}
_TEXT_NAMES = {
    "token_embedding.weight": "words",
    "positional_embedding": "positions",
    "ln_final": "final_norm",
    "text_projection": "projection.weight.T",
    **block_names("transformer.resblocks", _BLOCK),
}
_IMAGE_NAMES = {
    "visual.class_embedding": "class_token",
    "visual.positional_embedding": "positions",
    "visual.conv1": "patches",
    "visual.ln_pre": "input_norm",
    "visual.ln_post": "final_norm",
    "visual.proj": "projection.weight.T",
    **block_names("visual.transformer.resblocks", _BLOCK),
}


def read(config: dict[str, Any]) -> Layout:
    model = _with_defaults(config["model_cfg"], _MODEL)
    vision, text = _with_defaults(model["vision_cfg"], _VISION), _with_defaults(model["text_cfg"], _TEXT)
    if not isinstance(vision["layers"], int):
        raise UnsupportedError("a ResNet image tower")

    def shape(tower: dict[str, Any], heads: int, causal: bool) -> Shape:
        activation = "quick_gelu" if model["quick_gelu"] else "gelu"
        mlp_width = int(tower["width"] * tower["mlp_ratio"])
        return Shape(tower["width"], tower["layers"], heads, mlp_width, activation, 1e-5, causal=causal)

    image_tower = ImageTower(
        shape(vision, vision["width"] // vision["head_width"], causal=False),
        square(vision["patch_size"]),
        square(vision["image_size"]),
        patch_bias=False,
        input_norm=True,
        projection=model["embed_dim"],
        antialias=True,
    )
    text_shape = shape(text, text["heads"], causal=True)
    text_tower = TextTower(text_shape, text["vocab_size"], text["context_length"], model["embed_dim"], "clip")
    not_image = ["logit_scale", *(name.partition(".")[0] for name in _TEXT_NAMES)]
    view = _view(config.get("preprocess_cfg", {}), image_tower.image_size)
    return Layout(
        ImageLayout(image_tower, Table(_IMAGE_NAMES, not_image), view),
        TextLayout(text_tower, Table(_TEXT_NAMES, ["logit_scale", "visual."]), _clean),
    )


def _with_defaults(given: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    if unknown := [key for key, value in given.items() if key not in defaults and value not in (None, False)]:
        raise UnsupportedError(f"the open_clip option {unknown[0]}")
    return defaults | given


def _view(config: dict[str, Any], size: int) -> View:
    mode = config.get("resize_mode", "shortest")
    if mode not in ("shortest", "squash"):
        raise UnsupportedError(f"the resize mode {mode}")
    resample = Image.Resampling.BILINEAR if config.get("interpolation") == "bilinear" else Image.Resampling.BICUBIC
    mean, std = tuple(config.get("mean", CLIP_MEAN)), tuple(config.get("std", CLIP_STD))
    return View(size, size if mode == "shortest" else None, mean, std, resample)


def _clean(text: str) -> str:
    """open_clip repairs its text first, which straightens curly quotes among other things."""
    import ftfy

    return html.unescape(html.unescape(ftfy.fix_text(text)))
