"""Classes that a mirror swaps can be learned by every method that trains."""

import numpy as np
import pytest
from PIL import Image

from jaxcil import Classifier
from jaxcil.training import step as steps

RAMP = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (32, 1))


@pytest.mark.parametrize("flip", [True, False])
@pytest.mark.parametrize("method", ["vila", "privilege", "l2p"])
def test_flip_decides_whether_training_sees_mirrored_images(method, flip, small, small_pkt, vit, monkeypatch):
    class SeenError(Exception):
        pass

    def stop(images, *_):
        raise SeenError(images.astype(int))

    monkeypatch.setattr(steps, "pack", stop)
    settings = {"vila": small, "privilege": small_pkt, "l2p": {"encoders": vit}}[method]
    pictures = [Image.fromarray(np.maximum(RAMP, at)) for at in range(8)]
    with pytest.raises(SeenError) as seen:
        Classifier(method, **settings, flip=flip).learn(pictures, ["a", "b"] * 4)
    (images,) = seen.value.args
    assert (images[:, 16, 0, 0] > images[:, 16, -1, 0]).any() == flip
