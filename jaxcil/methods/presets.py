"""Baselines that are VILA's parts under other settings."""

from typing import ClassVar

from jaxcil.methods.base import DEFAULT_VIT
from jaxcil.methods.tuning import APER_DEFAULTS
from jaxcil.methods.vila import Vila

_ONE_ENCODER = {"encoders": DEFAULT_VIT, "ugc": False, "cse": False}


class Means(Vila):
    """SimpleCIL: the cosine to class means of frozen features."""

    name: ClassVar[str] = "means"
    presets: ClassVar = {}
    defaults: ClassVar = _ONE_ENCODER | {"epochs": 0, "head": "means"}


class Aper(Vila):
    """APER-Adapter: class means of the adapted and the pretrained feature, joined."""

    name: ClassVar[str] = "aper"
    presets: ClassVar = {}
    defaults: ClassVar = _ONE_ENCODER | APER_DEFAULTS | {"head": "means", "untuned_branch": True}


class Acil(Vila):
    """ACIL and GACL: recursive ridge on random features. Its ridge lies below the float32 floor."""

    name: ClassVar[str] = "acil"
    presets: ClassVar = {}
    defaults: ClassVar = _ONE_ENCODER | {"epochs": 0, "width": 8192, "ridge": 0.1, "head_dtype": "float64"}


class Ranpac(Vila):
    """RanPAC: adapters, standard normal random features, and a ridge that every task chooses anew."""

    name: ClassVar[str] = "ranpac"
    presets: ClassVar = {}
    defaults: ClassVar = {
        **_ONE_ENCODER,
        **APER_DEFAULTS,
        "width": 10_000,
        "buffer": "standard",
        "solver": "gram",
        "ridge": "hold-out",
        "ridge_search": "every",
        "logits": "cosine",
    }
