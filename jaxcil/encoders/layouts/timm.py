"""ViT and DeiT as timm saves them."""

import math
import re
from typing import Any

from PIL import Image

from jaxcil.encoders.conversion import Table, block_names
from jaxcil.encoders.layouts import ImageLayout, Layout, UnsupportedError, square
from jaxcil.encoders.towers import ImageTower
from jaxcil.encoders.transformer import Shape
from jaxcil.encoders.views import View

# timm's files name an architecture and leave its dimensions to timm's code.
_ARCHITECTURE = re.compile(r"(?:vit|deit)_(?P<size>[a-z]+)_patch(?P<patch>\d+)_(?P<side>\d+)(?:_in21k)?")
_DIMENSIONS = ("embed_dim", "depth", "num_heads", "mlp_ratio")
_SIZES = {
    "tiny": (192, 12, 3, 4),
    "small": (384, 12, 6, 4),
    "base": (768, 12, 12, 4),
    "large": (1024, 24, 16, 4),
    "huge": (1280, 32, 16, 4),
    "giant": (1408, 40, 16, 48 / 11),
    "gigantic": (1664, 48, 16, 64 / 13),
}
_IRRELEVANT = ("num_classes", "drop_rate", "drop_path_rate")
_DEFAULTS = [("global_pool", "token"), ("in_chans", 3)]
_TABLE = Table(
    {
        "cls_token": "class_token",
        "pos_embed": "positions",
        "patch_embed.proj": "patches",
        "norm": "final_norm",
        **block_names(
            "blocks",
            {
                "norm1": "attention_norm",
                "attn.qkv": "attention.qkv",
                "attn.proj": "attention.out",
                "norm2": "mlp_norm",
                "mlp.fc1": "mlp.up",
                "mlp.fc2": "mlp.down",
            },
        ),
    },
    unused=["head."],
)


def read(config: dict[str, Any]) -> Layout:
    name = _ARCHITECTURE.fullmatch(config["architecture"])
    if not name or name["size"] not in _SIZES:
        raise UnsupportedError(f"the timm architecture {config['architecture']}")
    args: dict[str, Any] = dict(zip(_DIMENSIONS, _SIZES[name["size"]], strict=True))
    args |= {"patch_size": int(name["patch"]), "img_size": int(name["side"])}
    for key, value in [("global_pool", config.get("global_pool", "token")), *config.get("model_args", {}).items()]:
        if key in args:
            args[key] = value
        elif key not in _IRRELEVANT and (key, value) not in _DEFAULTS:
            raise UnsupportedError(f"the timm option {key}={value}")
    width = args["embed_dim"]
    shape = Shape(width, args["depth"], args["num_heads"], int(width * args["mlp_ratio"]), "gelu", 1e-6)
    tower = ImageTower(shape, square(args["patch_size"]), square(args["img_size"]), antialias=True)
    return Layout(ImageLayout(tower, _TABLE, _view(config["pretrained_cfg"], tower.image_size)))


def _view(config: dict[str, Any], size: int) -> View:
    crop_mode, share = config.get("crop_mode", "center"), config.get("crop_pct", 0.875)
    if crop_mode != "center" and (crop_mode, share) != ("squash", 1):
        raise UnsupportedError(f"the crop mode {crop_mode}")
    short_side = math.floor(size / share) if crop_mode == "center" else None
    resample = Image.Resampling[config["interpolation"].upper()]
    return View(size, short_side, tuple(config["mean"]), tuple(config["std"]), resample)
