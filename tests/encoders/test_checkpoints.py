import dataclasses
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import load_file, save_file

from jaxcil.data import from_memory
from jaxcil.encoders import additions, prompts
from jaxcil.encoders.checkpoint import Checkpoint
from jaxcil.encoders.text import TextEncoder
from jaxcil.encoders.views import Augmentation, View
from jaxcil.errors import JaxcilError
from tests import tiny
from tests.support import image_encoder, relative_error

CROP = Augmentation("crop", 0.05)


def encode(encoder, count=3):
    rng = np.random.default_rng(0)
    return np.concatenate(list(encoder.encode(from_memory([tiny.picture((9, 99, 199), rng) for _ in range(count)]))))


def change_weights(change):
    def spoil(folder):
        tensors = load_file(folder / "model.safetensors")
        change(tensors)
        save_file(tensors, folder / "model.safetensors")

    return spoil


def change_config(**values):
    def spoil(folder):
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | values))

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (change_weights(lambda t: t.pop("blocks.1.norm2.bias")), "lacks weights.*block_1.mlp_norm.bias"),
        (change_weights(lambda t: t.update(reg_token=t["cls_token"])), "extra weights reg_token"),
        (change_weights(lambda t: t.update({"blocks.2.norm1.bias": t["norm.bias"]})), "extra weights blocks.2"),
        (change_weights(lambda t: t.update({"blocks.0.mlp.fc1.weight": t["blocks.0.mlp.fc2.weight"]})), "has shape"),
        (change_config(architecture="resnet50"), "resnet50, which jaxcil cannot run"),
        (change_config(global_pool="avg"), "global_pool=avg"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "Only safetensors"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"short"), "damaged"),
        (lambda folder: (folder / "config.json").write_text("{"), "not valid JSON"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
    ],
)
def test_unusable_checkpoints_are_refused(vit, tmp_path, spoil, message):
    spoil(shutil.copytree(vit, tmp_path / "copy"))
    with pytest.raises(JaxcilError, match=message):
        encode(image_encoder(Checkpoint(str(tmp_path / "copy"))))


def test_a_missing_folder_is_not_looked_for_on_the_hub(tmp_path):
    with pytest.raises(JaxcilError, match="neither a checkpoint folder"):
        Checkpoint(str(tmp_path / "nothing"))


def test_text_needs_a_tower_and_a_tokenizer(vit, clip, tmp_path):
    with pytest.raises(JaxcilError, match="no text tower"):
        TextEncoder(Checkpoint(vit))
    shutil.copytree(clip, tmp_path / "copy", ignore=shutil.ignore_patterns("vocab.json"))
    with pytest.raises(JaxcilError, match="no tokenizer"):
        TextEncoder(Checkpoint(str(tmp_path / "copy")))


def test_the_key_changes_with_whatever_changes_the_features(vit, tmp_path):
    checkpoint = Checkpoint(vit)
    plain = image_encoder(checkpoint)
    options = [
        {"image_size": 48},
        {"resize": "squash"},
        {"pixel_scale": "unit"},
        {"pixel_scale": "cifar"},
        {"interpolation": "bilinear"},
        {"dtype": "bfloat16"},
    ]
    prompted = [additions.init("prompt", plain.tower.shape, 2, np.random.default_rng(seed)) for seed in (0, 1)]
    encoders = [
        plain,
        image_encoder(Checkpoint(tiny.write_vit(tmp_path / "other", seed=5))),
        *(image_encoder(checkpoint, **option) for option in options),
        *(dataclasses.replace(plain, additions=tokens) for tokens in prompted),
        *(dataclasses.replace(plain, draw=(CROP, seed)) for seed in (0, 1)),
    ]
    assert len({encoder.key for encoder in encoders}) == len({encode(e).tobytes() for e in encoders}) == len(encoders)
    assert image_encoder(Checkpoint(str(shutil.copytree(vit, tmp_path / "moved")))).key == plain.key


def test_bfloat16_is_close_and_batch_mates_do_not_matter(vit):
    exact = encode(image_encoder(Checkpoint(vit), dtype="float32"), 70)
    assert relative_error(encode(image_encoder(Checkpoint(vit), dtype="bfloat16"), 70), exact) < 0.03
    assert relative_error(encode(image_encoder(Checkpoint(vit), dtype="float32"), 1), exact[:1]) < 1e-6


@pytest.mark.parametrize("tuning", ["adapter", "lora"])
def test_fresh_additions_change_nothing(vit, tuning):
    plain = image_encoder(Checkpoint(vit))
    fresh = additions.init(tuning, plain.tower.shape, 4, np.random.default_rng(0))
    np.testing.assert_allclose(encode(dataclasses.replace(plain, additions=fresh)), encode(plain), atol=1e-5)


@given(width=st.integers(1, 3000), height=st.integers(1, 60), turn=st.booleans(), seed=st.integers(0, 99))
def test_every_view_of_any_picture_lies_inside_it(width, height, turn, seed):
    picture = Image.new("RGB", (height, width) if turn else (width, height), (200, 200, 200))
    view = View(24, 27, (), ())
    for pixels in (view.fixed(picture), view.random(CROP, picture, np.random.default_rng(seed))):
        np.testing.assert_array_equal(pixels, np.full((24, 24, 3), 200))


def test_random_views_cover_the_specified_areas_and_flip_half_the_time():
    ramp = np.arange(256, dtype=np.uint8)
    picture = Image.fromarray(np.stack([*np.meshgrid(ramp, ramp), np.zeros((256, 256), np.uint8)], axis=-1))
    rng = np.random.default_rng(0)
    views = np.array([View(128, None, (), ()).random(CROP, picture, rng) for _ in range(300)], float)
    across, down = views[:, 0, -1, 0] - views[:, 0, 0, 0], views[:, -1, 0, 1] - views[:, 0, 0, 1]
    areas, aspects = np.abs(across) * down / 255**2, np.abs(across) / down
    assert 0.045 < areas.min() < 0.08 and areas.max() > 0.9
    assert 0.72 < aspects.min() < 0.8 and 1.25 < aspects.max() < 1.38
    assert 0.4 < np.mean(across < 0) < 0.6


def test_prompts():
    assert len(set(prompts.TEMPLATES)) == 19
    names = ["001.Black_footed_Albatross", "707-320", "1.5_litre", "{x}"]
    assert prompts.prompts(names, ["a {}."]) == ["a Black footed Albatross.", "a 707-320.", "a 1.5 litre.", "a {x}."]
