"""Record what a release saves, for the tests that keep it opening.

With that release installed, and away from the checkout:

    python CHECKOUT/tests/released/record.py CHECKOUT/tests/released/format-N.zip

The archive holds the images and the tiny weights too, since a model knows both by their bytes. The weights lie in a
Hub cache, so that no path is recorded.
"""

import contextlib
import json
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

VIT, CLIP, BERT = "tiny/vit", "tiny/clip", "tiny/bert"
SETTINGS = {
    "encoders": VIT,
    "text_encoder": BERT,
    "templates": "a {}.",
    "width": 64,
    "rank": 4,
    "epochs": 2,
    "batch_size": 6,
    "incremental_batch_size": 6,
    "tuned_blocks": 1,
    "prompt_blocks": 1,
    "general_blocks": 1,
    "expert_blocks": 1,
    "components": 10,
}
OWN = {
    "analytic": {"encoders": [VIT, CLIP]},
    "vila": {"encoders": [VIT, CLIP]},
    "zero-shot": {"encoders": CLIP},
    "means": {"epochs": 0},
    "acil": {"epochs": 0},
    "coda-prompt": {"schedule": "constant", "batch_size": 8},
}


def record():
    tiny = runpy.run_path(str(Path(__file__).parent.parent / "tiny.py"))
    for name in ("vit", "clip", "bert"):
        (repository := Path(f"hub/models--tiny--{name}")).joinpath("snapshots").mkdir(parents=True)
        tiny[f"write_{name}"](repository / "snapshots" / ("a" * 40))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("a" * 40)
    tiny["write_colours"](Path("colours"), train=4, test=1)

    from jaxcil import Classifier, methods
    from jaxcil.experiments import loop
    from jaxcil.experiments.config import Experiment
    from jaxcil.training import step

    def of(*classes):
        paths = [path for name in classes for path in sorted(Path("colours/train", name).iterdir())]
        return paths, [path.parent.name for path in paths]

    expected, settings = {}, {}
    for method in methods.BUILT_IN:
        name = method.name
        settings[name] = {key: value for key, value in SETTINGS.items() if key in method.model_fields}
        settings[name] |= OWN.get(name, {})
        model = Classifier(name, **settings[name]).learn(*of("red", "white"), names={"red": "a rose"})
        model.learn(*of("black", "green")).retire("white").save(f"models/{name}")
        expected[name] = {
            "classes": list(model.classes.items()),
            "scores": model.scores("colours/test").tolist(),
            "confidences": [prediction.confidence for prediction in model.predict("colours/test")],
            "extended": model.learn(*of("dark_blue", "yellow")).scores("colours/test").tolist(),
        }

    experiment = Experiment(data="colours", method="privilege", tasks=2, settings=settings["privilege"])
    loop.run(experiment, "unbroken")
    expected["run"] = {
        "experiment": experiment.model_dump(mode="json", exclude_unset=True),
        "matrix": json.loads(Path("unbroken/results.json").read_text())["runs"][0]["matrix"],
        "scores": Classifier.load("unbroken/seed-1993/model").scores("colours/test").tolist(),
    }
    shutil.rmtree("unbroken")
    steps = iter([step.step] * 7 + [mock.Mock(side_effect=KeyboardInterrupt)])  # Four in the first task, then three.
    with contextlib.suppress(KeyboardInterrupt), mock.patch.object(step, "step", lambda *given: next(steps)(*given)):
        loop.run(experiment, "run", loop.Options(save_every=0))
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve().with_suffix("")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache, contextlib.chdir(folder):
        os.environ.update(HF_HUB_CACHE=f"{folder}/hub", HF_HUB_OFFLINE="1", JAXCIL_CACHE=cache)
        record()
        shutil.make_archive(str(archive), "zip")
