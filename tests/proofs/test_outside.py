"""What methods from other packages rely on: cache keys, saved states, additions, and configuration."""

import importlib
import json
import sys
from typing import NamedTuple
from unittest import mock

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from jaxcil import Classifier, methods, provenance, trees, yaml_text
from jaxcil.encoders.checkpoint import Checkpoint
from jaxcil.errors import UsageError
from jaxcil.methods.base import Method
from jaxcil.methods.baselines import Aper
from jaxcil.trees import Learning
from tests.proofs import reference
from tests.proofs.lessons import LABELS, TEST, TRAIN
from tests.support import command_line, image_encoder, relative_error

EDITED = """
import dataclasses
from jaxcil.encoders.image import Network
from jaxcil.methods.baselines import Means
from edited_part import scaled

@dataclasses.dataclass(frozen=True)
class Scaled(Network):
    def __call__(self, *arguments):
        return scaled(super().__call__(*arguments))

class Edited(Means):
    name = "edited"

    def open_encoder(self, index, context):
        plain = super().open_encoder(index, context)
        return dataclasses.replace(plain, network=Scaled(plain.tower, plain.network.view))
"""


@pytest.fixture(autouse=True)
def own_registry():
    with mock.patch.dict(methods._REGISTERED):
        yield


def test_an_edit_to_an_imported_module_reaches_the_features_and_the_results(colours, vit, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "edited.py").write_text(EDITED)

    def run(expression, out):
        (tmp_path / "edited_part.py").write_text(f"def scaled(features):\n    return {expression}\n")
        methods.register(importlib.import_module("edited").Edited)
        try:
            options = ["--method=edited", "--tasks=1", f"--set=encoders={vit}", "--out", tmp_path / out]
            return command_line("run", "--data", colours, *options)
        finally:
            del sys.modules["edited"], sys.modules["edited_part"]

    run("0 * features + 1", "old"), run("features", "new")
    old, new = (json.loads((tmp_path / out / "results.json").read_text()) for out in ("old", "new"))
    assert old["last"] < 50 and new["last"] == 100 and old["source"] != new["source"]
    mixed = run("features", "old")
    assert mixed.returncode and "method's code" in " ".join(mixed.stderr.split())


def test_only_outside_code_has_a_digest_and_code_without_a_file_never_shares_one():
    assert {provenance.source_digest(kind) for kind in methods.BUILT_IN} == {None}
    first, second = (type("Typed", (Aper,), {"__module__": "a_notebook"}) for _ in range(2))
    assert provenance.source_digest(first) != provenance.source_digest(second)


class Boosted(Aper):
    name = "boosted"

    boost: float = 1

    @property
    def rates(self):
        return [self.boost * rate for rate in super().rates]


def test_a_subclass_setting_never_meets_the_cached_tuning_of_another_value(tiny_settings):
    def tuned(boost):
        settings = tiny_settings["aper"] | {"boost": boost, "optimizer": "adamw"}
        return Classifier("boosted", **settings).learn(TRAIN, LABELS).state.additions

    methods.register(Boosted)
    plain, boosted = tuned(1), tuned(5)
    with pytest.raises(AssertionError):
        chex.assert_trees_all_close(plain, boosted, atol=1e-3)
    with mock.patch("jaxcil.training.loop.train", side_effect=AssertionError):
        chex.assert_trees_all_equal(tuned(5), boosted)


KEYS = st.sampled_from(["gram", "inv_gram", "basis", "a/b", "a", "b", "", "0", "outline.json", "__metadata__"])
ARRAYS = arrays.arrays(
    st.sampled_from(["float32", "float64", "int64", "uint8", "bool"]),
    arrays.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3),
)
STATES = st.recursive(
    ARRAYS | ARRAYS.map(np.transpose) | st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda parts: (
        st.lists(parts, max_size=3)
        | st.lists(parts, max_size=3).map(tuple)
        | st.dictionaries(KEYS, parts, max_size=4)
        | st.dictionaries(st.integers(0, 2), parts)
    ),
)


class Parts(NamedTuple):
    shown: object
    kept: Learning[object]


def described(node):
    if isinstance(node, np.ndarray):
        return node.dtype, node.shape, node.tobytes()
    if isinstance(node, dict):
        return [(key, described(part)) for key, part in node.items()]
    return type(node), list(map(described, node)) if isinstance(node, list | tuple) else repr(node)


def test_any_state_comes_back_as_it_was_saved_and_scoring_reads_only_its_own_part(tmp_path):
    learned, scored = [], []

    @methods.register
    class Keeper(Method):
        name = "keeper"

        def learn(self, state, examples, context):
            return learned[-1]

        def scores(self, state, examples, context):
            scored.append(state)
            return np.zeros((len(examples), 1))

        def restore(self, saved):
            return Parts(**saved)

    @given(STATES, STATES)
    def check(shown, kept):
        learned.append(Parts(shown, kept))
        Classifier("keeper").learn(TRAIN[:1], ["a"]).save(tmp_path / "model", overwrite=True)
        model = Classifier.load(tmp_path / "model")
        model.scores(TEST[:1])
        assert described(scored[-1]) == described(Parts(shown, None))
        assert described(model.state) == described(learned[-1])

    check()


def test_a_state_that_cannot_be_saved_names_the_part():
    with pytest.raises(UsageError, match="seen is a set"):
        trees.pack({"seen": {1, 2}})


@pytest.mark.parametrize(
    ("additions", "unknown"),
    [
        ({"block_99": {}}, "block_99"),
        ({"block_0": {"mlp": {}}}, "mlp"),
        ({"block_0": {"query": {"dwon": {}}}}, "dwon"),
        ({"block_0": {"prefix": {"query": {}}}}, "query"),
        ({"weights": {"head": {}}}, "head"),
    ],
)
def test_additions_that_nothing_would_read_are_refused(vit, additions, unknown):
    encoder = image_encoder(Checkpoint(vit))
    with pytest.raises(UsageError, match=f"no place '{unknown}'"):
        encoder.network(encoder.weights, additions, TEST)


def test_low_rank_terms_on_every_linear_layer_equal_merged_weights(vit):
    encoder, merged, rng = image_encoder(Checkpoint(vit)), reference.read_vit(vit), np.random.default_rng(0)
    additions = {"block_0": {}, "block_1": {}}
    for block, places in additions.items():
        layers = merged[block]["attention"] | {f"mlp_{name}": layer for name, layer in merged[block]["mlp"].items()}
        for place, layer in layers.items():
            up, down = (0.2 * rng.standard_normal((size, 2), np.float32) for size in layer["weight"].shape)
            places[place], layer["weight"] = (
                {"down": {"weight": down.T}, "up": {"weight": up}},
                layer["weight"] + up @ down.T,
            )
    features = jax.jit(encoder.network)(encoder.weights, additions, TEST)
    assert len(places) == 6 and relative_error(features, [reference.vit(merged, image)[0] for image in TEST]) < 1e-5


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{at + 1}: &a{at + 1} [{f'*a{at}, ' * 9}]\n" for at in range(9))


@pytest.mark.parametrize("text", ["[" * 600 + "]" * 600, ALIASES, "&a [*a]"], ids=["deep", "aliases", "endless"])
def test_yaml_that_would_not_end_is_refused(text):
    with pytest.raises(UsageError, match=r"the file has more than 32 levels or 1,000,000 values"):
        yaml_text.load(text, "the file")


def test_ordinary_aliases_are_read():
    assert yaml_text.load("a: &both [1, 2]\nb: *both", "the file") == {"a": [1, 2], "b": [1, 2]}


def test_the_method_is_no_setting_of_learn(colours, tmp_path):
    result = command_line("learn", tmp_path / "model", colours, "--set", "method=vila")
    assert result.returncode and "--method" in result.stderr and not (tmp_path / "model").exists()
