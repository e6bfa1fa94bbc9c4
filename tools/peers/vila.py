"""A whole VILA run, as a program of its own. It prints the accuracies as JSON.

python -m peers.vila FOLDER      FOLDER holds `vit`, `clip`, `images` and `job.json`
"""

import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from peers import DEVICE
from peers.heads import Woodbury

Files = Sequence[tuple[Path, int]]

ON_GPU = DEVICE == "cuda"
ENCODING_BATCH = 256 if ON_GPU else 4


def narrowed(model: Any, dtype: str) -> Any:
    """Store the frozen matrices in `dtype`, which autocast would otherwise convert in every call."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d) and not layer.weight.requires_grad:
            layer.to(getattr(torch, dtype))
    return model


def adapted(vit: Any, adapters: Sequence[Any], images: Tensor, training: bool) -> Tensor:
    """timm's ViT with an adapter beside each MLP."""
    x = vit._pos_embed(vit.patch_embed(images))
    for block, adapter in zip(vit.blocks, adapters, strict=True):
        x = x + block.attn(block.norm1(x))
        hidden = functional.dropout(functional.linear(x, **adapter["down"]).relu(), 0.1, training)
        x = x + block.mlp(block.norm2(x)) + 0.1 * functional.linear(hidden, **adapter["up"])
    return vit.norm(x[:, 0])


class Pictures(torch.utils.data.Dataset):
    def __init__(self, files: Files, *transforms: Any) -> None:
        self.files, self.transform = files, v2.Compose([*transforms, v2.PILToTensor()])

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        path, label = self.files[index]
        return self.transform(Image.open(path).convert("RGB")), label

    def loader(self, batch_size: int, shuffle: bool = False) -> DataLoader:
        workers = (os.cpu_count() or 1) * ON_GPU
        options = {"num_workers": workers, "pin_memory": ON_GPU, "persistent_workers": ON_GPU and shuffle}
        return DataLoader(self, batch_size, shuffle, **options)


class Encoders:
    """Both towers take [-1, 1] here, so each image is decoded and resized once."""

    def __init__(self, folder: Path, dtype: str) -> None:
        self.vit = timm.create_model(f"local-dir:{folder / 'vit'}", pretrained=True).to(DEVICE).eval()
        self.clip = transformers.CLIPModel.from_pretrained(folder / "clip").to(DEVICE).eval()
        self.tokenizer = transformers.CLIPTokenizer.from_pretrained(folder / "clip")
        for model in (self.vit, self.clip):
            narrowed(model.requires_grad_(False), dtype)
        self.size = self.vit.patch_embed.img_size
        self.precision = torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == "bfloat16", cache_enabled=False)
        width = self.vit.embed_dim
        self.adapters = [{"down": _layer(width, 64), "up": _layer(64, width, zero=True)} for _ in self.vit.blocks]

    def tune(self, files: Files, classes: int, epochs: int) -> None:
        head = _layer(self.vit.embed_dim, classes)
        layers = [head, *(layer for adapter in self.adapters for layer in adapter.values())]
        trained = [tensor for layer in layers for tensor in layer.values()]
        optimizer = torch.optim.SGD(trained, 0.01, momentum=0.9, weight_decay=5e-4, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs, 1e-6)
        loader = Pictures(files, v2.RandomResizedCrop(self.size, (0.05, 1)), v2.RandomHorizontalFlip()).loader(32, True)

        def gradient(pixels: Tensor, labels: Tensor) -> None:
            optimizer.zero_grad(set_to_none=False)
            with self.precision:
                logits = functional.linear(adapted(self.vit, self.adapters, _scaled(pixels), True), **head)
                loss = functional.cross_entropy(logits, labels.to(DEVICE, non_blocking=True))
            loss.backward()

        blank = torch.zeros(32, 3, *self.size, dtype=torch.uint8), torch.zeros(32, dtype=torch.long)
        step = _graphed(gradient, blank) if ON_GPU else gradient
        for _ in range(epochs):
            for batch in loader:
                step(*batch)
                optimizer.step()
            schedule.step()

    @torch.no_grad()
    def images(self, files: Files) -> Tensor:
        """The two unit features, joined."""
        rows = []
        for pixels, _ in Pictures(files, v2.Resize(self.size, v2.InterpolationMode.BICUBIC)).loader(ENCODING_BATCH):
            with self.precision:
                images = _scaled(pixels)
                own = adapted(self.vit, self.adapters, images, False)
                other = self.clip.visual_projection(self.clip.vision_model(images).pooler_output)
            rows.append(torch.hstack([functional.normalize(part.float()) for part in (own, other)]))
        return torch.cat(rows)

    @torch.no_grad()
    def names(self, names: Sequence[str], templates: Sequence[str]) -> Tensor:
        sentences = [template.format(name) for name in names for template in templates]
        tokens = self.tokenizer(sentences, padding=True, return_tensors="pt").to(DEVICE)
        with self.precision:
            features = self.clip.text_projection(self.clip.text_model(**tokens).pooler_output)
        return functional.normalize(functional.normalize(features.float()).unflatten(0, (len(names), -1)).mean(1))


def run(folder: Path) -> dict[str, Any]:
    job = json.loads((folder / "job.json").read_text())
    encoders = Encoders(folder, job["dtype"])
    order, dim = [name for task in job["tasks"] for name in task], encoders.vit.embed_dim
    dim += encoders.clip.config.projection_dim
    uniform = np.random.default_rng(job["seed"]).random((dim, job["width"]), np.float32)
    buffer = torch.as_tensor((2 * uniform - 1) * dim**-0.5, device=DEVICE)
    head = Woodbury(job["width"], len(order), job["ridge"])

    def files(split: str, names: Sequence[str]) -> Files:
        return [(path, order.index(name)) for name in names for path in (folder / "images" / split / name).iterdir()]

    tests, features, texts, accuracy = [], [], [], []
    for names in job["tasks"]:
        train = files("train", names)
        if not tests:
            encoders.tune(train, len(names), job["epochs"])
        wide = (encoders.images(train) @ buffer).relu_()
        head.update(wide, np.eye(len(order), dtype=np.float32)[[label for _, label in train]])
        torch.save([encoders.adapters, buffer, head.inv_gram, head.weights], folder / "model.pt")

        tests.append(files("test", names))
        features.append(encoders.images(tests[-1]))
        texts.append(encoders.names(names, job["templates"]))
        joined, known = torch.cat(features), torch.cat(texts)
        scores = (joined @ buffer).relu_() @ head.weights[:, : len(known)]
        best = scores.topk(6).indices
        scores.scatter_add_(1, best, 0.25 * (joined[:, -known.shape[1] :] @ known.T).gather(1, best))
        labels = [label for task in tests for _, label in task]
        accuracy.append(100 * float(np.mean(scores.argmax(1).cpu().numpy() == labels)))
    return {"accuracy": accuracy}


def _graphed(work: Callable[..., None], blank: Sequence[Tensor]) -> Callable[..., None]:
    """A CUDA graph of `work`, which spares Python's overhead without the minutes that compiling takes."""
    held, graph, side = [part.to(DEVICE) for part in blank], torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(3):
            work(*held)
    with torch.cuda.graph(graph, stream=side):
        work(*held)

    def replay(*batch: Tensor) -> None:
        if len(batch[0]) < len(held[0]):
            return work(*batch)
        for place, part in zip(held, batch, strict=True):
            place.copy_(part, non_blocking=True)
        return graph.replay()

    return replay


def _layer(inputs: int, outputs: int, zero: bool = False) -> dict[str, Tensor]:
    weight = torch.empty(outputs, inputs, device=DEVICE).uniform_(-1, 1) * (0 if zero else inputs**-0.5)
    return {"weight": weight.requires_grad_(), "bias": torch.zeros(outputs, device=DEVICE, requires_grad=True)}


def _scaled(pixels: Tensor) -> Tensor:
    return pixels.to(DEVICE, non_blocking=True) / 127.5 - 1


if __name__ == "__main__":
    print(json.dumps(run(Path(sys.argv[1]))))
