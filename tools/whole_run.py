"""A ten-task VILA run on random weights and made-up images, by jaxcil and by PyTorch, each in a new process."""

import itertools
import json
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import processes
import timm
import torch
import transformers
from PIL import Image
from racing import Row, compared, note

from jaxcil import devices
from jaxcil.encoders.prompts import TEMPLATES, prompts
from jaxcil.encoders.running import Runtime
from jaxcil.experiments.tasks import class_order

NAMES = sorted(map("".join, itertools.product("bdfgk", "aeio", "lmnrs")))
SEED, RIDGE, TASKS = 1993, 0.3, 10


def compare(args: Namespace) -> Iterator[Row]:
    """Crops, dropout and the adapters' start are each side's own, so accuracies agree only roughly."""
    with tempfile.TemporaryDirectory() as temporary:
        prepare(folder := Path(temporary), args)
        seconds, accuracies = {}, []
        for name, side in {"jaxcil": ours, "eager" if devices.on_cpu() else "CUDA graphs": theirs}.items():
            finished, record = side(folder)
            seconds[name] = [finished.seconds]
            accuracies.append(np.mean(record["accuracy"]))
            note(f"{name}: {finished.seconds:.0f} s, {finished.peak_gib:.1f} GiB on the host, {accuracies[-1]:.1f} %")
        np.testing.assert_allclose(*accuracies, atol=3)
    work = f"VILA on {args.images:,} images, {args.epochs} epochs, in {Runtime.of(args.dtype).dtype}, seconds"
    yield compared(work, seconds, "{:.0f}".format)


def prepare(folder: Path, args: Namespace) -> None:
    """About a sixth of the images are for testing, as in CIFAR-100."""
    _write_checkpoints(folder, args.image_size, args.depth)
    rng, each = np.random.default_rng(0), args.images // len(NAMES)
    for name in NAMES:
        pattern = rng.uniform(48, 208, (2, 2, 3))
        for index in range(each):
            path = folder / "images" / ("test" if index < round(each / 6) else "train") / name / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = np.kron(rng.normal(pattern, 16), np.ones((16, 16, 1))) + rng.normal(0, 16, (32, 32, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    tasks = np.reshape(class_order(NAMES, SEED), (TASKS, -1)).tolist()
    settings = {"width": args.width, "ridge": RIDGE, "epochs": args.epochs, "dtype": Runtime.of(args.dtype).dtype}
    settings |= {"templates": TEMPLATES[: 1 if args.small else None], "attention": args.attention}
    (folder / "job.json").write_text(json.dumps({"tasks": tasks, "seed": SEED, **settings}))


def ours(folder: Path) -> tuple[processes.Finished, dict]:
    job = json.loads((folder / "job.json").read_text())
    settings = {name: job[name] for name in ("width", "ridge", "epochs", "dtype", "templates", "attention")}
    settings |= {"encoders": [str(folder / "vit"), str(folder / "clip")], "resize": "squash"}
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")]
    command = ["run", "--data", folder / "images", "--method", "vila", "--out", folder / "run", *flags]
    finished = processes.python("-m", "jaxcil", *command, cache=folder / "cache")
    return finished, json.loads((folder / "run/results.json").read_text())["runs"][0]


def theirs(folder: Path) -> tuple[processes.Finished, dict]:
    finished = processes.python("-m", "peers.vila", folder, cache=folder)
    return finished, json.loads(finished.output)


def _write_checkpoints(folder: Path, image_size: int, depth: int) -> None:
    """ViT-B/16 and CLIP ViT-B/16, each saved by its own library."""
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    size = {"img_size": image_size, "depth": depth}
    vit = timm.create_model("vit_base_patch16_224", num_classes=0, **size)
    timm.models.save_for_hf(vit, folder / "vit", model_args=size, safe_serialization=True)

    tokenizer = transformers.CLIPTokenizer().train_new_from_iterator(
        prompts(NAMES, TEMPLATES), 1000, show_progress=False
    )
    ids = {f"{kind}_token_id": getattr(tokenizer, f"{kind}_token_id") for kind in ("bos", "eos", "pad")}
    layers = {"num_hidden_layers": depth}
    vision = {"patch_size": 16, "image_size": image_size}
    config = transformers.CLIPConfig(text_config=ids | layers, vision_config=vision | layers)
    transformers.CLIPModel(config).save_pretrained(folder / "clip")
    tokenizer.save_pretrained(folder / "clip")
    view = {"size": image_size, "crop_size": image_size, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "clip" / "preprocessor_config.json").write_text(json.dumps(view))
