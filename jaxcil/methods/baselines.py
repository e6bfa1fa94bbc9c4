"""The closed-form baselines."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from jaxcil.data import Example
from jaxcil.encoders.transformer import Additions
from jaxcil.heads.buffered import RidgeSettings, draw_buffer
from jaxcil.heads.means import MeansHead
from jaxcil.heads.truncated import TruncatedSettings
from jaxcil.methods.closed_form import ClosedForm, ClosedFormState, Tuned
from jaxcil.methods.context import Context

_APER = {"epochs": 20, "batch_size": 48, "final_rate": 0.0, "tuning_head": "cosine"}  # Its heirs tune alike.


class Means(ClosedForm):
    """SimpleCIL: the cosine to class means of frozen features."""

    name: ClassVar[str] = "means"

    def make_head(self) -> MeansHead:
        return MeansHead()


class Aper(Tuned, Means):
    """APER-Adapter: class means of the adapted and the pretrained feature, joined."""

    name: ClassVar[str] = "aper"
    defaults: ClassVar = _APER | {"untuned_branch": True}


class Acil(RidgeSettings, ClosedForm):
    """ACIL and GACL: recursive ridge on random features. Its ridge lies below the float32 floor."""

    name: ClassVar[str] = "acil"
    defaults: ClassVar = {"width": 8192, "ridge": 0.1, "head_dtype": "float64"}


class Ranpac(RidgeSettings, Tuned):
    """RanPAC: adapters, standard normal random features, and a ridge that every task chooses anew."""

    name: ClassVar[str] = "ranpac"
    defaults: ClassVar = _APER | {
        "width": 10_000,
        "buffer": "standard",
        "solver": "gram",
        "ridge": "hold-out",
        "ridge_search": "every",
        "logits": "cosine",
    }


class Loranpac(TruncatedSettings, Tuned):
    """LoRanPAC: very wide random features, and least squares on their leading singular directions."""

    name: ClassVar[str] = "loranpac"
    defaults: ClassVar = _APER

    def first_task(self, examples: Sequence[Example], context: Context) -> Additions | None:
        """Tune through the first encoder's rows of the head's buffer."""
        encoder, rng = self.open_encoder(0, context), np.random.default_rng(context.seed)
        buffer = draw_buffer("standard", encoder.tower.dim, self.width if self.epochs else 0, rng)
        return self.tune(encoder, examples, context, buffer)

    def restore(self, saved: Mapping[str, Any]) -> ClosedFormState:
        if "buffer" in saved:  # Format 1 kept these two beside the head.
            head = {**saved["head"], "buffer": saved["buffer"], "rows": int(saved["images"])}
            saved = {"head": head, "additions": saved["additions"]}
        return super().restore(saved)
