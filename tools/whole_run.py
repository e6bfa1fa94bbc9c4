"""A ten-task VILA run on random weights and made-up images, by jaxcil and by PyTorch, each in a new process."""

import itertools
import json
from pathlib import Path

import numpy as np
import processes
import timm
import torch
import transformers
from PIL import Image

from jaxcil.encoders.prompts import TEMPLATES, prompts
from jaxcil.experiments.tasks import class_order

NAMES = sorted(map("".join, itertools.product("bdfgk", "aeio", "lmnrs")))
SEED, RIDGE, TASKS = 1993, 0.3, 10


def prepare(folder: Path, images: int, image_size: int, width: int, epochs: int) -> None:
    """About a sixth of the images are for testing, as in CIFAR-100."""
    _write_checkpoints(folder, image_size)
    rng, each = np.random.default_rng(0), images // len(NAMES)
    for name in NAMES:
        pattern = rng.uniform(48, 208, (2, 2, 3))
        for index in range(each):
            path = folder / "images" / ("test" if index < round(each / 6) else "train") / name / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = np.kron(rng.normal(pattern, 16), np.ones((16, 16, 1))) + rng.normal(0, 16, (32, 32, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    tasks = np.reshape(class_order(NAMES, SEED), (TASKS, -1)).tolist()
    job = {"tasks": tasks, "seed": SEED, "width": width, "ridge": RIDGE, "epochs": epochs, "templates": TEMPLATES}
    (folder / "job.json").write_text(json.dumps(job))


def ours(folder: Path, out: str, cache: str, **changes: object) -> tuple[processes.Finished, dict]:
    job = json.loads((folder / "job.json").read_text())
    settings = {name: job[name] for name in ("width", "ridge", "epochs")} | changes
    settings |= {"encoders": [str(folder / "vit"), str(folder / "clip")], "resize": "squash"}
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")]
    command = ["run", "--data", folder / "images", "--method", "vila", "--out", folder / out, *flags]
    finished = processes.python("-m", "jaxcil", *command, cache=folder / cache)
    return finished, json.loads((folder / out / "results.json").read_text())["runs"][0]


def theirs(folder: Path, *flags: str) -> tuple[processes.Finished, dict]:
    finished = processes.python("-m", "peers.vila", folder, *flags, cache=folder)
    return finished, json.loads(finished.output)


def _write_checkpoints(folder: Path, image_size: int) -> None:
    """ViT-B/16 and CLIP ViT-B/16, each saved by its own library."""
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    vit = timm.create_model("vit_base_patch16_224", num_classes=0, img_size=image_size)
    timm.models.save_for_hf(vit, folder / "vit", model_args={"img_size": image_size}, safe_serialization=True)

    tokenizer = transformers.CLIPTokenizer().train_new_from_iterator(
        prompts(NAMES, TEMPLATES), 1000, show_progress=False
    )
    ids = {f"{kind}_token_id": getattr(tokenizer, f"{kind}_token_id") for kind in ("bos", "eos", "pad")}
    config = transformers.CLIPConfig(text_config=ids, vision_config={"patch_size": 16, "image_size": image_size})
    transformers.CLIPModel(config).save_pretrained(folder / "clip")
    tokenizer.save_pretrained(folder / "clip")
    view = {"size": image_size, "crop_size": image_size, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "clip" / "preprocessor_config.json").write_text(json.dumps(view))
