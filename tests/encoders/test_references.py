"""Each family against the PyTorch library that defines it, from picture or sentence to feature."""

import json
from functools import partial

import numpy as np
import pytest
from PIL import Image

from jaxcil.data import from_memory, open_source
from jaxcil.encoders.checkpoint import Checkpoint
from jaxcil.encoders.text import TextEncoder
from tests import tiny
from tests.support import image_encoder, relative_error

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
open_clip = pytest.importorskip("open_clip")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.extras

TOLERANCE = 1e-4
TEXTS = ["a photo of a Black footed Albatross.", "i love café au lait!", "707-320, it’s 東京 & co", "word " * 90]
SIZE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
VISION = SIZE | {"image_size": 32, "patch_size": 8}
CROP = {"size": {"shortest_edge": 37}, "crop_size": {"height": 32, "width": 32}}


@pytest.fixture(autouse=True)
def no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def pictures():
    rng = np.random.default_rng(0)
    return [tiny.picture((120, 90, 140), rng, size) for size in [(50, 77), (93, 41), (32, 32), (20, 27)]]


@pytest.fixture
def birds(shared):
    paths = sorted((shared / "birds" / "test").glob("*/*"))[::150]
    boxes = [(0, 0, 224, 224), (0, 20, 223, 170), (31, 0, 182, 224)]
    return [Image.open(path).convert("RGB").crop(box) for path, box in zip(paths, boxes, strict=True)]


def shaken(model):
    """Fresh models have zero biases and unit gains, which would hide a mix-up among them."""
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def assert_images_match(name, pictures, expected, **options):
    encoder = image_encoder(Checkpoint(str(name)), dtype="float32", **options)
    assert relative_error(np.concatenate(list(encoder.encode(from_memory(pictures)))), expected) < TOLERANCE


def assert_texts_match(name, expected):
    encoder = TextEncoder(Checkpoint(str(name)), "float32")
    for count in (2, len(TEXTS)):  # Short texts alone are padded less.
        assert relative_error(np.concatenate(list(encoder.encode(TEXTS[:count]))), expected[:count]) < TOLERANCE


def timm_features(model, pictures, **overrides):
    transform = timm.data.create_transform(**timm.data.resolve_data_config(overrides, model=model))
    return model.eval().forward_head(model.forward_features(torch.stack([*map(transform, pictures)])), pre_logits=True)


def pixel_values(name, pictures, **overrides):
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil", **overrides)
    return processor(pictures, return_tensors="pt")["pixel_values"]


def write_clip_vocabulary(folder):
    """The real CLIP vocabulary, which open_clip ships, in the files that Hub repositories carry."""
    tokenizer = open_clip.SimpleTokenizer()
    renamed = {"<start_of_text>": "<|startoftext|>", "<end_of_text>": "<|endoftext|>"}
    vocabulary = {renamed.get(word, word): index for word, index in tokenizer.encoder.items()}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    merges = "\n".join(map(" ".join, tokenizer.bpe_ranks))
    (folder / "merges.txt").write_text(f"#version: 0.2\n{merges}\n", encoding="utf-8")


@pytest.mark.parametrize(("tag", "size"), [("augreg_in21k", 224), ("augreg_in21k_ft_in1k", 224), ("augreg_in21k", 112)])
def test_real_timm_vit(birds, tag, size):
    name = f"timm/vit_base_patch16_224.{tag}"
    model = timm.create_model(f"hf-hub:{name}", pretrained=True, img_size=size)
    assert_images_match(name, birds, timm_features(model, birds, input_size=(3, size, size)), image_size=size)


@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "facebook/dinov2-small"])
def test_real_transformers_image_models(birds, name):
    output = transformers.AutoModel.from_pretrained(name)(pixel_values(name, birds))
    assert_images_match(name, birds, output.last_hidden_state[:, 0])


@pytest.mark.parametrize("name", ["google/siglip-base-patch16-224", "google/siglip2-base-patch16-224"])
def test_real_siglip(birds, name):
    model = transformers.AutoModel.from_pretrained(name)
    assert_images_match(name, birds, model.vision_model(pixel_values(name, birds)).pooler_output)
    smaller = pixel_values(name, birds, size={"height": 112, "width": 112})
    expected = model.vision_model(smaller, interpolate_pos_encoding=True).pooler_output
    assert_images_match(name, birds, expected, image_size=112)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    lower = [text.lower() for text in TEXTS]  # As both were trained. Only the first one's tokenizer sees to it.
    ids = tokenizer(lower, padding="max_length", max_length=64, truncation=True, return_tensors="pt")["input_ids"]
    assert_texts_match(name, model.text_model(ids).pooler_output)


def test_real_bert(shared):
    name = "google-bert/bert-base-cased"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(TEXTS, padding=True, truncation=True, max_length=77, return_tensors="pt")
    assert_texts_match(name, transformers.AutoModel.from_pretrained(name)(**tokens).pooler_output)


def test_the_shared_features_are_reproduced_to_float16_precision(shared):
    stored = np.load(shared / "cifar100-features.npz")
    examples = open_source(shared / "cifar100").test.examples[:16]
    assert [example.label.replace("_", " ") for example in examples] == list(stored["names"][stored["test_label"][:16]])
    vit, siglip = Checkpoint("timm/vit_base_patch16_224.augreg_in21k"), Checkpoint("google/siglip-base-patch16-224")
    texts = [f"a blurry photo of a {name}." for name in stored["names"][:8]]
    for batches, expected in [
        (image_encoder(vit, resize="squash", dtype="float32").encode(examples), stored["test_vit"][:16]),
        (image_encoder(siglip, dtype="float32").encode(examples), stored["test_siglip"][:16]),
        (TextEncoder(siglip, "float32").encode(texts), stored["text"][:8, 1]),
    ]:
        np.testing.assert_allclose(np.concatenate(list(batches)), expected.astype(float), rtol=2**-11, atol=1e-4)


@pytest.mark.parametrize("architecture", ["vit_tiny_patch16_224", "vit_small_patch32_384", "deit_tiny_patch16_224"])
def test_timm_sizes(tmp_path, pictures, architecture):
    model = shaken(timm.create_model(architecture, depth=2))
    timm.models._hub.save_for_hf(model, tmp_path, model_args={"depth": 2}, safe_serialization=True)
    assert_images_match(tmp_path, pictures, timm_features(model, pictures))


@pytest.mark.parametrize(
    "size", ["tiny_patch16", "small_patch8", "large_patch32", "huge_patch14", "giant_patch14", "gigantic_patch14"]
)
def test_the_table_of_timm_sizes(size):
    from jaxcil.encoders.layouts.timm import read

    with torch.device("meta"):
        model = timm.create_model(f"vit_{size}_224")
    shape = read({"architecture": f"vit_{size}_224", "pretrained_cfg": model.pretrained_cfg}).image.tower.shape
    block = model.blocks[0]
    expected = (model.embed_dim, len(model.blocks), block.attn.num_heads, block.mlp.fc1.out_features, block.norm1.eps)
    assert (shape.width, shape.depth, shape.heads, shape.mlp_width, shape.epsilon) == expected


@pytest.mark.parametrize("swiglu", [False, True])
def test_dinov2_variants_from_shards(tmp_path, pictures, swiglu, monkeypatch):
    config = transformers.Dinov2Config(**VISION | {"image_size": 56}, use_swiglu_ffn=swiglu)
    model = shaken(transformers.Dinov2Model(config))
    model.save_pretrained(tmp_path, max_shard_size="50KB")
    transformers.BitImageProcessor(**CROP).save_pretrained(tmp_path)
    assert not (tmp_path / "model.safetensors").exists()
    assert_images_match(tmp_path, pictures, model(pixel_values(tmp_path, pictures)).pooler_output)
    monkeypatch.setattr(torch.nn.functional, "interpolate", partial(torch.nn.functional.interpolate, antialias=True))
    smooth = model(pixel_values(tmp_path, pictures)).pooler_output
    assert_images_match(tmp_path, pictures, smooth, smooth_positions=True)


def test_transformers_vit_stored_in_bfloat16(tmp_path, pictures):
    model = shaken(transformers.ViTModel(transformers.ViTConfig(**VISION, intermediate_size=48, qkv_bias=False)))
    model.bfloat16().save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    assert_images_match(tmp_path, pictures, model.float()(pixel_values(tmp_path, pictures)).last_hidden_state[:, 0])


@pytest.mark.parametrize("activation", ["gelu", "quick_gelu"])
def test_clip_written_by_transformers(tmp_path, pictures, activation):
    both = {"intermediate_size": 48, "hidden_act": activation}
    config = transformers.CLIPConfig(text_config=SIZE | both, vision_config=VISION | both, projection_dim=20)
    model = shaken(transformers.CLIPModel(config))
    model.save_pretrained(tmp_path)
    write_clip_vocabulary(tmp_path)
    tokenizer = transformers.CLIPTokenizer.from_pretrained(tmp_path)
    processor = transformers.CLIPProcessor(transformers.CLIPImageProcessor(**CROP), tokenizer)
    processor.save_pretrained(tmp_path)
    assert_images_match(tmp_path, pictures, model.get_image_features(pixel_values(tmp_path, pictures)).pooler_output)
    tokens = tokenizer(TEXTS, padding=True, truncation=True, max_length=77, return_tensors="pt")
    assert_texts_match(tmp_path, model.get_text_features(**tokens).pooler_output)


@pytest.mark.parametrize(("quick_gelu", "size"), [(False, 32), (True, 48)])
def test_clip_written_by_open_clip(tmp_path, pictures, quick_gelu, size):
    from open_clip.push_to_hf_hub import save_for_hf

    config = {
        "embed_dim": 20,
        "quick_gelu": quick_gelu,
        "vision_cfg": {"image_size": 32, "patch_size": 8, "layers": 2, "width": 48, "head_width": 16, "mlp_ratio": 2.5},
        "text_cfg": {"width": 20, "heads": 2, "layers": 2},
    }
    written = shaken(open_clip.CLIP(**config))
    open_clip.set_model_preprocess_cfg(written, {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25)})
    save_for_hf(written, open_clip.SimpleTokenizer(), config, tmp_path, safe_serialization=True)
    write_clip_vocabulary(tmp_path)
    model, transform = open_clip.create_model_from_pretrained(f"local-dir:{tmp_path}", force_image_size=size)
    expected = model.eval().encode_image(torch.stack([*map(transform, pictures)]))
    assert_images_match(tmp_path, pictures, expected, image_size=size)
    assert_texts_match(tmp_path, model.encode_text(open_clip.SimpleTokenizer()(TEXTS)))


def test_the_crop_view_is_the_authors_torchvision_transform(pictures):
    from torchvision import transforms

    from jaxcil.encoders.views import View

    theirs = transforms.Compose(
        [transforms.Resize(256, transforms.InterpolationMode.BICUBIC), transforms.CenterCrop(224)]
    )
    for picture in pictures:
        np.testing.assert_array_equal(View(224, None, (), ()).resizing("crop").fixed(picture), theirs(picture))
