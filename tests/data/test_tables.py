import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxcil.data import open_source
from jaxcil.errors import JaxcilError
from tests.data.making import found, write

IMAGES = "images/1.png images/2.png images/3.png"
PLAIN = "path,label\nimages/1.png,cat\nimages/2.png,dög\nimages/3.png,cat\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", PLAIN),
        ("labels.csv", PLAIN.encode("utf-8-sig")),
        ("labels.csv", PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16")),
        ("labels.CSV", "sep=;\n" + PLAIN.replace(",", ";")),
        ("labels.csv", "My photos,\n,\n" + PLAIN.replace(",", " , ") + ",\n\n"),
        ("labels.csv", PLAIN.replace("images/", ".\\images\\")),
        ("labels.csv", PLAIN.replace("images/", "C:\\Users\\me\\images\\")),
        ("labels.csv", PLAIN.replace("images/", "").replace(".png", ".PNG")),
        ("labels.csv", PLAIN.removeprefix("path,label\n")),
        ("labels.csv", PLAIN + PLAIN),
        ("meta/labels.tsv", PLAIN.replace(",", "\t").replace("images", "../images")),
        ("meta/labels.csv", PLAIN),
        ("labels.csv", "file,animal,Remarks\n1.png,cat,blurred\n2.png,dög\n3.png,cat,,\n"),
        ("labels.csv", "id,animal\n1,cat\n2,dög\n3,cat\n"),
        ("labels.csv", ",image_id,label,class_name,width\n0,1,1,cat,3\n1,2,2,dög,2\n2,3,1,cat,1\n"),
        ("labels.csv", "file, cat, dög\n1.png, 1, 0\n2.png, 0, 1.0\n3.png, 1, 0\n"),
        ("labels.csv", b"path,label,by\n1.png,cat,Ren\xe9\n2.png,d\xc3\xb6g,\n3.png,cat,\n"),
        ("a.jsonl", '{"f": "1.png", "c": "cat"}\n\n{"c": "d\\u00f6g", "f": "2.png"}\n{"f": "3.png", "c": "cat"}'),
    ],
)
def test_tables_as_people_save_them(tmp_path, name, content):
    write(tmp_path, IMAGES, **{name: content, "sample_submission.csv": "path,label\nimages/1.png,emu\n"})
    assert found(tmp_path) == found(tmp_path / name) == ("cat:1 cat:3 dög:2", None)


def test_a_parquet_file_of_paths_is_a_table(tmp_path):
    table = pa.table({"file_name": IMAGES.split(), "label": [0.0, float("nan"), 1.0]})
    pq.write_table(table, write(tmp_path, IMAGES) / "metadata.parquet")
    assert found(tmp_path) == ("0:1 1:3", None)


@pytest.mark.parametrize(
    ("images", "files", "test"),
    [
        (IMAGES, {"all.csv": "path,kind,Split\n1.png,a,Train\n2.png,b,train\n3.png,a,test"}, "a:3"),
        (IMAGES, {"all.csv": "path,label,is_valid\n1.png,a,False\n2.png,b,False\n3.png,a,True"}, "a:3"),
        ("train/a/1.png train/b/2.png test/3.png", {"test.csv": "file,label\n3.png,a"}, "a:3"),
        ("train/a/1.png train/b/2.png test/3.png", {"all.csv": "file,label\n1.png,a\n2.png,b\n3.png,a"}, "a:3"),
        ("train/1.png train/2.png test/a/3.png test/b/4.png", {"train.csv": "id,label\n1,a\n2,b"}, "a:3 b:4"),
        ("train/1.png train/2.png test/a/3.png", {"train/labels.csv": "file,label\n1.png,a\n2.png,b"}, "a:3"),
        ("x/train/1.png x/train/2.png x/val/b/3.png", {"labels.csv": "file,label\n1.png,a\n2.png,b"}, "b:3"),
        (IMAGES, {"train.csv": "id,label\n1,a\n2,b", "test.csv": "id,label\n3,a"}, "a:3"),
        (IMAGES, {"train.csv": "id,age,target\n1,5,a\n2,5,b", "test.csv": "id,age\n3,5"}, ""),
        (IMAGES, {"train.csv": "id,label\n1,a\n2,b", "test.csv": "id,label\n3,-1"}, ""),
        ("train/1.png train/2.png test/1.png", {"labels.csv": "path,label\ntrain/1.png,a\ntrain/2.png,b"}, ""),
        ("train_images/1.png train_images/2.png test_images/1.png", {"train.csv": "id,label\n1,a\n2,b"}, ""),
        (
            "train/1.png train/2.png test/1.png",
            {"all.csv": "file,label,set\n1.png,a,train\n2.png,b,train\n1.png,b,test"},
            "b:1",
        ),
        (
            "train/1.png train/2.png test/1.png",
            {"train/metadata.csv": "file_name,label\n1.png,a\n2.png,b", "test/metadata.csv": "file,label\n1.png,b"},
            "b:1",
        ),
        ("a/1.png b/2.png a/3.png", {"all.csv": "path,label,split\n1.png,a,train\n2.png,b,train\n3.png,a,val"}, "a:3"),
    ],
)
def test_splits_come_from_columns_tables_and_folders(tmp_path, images, files, test):
    assert found(write(tmp_path, images, **files)) == ("a:1 b:2", test)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,colour,shade\n1.png,red,dark\n2.png,red,light", "colour, shade.*SOURCE#colour"),
        ("path,class,species\n1.png,bird,emu\n2.png,bird,kea", "class, species"),
        ("path,text\n1.png,A cat sleeps\n2.png,A dog runs", "SOURCE#text"),
        ("path\n1.png\n2.png", "no column of labels"),
        ("path,labels\n1.png,\"['a', 'b']\"", "holds lists"),
        ("path,labels\n1.png,a b\n2.png,a\n3.png,b", "lists, such as 'a b'"),
        ("path,a,b\n1.png,1,1\n2.png,0,1", "marks 1.png as a, b"),
        ("path,label\n1.png,a\n1.png,b", "both 'a' and 'b'"),
        ("filename,class,xmin,ymin\n1.png,a,0,0", "for detection"),
        ("path,label\n1.png,dög".encode("cp1252"), "Save it as CSV UTF-8"),
        ("path,label\n1.png,a\n2.png,cat, tabby\n3.png,b", "more cells than the header"),
        ('path,label\n1.png,"a\n2.png,b\n3.png,b', "Check its quotes"),
        ("path,label,label\n1.png,a,b", "two columns named label"),
        ("path,label,split\n1.png,a,0\n2.png,a,1", "Write train and test"),
        ("path,label\nx.png,a", "No column of .*labels.csv names these images"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, content, message):
    with pytest.raises(JaxcilError, match=message):
        open_source(write(tmp_path, IMAGES, **{"labels.csv": content}))


def test_a_column_is_chosen_after_the_source(tmp_path):
    root = write(tmp_path / "set #1", IMAGES, **{"t.csv": "path,colour,shade\n1.png,red,dark\n2.png,red,light"})
    assert found(f"{root}#shade") == found(f"{root}/t.csv#shade") == ("dark:1 light:2", None)
    with pytest.raises(JaxcilError, match="Choose from: colour, shade"):
        open_source(f"{root}#size")


def test_a_missing_image_is_unreadable_and_is_not_taken_from_another_split(tmp_path):
    write(tmp_path, "train/2.png train/3.png test/1.png", **{"train.csv": "file,label\n1.png,a\n2.png,a\n3.png,b"})
    faults = [example.fault for example in open_source(tmp_path).train.examples if example.fault]
    assert faults == [f"1.png cannot be read: {tmp_path}/train.csv lists it, but it is not there."]


def test_a_name_that_fits_two_images_is_refused(tmp_path):
    write(tmp_path, "part1/1.png part2/1.png", **{"labels.csv": "file,label\n1.png,a"})
    with pytest.raises(JaxcilError, match=r"could be .*part1.*part2"):
        open_source(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        "path,label\n1.png,cat\n2.png,dog",
        "path,label\n1.png,7\n2.png,8\n3.png,7",
        "path,photographer\n1.png,me\n2.png,me",
        "path,label\n1.png,cat,and,more",
        "path,class,species\n1.png,pet,cat\n2.png,pet,dog",
        "path,class,xmin\n1.png,cat,0\n1.png,ball,5",
        b"\xff\x00\x01",
    ],
)
def test_class_folders_stand_beside_tables_that_agree_or_say_something_else(tmp_path, content):
    write(tmp_path, "cat/1.png dog/2.png cat/3.png", **{"index.csv": content})
    assert found(tmp_path) == ("cat:1 cat:3 dog:2", None)


@pytest.mark.parametrize(("column", "labels"), [("label", "dog cat dog"), ("pet", "cat dog dog"), ("kind", "x x y")])
def test_a_table_that_disagrees_with_class_folders_must_be_given_itself(tmp_path, column, labels):
    labels = labels.split()
    table = "path,{}\n1.png,{}\n2.png,{}\n3.png,{}".format(column, *labels)
    write(tmp_path, "cat/1.png dog/2.png cat/3.png", **{"labels.csv": table})
    with pytest.raises(JaxcilError, match="disagree"):
        open_source(tmp_path)
    assert sorted(found(tmp_path / "labels.csv")[0].split()) == sorted(f"{x}:{i}" for i, x in enumerate(labels, 1))
