import shutil
import tarfile
import zipfile

import pytest

from jaxcil.data import archives, given, open_source
from jaxcil.data.batches import ahead
from jaxcil.errors import JaxcilError
from tests.data.making import found, image, write
from tests.data.test_sources import contents, dots, write_parquet


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar", "zstdtar"])
def test_an_archive_reads_as_its_folder_does(colours, tmp_path, kind):
    archive = shutil.make_archive(tmp_path / "packed", kind, colours.parent, colours.name)
    packed, plain = open_source(archive), open_source(colours)
    assert list(map(contents, packed)) == list(map(contents, plain))
    assert contents(open_source(f"{archive}/{colours.name}/test").train) == contents(plain.test)
    in_threads = ahead(lambda example: example.load().tobytes(), packed.train.examples * 3)
    assert list(in_threads) == [pixels for *_, pixels in contents(plain.train)] * 3
    assert (len(list(given.stream(archive))), len(given.to_forget(archive, None))) == (84, 60)


def test_tables_and_parquet_files_in_an_archive(tmp_path):
    members = {"x/images/1.png": image(), "x/images/2.png": image(), "x/labels.csv": "id,label\n1,a\n2,b"}
    path = zipped(tmp_path / "download", members)
    assert found(path) == found(path / "x" / "labels.csv") == ("a:1 b:2", None)
    shard = write_parquet(tmp_path / "train.parquet", dots(2), ["a", "b"]).read_bytes()
    assert open_source(zipped(tmp_path / "p.zip", {"data/train.parquet": shard})).train.classes == ["a", "b"]


@pytest.mark.parametrize("encoding", ["cp437", "utf-8"])
def test_names_from_windows_and_macos(tmp_path, encoding):
    name = "rosé".encode(encoding)
    blank = "x" * len(name)
    members = {f"set\\{blank}\\1.png": image(), "/set/../b/2.png": image(), "__MACOSX/set/b/._2.png": "fork"}
    path = zipped(tmp_path / "a.zip", members)
    path.write_bytes(path.read_bytes().replace(blank.encode(), name))
    assert found(path) == ("b:2 rosé:1", None)


def test_links_in_a_tar_file_stay_inside_it(tmp_path):
    root = write(tmp_path / "photos", "a/1.png b/2.png ../outside.png")
    (root / "b" / "3.png").hardlink_to(root / "a" / "1.png")
    (root / "b" / "4.png").symlink_to("../a/1.png")
    (root / "b" / "5.png").symlink_to(tmp_path / "outside.png")
    first, _, hard, soft, outside = open_source(shutil.make_archive(tmp_path / "p", "tar", root)).train.examples
    assert first.digest == hard.digest == soft.digest
    assert "no file in the archive" in outside.fault


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_cut_archive_is_refused(colours, tmp_path, kind):
    path = tmp_path / shutil.make_archive(tmp_path / "packed", kind, colours)
    size = path.stat().st_size // 2
    if kind == "tar":  # Between two members, where nothing looks amiss.
        with tarfile.open(path) as archive:
            size = archive.getmembers()[20].offset
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(JaxcilError, match="damaged or incomplete"):
        open_source(path)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_MEMBERS", "members"), ("MAX_UNPACKED", "GB"), ("SMALL", "times its size")]
)
def test_limits(tmp_path, monkeypatch, kind, limit, message):
    root = write(tmp_path / "photos", "a/1.png b/2.png", zeros=bytes(2**21))
    path = shutil.make_archive(tmp_path / "packed", kind, root)
    assert found(path) == ("a:1 b:2", None)
    monkeypatch.setattr(archives, limit, 2)
    with pytest.raises(JaxcilError, match=f"more than .*{message}"):
        open_source(path)
