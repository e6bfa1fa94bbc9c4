"""Time every command, and every method of `Classifier`, on small and large made-up inputs with tiny encoders.

python tools/scale.py [FILES:CLASSES | FILES:CLASSES:photos]...
"""

import io
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import processes
from PIL import Image

sys.path.append(str(Path(__file__).parent.parent))

from tests import tiny

SIZES = ("1000:10", "10000:100", "100000:1000", "20:10:photos", "200:10:photos")


def write_images(folder: Path, files: int, classes: int, photos: bool) -> None:
    """A fifth are for testing. The last tenth of the classes also stand under `last`, to be forgotten."""
    rng = np.random.default_rng(0)
    for label in range(classes):
        colour, content = rng.uniform(0, 255, 3), io.BytesIO()
        if photos:
            grain = tiny.picture(colour, rng, (1000, 750)).resize((4000, 3000), Image.Resampling.BICUBIC)
            grain.save(content, "JPEG", quality=90)
        for index in range(files // classes):
            place = folder / "all" / ("train" if index % 5 else "test") / f"c{label}"
            place.mkdir(parents=True, exist_ok=True)
            if photos:  # Bytes after a JPEG's end make it another file, and cost no encoding.
                (place / f"{index}.jpg").write_bytes(content.getvalue() + index.to_bytes(4))
            else:
                tiny.picture(colour, rng).save(place / f"{index}.png", compress_level=1)
    (folder / "last").mkdir()
    for label in range(classes - classes // 10, classes):
        (folder / "last" / f"c{label}").symlink_to(folder / "all" / "train" / f"c{label}")


def commands(folder: Path, encoders: list[str]) -> dict[str, str]:
    model, images, chosen = folder / "model", folder / "all", ("--set", f"encoders={json.dumps(encoders)}")
    calls = {
        "learn": ("learn", model, images, *chosen),
        "learn again": ("learn", model, images),
        "predict": ("predict", model, images / "test"),
        "eval": ("eval", model, images),
        "info": ("info", model),
        "forget": ("forget", model, folder / "last"),
        "run": ("run", "--data", images, "--out", folder / "run", *chosen),
        "report": ("report", folder / "run", "--out", folder / "report.html"),
    }
    done = {name: processes.python("-m", "jaxcil", *call, cache=folder / "cache") for name, call in calls.items()}
    return {name: f"{each.seconds:.1f} s, {each.peak_gib:.1f} GiB" for name, each in done.items()}


def methods(folder: Path, encoders: list[str]) -> dict[str, str]:
    import jaxcil

    os.environ["JAXCIL_CACHE"], figures = str(folder / "another cache"), {}

    def timed(method: Callable[..., Any], *arguments: object) -> Any:
        started, result = time.perf_counter(), method(*arguments)
        figures[f"Classifier.{method.__name__}"] = f"{time.perf_counter() - started:.1f} s"
        return result

    timed(timed(jaxcil.Classifier(encoders=encoders).learn, folder / "all").save, folder / "another model")
    model = timed(jaxcil.Classifier.load, folder / "another model")
    timed(model.predict, folder / "all" / "test")
    timed(model.evaluate, folder / "all")
    timed(model.scores, folder / "all" / "test")
    timed(model.forget, folder / "last")
    timed(model.retire, "c0")
    return figures


def main() -> None:
    for size in sys.argv[1:] or SIZES:
        files, classes, *photos = size.split(":")
        with tempfile.TemporaryDirectory() as temporary:
            write_images(folder := Path(temporary), int(files), int(classes), bool(photos))
            encoders = [tiny.write_vit(folder / "vit"), tiny.write_clip(folder / "clip")]
            for measure in (commands, methods):
                for name, figure in measure(folder, encoders).items():
                    print(size, name, figure, sep="\t", flush=True)


if __name__ == "__main__":
    main()
