"""Changing a model that has learned: renaming, retiring, forgetting, and knowing an image again."""

import collections
import io
import shutil

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from jaxcil import Classifier, JaxcilError
from jaxcil.data import open_source
from jaxcil.errors import UnreadableError
from jaxcil.locations import cache_folder
from tests.test_classifier import assert_alike


def images_of(colours, *classes, split="train"):
    paths = [path for name in classes for path in sorted((colours / split / name).iterdir())]
    return paths, [path.parent.name for path in paths]


def tagged(path, text="a caption"):
    """The same picture in a file with other bytes."""
    (info := PngImagePlugin.PngInfo()).add_text("Comment", text)
    Image.open(path).save(content := io.BytesIO(), "PNG", pnginfo=info)
    return content.getvalue()


def content_of(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("seed", range(6))
def test_any_history_equals_learning_its_outcome_afresh(colours, frozen, vit, seed, tmp_path):
    method, settings = ("means", {"encoders": vit}) if seed % 3 == 2 else ("analytic", frozen)
    rng, (anchor, *paths) = np.random.default_rng(seed), sorted(colours.glob("train/*/*"))[::3]
    model, labels, retired = Classifier(method, **settings).learn([anchor], ["anchor"]), {}, set()

    def in_any_form(chosen):
        return [(path, tagged(path, str(rng.random())), Image.open(path))[rng.integers(3)] for path in chosen]

    def some(items):
        return [item for item in items if rng.random() < 0.3]

    for step in ["learn", *rng.choice(["learn", "learn", "rename", "forget", "retire", "save"], 14)]:
        given = {}
        if step == "learn":  # This also relabels.
            given = {path: str(rng.choice(list("abcd"))) for path in some(paths)}
        elif step == "rename":
            moves = dict(zip("abcd", map(str, rng.permutation(list("abcd"))), strict=True))
            moving = some("abcd") + some("abcd")
            given = {path: moves[label] for path, label in labels.items() if label in moving}
        elif step == "forget" and (gone := some(labels)):
            model.forget(in_any_form(gone))
            labels = {path: label for path, label in labels.items() if path not in gone}
        elif step == "retire" and (classes := some(sorted(set(labels.values()) - retired))):
            model.retire(*classes)
            retired.update(classes)
        elif step == "save":
            model.save(tmp_path)
            model = Classifier.load(tmp_path)
        if given:
            model.learn(in_any_form(given), given.values())
        labels |= given
        retired = (retired - set(given.values())) & set(labels.values())
        counts = collections.Counter(label for label in labels.values() if label not in retired)
        assert model.classes == {"anchor": 1, **counts}, step
    afresh = Classifier(method, **settings).learn([anchor, *labels], ["anchor", *labels.values()])
    assert_alike(model, afresh.retire(*retired), colours)


def test_a_class_that_cannot_be_relabelled_can_be_renamed_but_not_split_or_joined(colours, frozen):
    paths, labels = images_of(colours, "red", "green")
    model = Classifier(**frozen | {"solver": "recursive"}).learn(paths, labels, names={"red": "a rose"})
    for wrong in (["green"] * 20, ["pink"] * 9 + ["red"] + labels[10:], ["both"] * 20):
        with pytest.raises(JaxcilError, match="Cannot relabel"):
            model.learn(paths, wrong)
    extra, renamed = [colours / "test/red/0.png"], ["green"] * 10 + ["Red"] * 10 + ["green"]
    change = model.learn(paths + extra, renamed).change
    assert (change.learned, change.relabelled, change.new_classes, change.removed_classes) == (1, 20, ["Red"], ["red"])
    assert_alike(model, Classifier(**frozen, weighting="equal").learn(paths + extra, renamed), colours)


def test_a_name_that_nearly_matches_a_class_is_refused(colours, frozen):
    model, new = Classifier(**frozen).learn(*images_of(colours, "red", "green")), [colours / "test/red/0.png"]
    for step in (model.learn, model.evaluate):
        with pytest.raises(JaxcilError, match=r"'red' and the class 'Red ' differ only"):
            step(new, ["Red "])


def test_a_retired_class_returns_as_if_it_had_stayed(colours, frozen, tmp_path):
    stayed, returned = (Classifier(**frozen).learn(colours, names={"yellow": "Alice Smith"}) for _ in range(2))
    returned.retire("yellow").save(tmp_path)
    assert b"yellow" not in content_of(tmp_path) and b"Alice" not in content_of(tmp_path)
    returned, again = Classifier.load(tmp_path), [colours / "test/yellow/0.png"]
    assert "yellow" not in dict(returned.predict(again, top=9)[0].top)
    assert returned.evaluate(colours / "train").learned == 50
    assert returned.learn(again, ["yellow"], names={"yellow": "Alice Smith"}).change.new_classes == ["yellow"]
    assert_alike(returned, stayed.learn(again, ["yellow"]), colours)


@pytest.mark.parametrize("method", ["analytic", "vila"])
def test_the_same_pixels_are_the_same_image(colours, frozen, small, method):
    settings = frozen if method == "analytic" else small | {"solver": "gram", "ridge": 0.5, "fit_view": "augmented"}
    model = Classifier(method, **settings).learn(*images_of(colours, "white", "black"))
    first, second = images_of(colours, "red")[0][:2]
    before = model.scores(first)
    assert model.learn([first, tagged(first), Image.open(first), second], ["red"] * 4).classes["red"] == 2
    assert not model.learn([np.asarray(Image.open(second))], ["red"]).change.happened
    assert model.evaluate([tagged(first, "other"), second, colours / "test/red/0.png"], ["red"] * 3).learned == 2
    assert model.learn([tagged(second)], ["black"]).classes == {"black": 11, "white": 10, "red": 1}
    np.testing.assert_allclose(
        model.forget([Image.open(first), tagged(second, "more")]).scores(first), before, atol=1e-3
    )


def test_one_changed_pixel_makes_another_image(colours, frozen):
    changed = np.array(picture := Image.open(colours / "test/red/0.png"))
    changed[0, 0, 0] ^= 1
    assert Classifier(**frozen).learn([picture], ["red"]).learn([changed], ["red"]).classes == {"red": 2}


def test_an_experiments_model_knows_copies_by_their_features(colours, frozen):
    model, red = Classifier(**frozen), images_of(colours, "red")[0]
    model.learn_task(open_source(colours).train.examples, model.context())
    assert model.learn([tagged(red[0]), colours / "test/red/0.png"], ["red"] * 2).change[:3] == (1, 0, 1)
    assert model.forget([Image.open(red[1])]).classes["red"] == 10


def test_knowing_pixels_takes_no_further_decoding(colours, vit):
    loads = collections.Counter()

    def counted(split):
        return [
            example._replace(load=lambda example=example: loads.update([example.name]) or example.load())
            for example in split.examples
        ]

    train, test = map(counted, open_source(colours)[:2])
    for _ in range(2):  # The second time, all comes from the cache.
        model = Classifier(encoders=vit, width=600).learn(train, [example.label for example in train])
        model.evaluate(test, [example.label for example in test])
    assert list(loads.values()) == [1] * 84


def test_forgetting_leaves_nothing_in_the_model_or_the_cache(colours, frozen, tmp_path):
    model, (paths, labels) = (
        Classifier(**frozen).learn(*images_of(colours, "red", "green")),
        images_of(colours, "yellow"),
    )
    model.learn(paths, labels, names={"yellow": "Alice Smith"}).save(tmp_path)
    model.learn([tagged(paths[0])], labels[:1])  # A copy, which is not at hand when the original is forgotten.
    examples, context = open_source(colours).train.examples, model.context()
    examples = [example for example in examples if example.label == "yellow"]
    rows = [row for encoder in model.predictor().encoders for row in context.features(encoder, examples)]
    in_cache = [row[:4].tobytes() for row in rows] + (digests := [example.digest for example in examples])
    assert all(trace in content_of(cache_folder()) for trace in in_cache)
    for _ in range(2):  # The second time, the features have to be computed.
        (model := Classifier.load(tmp_path)).forget(paths)
        assert not [trace for trace in in_cache if trace in content_of(cache_folder())]
        assert b"texts" not in content_of(cache_folder())
    model.save(tmp_path)
    assert not [trace for trace in [b"yellow", b"Alice", *digests] if trace in content_of(tmp_path)]


def test_forgetting_skips_unreadable_files_unless_they_may_have_been_learned(colours, frozen, tmp_path, caplog):
    model = Classifier(**frozen).learn(colours)
    for name in ("red", "green"):
        shutil.copytree(colours / "train" / name, tmp_path / name / name)
        (tmp_path / name / name / "half.png").write_bytes((colours / "test/red/0.png").read_bytes()[:500])
    assert "red" not in model.forget(tmp_path / "red").classes and "half.png" in caplog.text
    (tmp_path / "green/green/0.png").write_bytes(b"")
    with pytest.raises(UnreadableError, match=r"0\.png"):
        model.forget(tmp_path / "green")
    faults = []
    assert model.forget(tmp_path / "green", on_unreadable=faults.append).classes["green"] == 1 and len(faults) == 2
