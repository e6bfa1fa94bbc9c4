import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcil.data import from_memory
from jaxcil.errors import JaxcilError
from jaxcil.progress import silent
from jaxcil.store.writer import Writer
from jaxcil.training import loop
from jaxcil.training import step as steps


@dataclasses.dataclass(frozen=True)
class Ratio:
    """A loss that is not a mean over images."""

    def terms(self, trained, frozen, pixels, labels, keys):
        values = pixels.reshape(len(pixels), -1) / 255 @ trained["w"]
        return jnp.stack([(values - labels) ** 2, jnp.exp(values)], axis=1)

    def loss(self, means):
        return means[0] / means[1]


PIXELS = np.random.default_rng(0).integers(256, size=(11, 2, 2, 3), dtype=np.uint8)
LABELS = np.arange(11) % 3
START = {"w": np.linspace(-0.2, 0.2, 12, dtype=np.float32)}


@pytest.mark.parametrize("microbatch", [1, 3, 16])
def test_pieces_and_padding_do_not_change_a_ratio_of_means(microbatch):
    def whole(trained):
        return Ratio().loss(Ratio().terms(trained, None, PIXELS, LABELS, None).mean(axis=0))

    batch = steps.pack(PIXELS, LABELS, 16, microbatch)
    loss, gradient = steps.loss_and_gradient(Ratio(), START, None, batch, jax.random.key(0))
    np.testing.assert_allclose(loss, whole(START), rtol=1e-5)
    np.testing.assert_allclose(gradient["w"], jax.grad(whole)(START)["w"], rtol=1e-4)


def train(view, rate=0.01, scratch=None, **plan):
    data = loop.TrainingSet(from_memory(PIXELS), LABELS, view)
    plan = loop.Plan(steps.Optimizer("sgd"), [rate] * 3, batch_size=4, microbatch=4, seed=0)._replace(**plan)
    scratch = scratch and loop.Scratch(scratch, Writer())
    trained = loop.train(
        Ratio(), START, None, data, plan, types.SimpleNamespace(scratch=scratch, progress=silent, watch=None)
    )
    if scratch:
        scratch.writer.wait()
    return trained


def test_each_epoch_shows_every_image_once_with_fresh_randomness():
    seen = []

    def view(image, rng):
        seen.append((image.tobytes(), rng.random()))
        return np.asarray(image)

    train(view)
    assert sorted(content for content, _ in seen) == sorted(3 * [image.tobytes() for image in PIXELS])
    assert len({draw for _, draw in seen}) == 33


@pytest.mark.parametrize(("batch_size", "each_epoch"), [(4, 8), (11, 11), (16, 11)])
def test_a_short_last_batch_is_dropped_unless_it_is_the_only_one(batch_size, each_epoch):
    seen = []
    train(lambda image, rng: seen.append(image) or np.asarray(image), batch_size=batch_size, drop_last=True)
    assert len(seen) == 3 * each_epoch


def test_finished_training_is_not_repeated(tmp_path):
    first = train(lambda image, rng: np.asarray(image), scratch=tmp_path)
    again = train(lambda image, rng: pytest.fail("an image was decoded"), scratch=tmp_path)
    np.testing.assert_array_equal(again["w"], first["w"])
    assert not np.array_equal(first["w"], START["w"])


def test_divergence_is_reported():
    with pytest.raises(JaxcilError, match="learning_rate"):
        train(lambda image, rng: np.asarray(image), rate=-1e9)
