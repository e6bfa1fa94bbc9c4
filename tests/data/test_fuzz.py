"""Whatever a source holds, it is read or refused in words."""

import contextlib
import random
import shutil

import pytest

from jaxcil.data import given, open_source
from jaxcil.errors import JaxcilError
from tests.data.making import image, write
from tests.data.test_sources import dots, write_parquet

FOLDERS = ["train", "test", "Val", "images", "masks", "data", "cat", "Cat", "dog", "seg_train", "é", "split", "1"]
HEADINGS = ["path", "label", "id", "split", "is_valid", "class", "", "xmin", "cat", "dog"]
CELLS = [
    "1.png",
    "2",
    "cat/1.png",
    "../1.png",
    "cat",
    "dog",
    "train",
    "test",
    "0",
    "1",
    "-1",
    "",
    '"',
    "[1]",
    "\0",
    "/",
]
CELLS += ["a/" + "x" * 300, "²", "\udcff"]


def outcome(source):
    with contextlib.suppress(JaxcilError):
        list(given.stream(source))
    try:
        dataset = open_source(source)
    except JaxcilError:
        return "refused"
    assert dataset.train.examples
    for split in filter(None, dataset):
        assert {example.label for example in split.examples} == set(split.classes) - {""}
        for example in split.examples:
            with contextlib.suppress(JaxcilError):
                example.load()
    return "read"


def random_table(rng):
    width, delimiter = rng.randint(1, 4), rng.choice(",;\t")
    rows = [rng.sample(HEADINGS, width), *(rng.choices(CELLS, k=width + (rng.random() < 0.1)) for _ in range(4))]
    text = "\n".join(map(delimiter.join, rows[rng.randint(0, 1) : rng.randint(1, 5)]))
    return text.encode(rng.choice(["utf-8", "utf-16"]), errors="surrogatepass")


def test_random_trees_and_tables(tmp_path):
    rng, outcomes = random.Random(0), set()
    for attempt in range(200):
        folders = rng.sample(FOLDERS, 4)
        paths = ["/".join([*rng.choices(folders, k=rng.randint(0, 3)), ""]) for _ in range(rng.randint(1, 6))]
        names = ["labels.csv", "train.csv", "test.tsv", "x.jsonl", "split/train.csv", "train.parquet"]
        tables = {rng.choice(["", *paths]) + name: random_table(rng) for name in rng.sample(names, rng.randint(0, 2))}
        root = write(tmp_path / str(attempt), [f"{path}{rng.randint(1, 2)}.png" for path in paths], **tables)
        outcomes |= {outcome(source) for source in (root, f"{root}#cat", *(root / name for name in tables))}
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "parquet", "csv", "jsonl"])
def test_damaged_files(tmp_path, kind):
    files = {"a.csv": "path,label\n1.png,a\n2.png,b\n", "a.jsonl": '{"path": "1.png", "label": "a"}\n' * 2}
    root = write(tmp_path / "photos", **{"images/1.png": image(), "images/2.png": image()}, **files)
    if kind == "parquet":
        path = write_parquet(tmp_path / "x.parquet", dots(2), [0, 1], ["a", "b"])
    else:
        path = root / (f"a.{kind}" if f"a.{kind}" in files else shutil.make_archive(tmp_path / "x", kind, root))
    assert outcome(path) == "read"
    rng, sound, outcomes = random.Random(0), path.read_bytes(), set()
    for _ in range(150):
        content = bytearray(sound[: rng.randint(1, len(sound))] if rng.random() < 0.2 else sound)
        for _ in range(rng.randint(1, 3)):
            content[rng.randrange(len(content))] = rng.randrange(256)
        path.write_bytes(content)
        outcomes.add(outcome(path))
    assert "refused" in outcomes
