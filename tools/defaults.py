"""Measure the default method beside that of 0.1.0 and beside logistic regression, and print the table for the docs.

Each source needs a training and a test split. Features are cached, so only the first run takes long.
"""

import argparse
import collections
import json
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import processes
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from jaxcil import Classifier, yaml_text
from jaxcil.data import Example, open_source
from jaxcil.heads.fusion import unit
from jaxcil.methods.analytic import Analytic
from jaxcil.model.outcomes import Evaluation, Prediction

SIZES = {"one image a class": 1, "five": 5, "all images": None}
PROBE_ALPHA = 0.01  # scikit-learn's default of 1 is far too strong for features of unit length.


def draws(train: Sequence[Example], shots: int | None, count: int) -> Iterator[list[Example]]:
    for seed in range(count if shots else 1):
        pools = collections.defaultdict(list)
        for at in np.random.default_rng(seed).permutation(len(train)):
            pools[train[at].label].append(train[at])
        yield [example for pool in pools.values() for example in pool[:shots]]


def judged(confidences: np.ndarray, classes: Sequence[str], test: Sequence[Example]) -> Evaluation:
    predictions = [Prediction("", classes[row.argmax()], row.max(), []) for row in confidences]
    return Evaluation.of([example.label for example in test], predictions, {})


def contenders(train: list[Example], test: Sequence[Example], shared: Classifier) -> dict[str, Evaluation]:
    """`shared` lends its weights to all."""

    def scored(names: dict[str, str] | None = None, **settings: object) -> Evaluation:
        model = Classifier(**settings)
        model.checkpoints = shared.checkpoints
        model.learn_task(train, model.context(), names)
        return judged(model.method.confidences(model.scores(test)), list(model.classes), test)

    labels = sorted({example.label for example in train})
    japanese = yaml_text.names(Path(__file__).with_name("japanese.yaml"))
    misnamed = {
        "numbered": {label: str(number) for number, label in enumerate(labels)},
        "shuffled": dict(zip(labels, np.random.default_rng(0).permutation(labels).tolist(), strict=True)),
        "Japanese": {label: japanese.get(label, label) for label in labels},
    }
    results = {"now": scored(), "0.1.0": scored(**Analytic.legacy), "no names": scored(text_weight=0)}
    results |= {kind: scored(names) for kind, names in misnamed.items()}
    context = shared.context()
    for name, index in {"SigLIP 2 probe": 1, "ViT probe": 0}.items():
        encoder = Analytic.parse({"image_size": None}).open_encoder(index, context)
        known, unseen = (unit(context.features(encoder, part)) for part in (train, test))
        probe = LogisticRegression(alpha=PROBE_ALPHA, max_iter=1000).fit(known, [example.label for example in train])
        results[name] = judged(softmax(probe.predict_log_proba(unseen), axis=1), probe.classes_.tolist(), test)
    return results


def accuracy_table(sets: dict[str, tuple[Sequence[Example], Sequence[Example]]], count: int) -> None:
    print(f"| Training images | Model | {' | '.join(sets)} | Mean | Calibration error |")
    print(f"|---|---|{'--:|' * (len(sets) + 2)}")
    shared = Classifier()
    for size, shots in SIZES.items():
        runs = [
            [contenders(drawn, test, shared) for drawn in draws(train, shots, count)] for train, test in sets.values()
        ]
        for name in runs[0][0]:
            means = [statistics.mean(run[name].accuracy for run in each) for each in runs]
            error = np.mean([[run[name].calibration_error for run in each] for each in runs])
            cells = " | ".join(f"{value:.1f}" for value in (*means, statistics.mean(means), error))
            print(f"| {size} | {name} | {cells} |", flush=True)


def cost_table(
    sets: dict[str, tuple[Sequence[Example], Sequence[Example]]], old: str, images: int, folder: Path
) -> None:
    """Each command is a new process with no cached feature. A first call has compiled its code."""

    def written(name: str, examples: Sequence[Example]) -> Path:
        for number, example in enumerate(examples):
            (place := folder / name / example.label).mkdir(parents=True, exist_ok=True)
            example.load().save(place / f"{number}.png", compress_level=1)
        return folder / name

    def seconds(side: str, *command: object) -> float:
        cache, executable = folder / f"cache-{side}", old if side == "old" else None
        for features in cache.glob("features*"):
            features.unlink()
        return processes.python("-m", "jaxcil", *command, cache=cache, executable=executable).seconds

    def show(work: str, before: float, now: float) -> None:
        print(f"| {work} | {before:.1f} | {now:.1f} | {before / now:.2f} |", flush=True)

    def megabytes(model: str, pattern: str = "**/*") -> float:
        return sum(path.stat().st_size for path in (folder / model).glob(pattern) if path.is_file()) / 1e6

    print("\n| Work | 0.1.0 | Now | Ratio |\n|---|--:|--:|--:|")
    most = max((train for train, _ in sets.values()), key=lambda train: len({example.label for example in train}))
    few, many = written("few", most[:8]), written("many", next(train for train, _ in sets.values())[:300])
    for side in ("old", "new"):
        seconds(side, "learn", folder / f"warm-{side}", few), seconds(side, "predict", folder / f"warm-{side}", few)
    show("`learn` on 300 images, seconds", *(seconds(side, "learn", folder / side, many) for side in ("old", "new")))
    one = sorted(written("one", next(iter(sets.values()))[1][:1]).glob("*/*"))[0]
    times = [[seconds(side, "predict", folder / side, one) for side in ("old", "new")] for _ in range(4)]
    show("`predict` on one image, seconds", *np.median(times[1:], axis=0))
    for name, (train, test) in sets.items():
        Classifier().learn(train).save(folder / f"model-{name}")
        unseen = written(name, [test[at] for at in np.random.default_rng(0).permutation(len(test))[:images]])
        # The old model's time does not depend on what it has learned.
        pair = (
            seconds("old", "predict", folder / "old", unseen),
            seconds("new", "predict", folder / f"model-{name}", unseen),
        )
        show(f"`predict` on {min(images, len(test))} images of {name}, seconds", *pair)
    Classifier().learn(next(draws(most, 1, 1))).save(folder / "small")
    classes = len(json.loads(next(folder.glob("small/*/manifest.json")).read_text())["classes"])
    show(
        f"What `predict` reads of {classes} classes, MB",
        *(megabytes(each, "*/scoring/**/*") for each in ("old", "small")),
    )
    show(f"A whole model of {classes} images, MB", megabytes("old"), megabytes("small"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path, help="`learn` is timed on the first")
    parser.add_argument("--train", type=int, default=700, help="use the first so many training images of each")
    parser.add_argument("--test", type=int, default=500, help="and test images")
    parser.add_argument("--draws", type=int, default=3, help="of the few images; 0 leaves out accuracy")
    parser.add_argument("--old", metavar="PYTHON", help="an interpreter with jaxcil 0.1.0, to time commands against")
    parser.add_argument("--images", type=int, default=1000, help="the most that `predict` is timed on")
    args = parser.parse_args()
    opened = {source.name: open_source(source) for source in args.sources}
    sets = {name: (train.examples[: args.train], test.examples[: args.test]) for name, (train, test) in opened.items()}
    if args.draws:
        accuracy_table(sets, args.draws)
    if args.old:
        with tempfile.TemporaryDirectory() as folder:
            cost_table(sets, args.old, args.images, Path(folder))


if __name__ == "__main__":
    main()
