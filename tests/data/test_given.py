"""What a program may hand over as images and as labels."""

import io
import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageSequence

from jaxcil.data import Dataset, from_memory, given
from jaxcil.data.examples import Split
from jaxcil.errors import JaxcilError, UsageError
from tests import tiny

FRAMES = np.random.default_rng(0).integers(256, size=(5, 9, 7, 3), dtype=np.uint8)
FILES = [tiny.png(Image.fromarray(frame)) for frame in FRAMES]


def shown(examples):
    return [np.asarray(example.load()).tolist() for example in list(examples)]


def refilled_array():
    buffer = np.empty_like(FRAMES[0])
    for frame in FRAMES:
        buffer[:] = frame
        yield buffer


def repainted_picture():
    canvas = Image.new("RGB", (7, 9))
    for frame in FRAMES:
        canvas.paste(Image.fromarray(frame))
        yield canvas


def pages():
    first, *rest = map(Image.fromarray, FRAMES)
    first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=rest)
    return ImageSequence.Iterator(Image.open(file))


def closed_pictures():
    for content in FILES:
        yield (picture := Image.open(io.BytesIO(content)))
        picture.close()


def rewritten_file():
    file = io.BytesIO()
    for content in FILES:
        file.seek(0)
        file.truncate(file.write(content))
        yield file


@pytest.mark.parametrize("frames", [refilled_array, repainted_picture, pages, closed_pictures, rewritten_file])
def test_each_frame_of_an_iterator_stays_its_own(frames):
    sound = from_memory(FILES if frames is rewritten_file else FRAMES)
    for examples in (list(given.stream(frames())), from_memory(frames()), from_memory(frames(), range(5))):
        assert shown(examples) == FRAMES.tolist()
        assert [example.digest for example in examples] == [example.digest for example in sound]


def test_a_stream_takes_one_frame_for_each_example():
    counter = itertools.count()
    examples = given.stream(FRAMES[0] for _ in counter)
    assert [next(examples).name for _ in range(3)] == ["image 0", "image 1", "image 2"]
    assert next(counter) == 3


def test_one_unread_picture_may_stand_many_times_in_a_list():
    content = tiny.png(tiny.picture((99, 99, 99), np.random.default_rng(0), (600, 600)))
    examples = from_memory([Image.open(io.BytesIO(content))] * 8)
    assert {(example.digest, example.fault) for example in examples} == {(examples[0].digest, None)}


@pytest.mark.parametrize("library", ["numpy", "jax", pytest.param("torch", marks=pytest.mark.extras)])
def test_arrays_of_any_library_and_channel_order(library):
    array = {"numpy": np.asarray, "jax": jnp.asarray}.get(library) or pytest.importorskip("torch").tensor
    planes, greys = FRAMES.transpose(0, 3, 1, 2), FRAMES[..., :1].repeat(3, axis=3)
    for images, labels, expected in [
        (array(FRAMES[0]), None, FRAMES[:1]),
        (array(FRAMES), None, FRAMES),
        (array(planes), None, FRAMES),
        ([array(planes[0])], None, FRAMES[:1]),
        (array(planes[0]), ["a"], FRAMES[:1]),
        (array(FRAMES[0, ..., 0]), None, greys[:1]),
        (array(FRAMES[:1, ..., 0]), None, greys[:1]),
        (array(FRAMES[..., 0]), None, greys),
        (array(FRAMES[:3, ..., 0]), [1, 2, 3], greys[:3]),
    ]:
        assert shown(from_memory(images, labels)) == expected.tolist()
    for labels in (array([0, 7]), array([0.0, 7.0]), array([[0], [7]]), list(array([0, 7]))):
        assert [example.label for example in from_memory(FRAMES[:2], labels)] == ["0", "7"]


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((3, 9, 7), np.uint8), r"one image or 3 grey ones. Give \[array\]"),
        (np.zeros((4, 9, 7), np.uint8), "one image or 4 grey ones"),
        (np.zeros((64, 64, 13), np.uint8), "one image or 64 grey ones"),
        (FRAMES[0] / 255, r"float64 of shape \[9, 7, 3\]"),
        ([FRAMES], r"uint8 of shape \[5, 9, 7, 3\]"),
        ([(FRAMES[0], "red")], "image 0 is of type tuple"),
        (None, "of type NoneType"),
        (io.StringIO("text"), 'open as "rb"'),
    ],
)
def test_what_is_not_plainly_images_is_refused(images, message):
    with pytest.raises(UsageError, match=message):
        from_memory(images)


def test_labels_name_their_class_whatever_their_type():
    labels = [np.int8(1), 2.0, np.float32(0.1), "é".encode(), np.bytes_(b"x"), "2.0", True]
    classes = [example.label for example in from_memory([FRAMES[0]] * 7, labels)]
    assert classes == ["1", "2", "0.1", "é", "x", "2.0", "True"]
    for labels in ([None], [np.nan], jnp.array([np.nan]), np.eye(1, 3), [(1, 2)], "a", b"a", 1, jnp.array(1)):
        with pytest.raises(UsageError, match="label"):
            from_memory(FRAMES[:1], labels)


def test_bytes_and_open_files_are_one_image_each(tmp_path):
    content = FILES[0]
    (path := tmp_path / "upload").write_bytes(content)
    with path.open("rb") as file:
        file.seek(3)
        for image in (content, bytearray(content), memoryview(content), io.BytesIO(content), file):
            assert shown(given.stream(image)) == FRAMES[:1].tolist()
            assert {example.digest for example in from_memory([image, path, image])} == {from_memory(path)[0].digest}
        assert (from_memory(file)[0].name, file.tell()) == (str(path), 3)
    with pytest.raises(UsageError, match="closed file"):
        from_memory(file)
    assert from_memory(b"<html>")[0].fault.startswith("image 0 is not an image")


def test_a_test_split_without_labels_is_not_replaced_by_the_training_split(monkeypatch):
    train = Split(from_memory(FRAMES[:1], ["a"]), ["a"])
    monkeypatch.setattr(given, "open_source", lambda _: Dataset(train, Split([], [])))
    with pytest.raises(JaxcilError, match="test split of photos has no labels"):
        given.labelled("photos", None, test=True)


def test_forgetting_takes_all_images_of_a_folder_whose_layout_is_refused(tmp_path):
    for place, content in zip(["train/a", "train/b", "other", "more"], FILES, strict=False):
        (tmp_path / place).mkdir(parents=True)
        (tmp_path / place / "0.png").write_bytes(content)
    with pytest.raises(JaxcilError):
        given.labelled(tmp_path, None)
    assert sorted(shown(given.to_forget(tmp_path, None))) == sorted(FRAMES[:4].tolist())
