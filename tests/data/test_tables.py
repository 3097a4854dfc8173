import pytest

from hindsight_jax.data.config import DataConfig
from hindsight_jax.data.sources import open_source
from hindsight_jax.data.splits import open_splits
from hindsight_jax.errors import UserError


@pytest.fixture
def read(write_images):
    root = write_images(["x/a.png", "é.png"])

    def read(text):
        (root / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return open_source(str(root / "labels.csv"), labels="required")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nx/a.png,dog\né.png,cat\n",
        '\ufeff"File name";"Class";;\r\nx\\a.png;dog;;\r\n;;;\r\n./é.png; cat\xa0;;\r\n',
        "Photo\nTaken in May, mostly\n\nlabel\tnotes\timage\ndog\t\tx/a.png\ncat\tblurry\té.png",
        "sep=,\rpath,label\rx/a.png,dog\rpath,label\re\u0301.png,cat\rx/a.png,dog",
        "x/a.png,dog\né.png,cat",
        "path,cat,dog\nx/a.png,0,1\né.png,TRUE,",
    ],
)
def test_spellings_of_one_table(read, text, tmp_path):
    source = read(text)
    assert (source.classes, source.labels().tolist()) == (("cat", "dog"), [1, 0])
    assert source.read([0, 1])[0] == [f"{tmp_path}/photos/x/a.png", f"{tmp_path}/photos/é.png"]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nx/a.png,dog;cat\né.png,",
        'path,labels\nx/a.png,"dog, cat"\né.png,',
        "path,tags\nx/a.png,dog\né.png,\nx/a.png,cat",
        "path,cat,dog\nx/a.png,1,1\né.png,0,0",
    ],
)
def test_several_labels(read, text):
    source = read(text)
    assert source.multilabel and source.classes == ("cat", "dog")
    assert source.labels().tolist() == [[True, True], [False, False]]


def test_a_comma_within_one_class(read):
    assert read('path,label\nx/a.png,"tench, Tinca"\né.png,cat').classes == ("cat", "tench, Tinca")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\né.png,cat".encode("cp1252"), "line 2: not UTF-8"),
        ("a,b\n1,2", "no column of image paths"),
        ("path,label\n", "lists no images"),
        ("path\né.png", "no labels"),
        ("path,breed\né.png,pug", "no column named label"),
        ("path,label,class\né.png,a,b", "both a 'label' and a 'class'"),
        ("path,label\nx/a.png,dog\nb.png,cat", "line 3: there is no file .*b.png"),
        ("path,label\nx/a.png,dog\né.png,", "line 3: there is no label"),
        ("path,label\nx/a.png,dog\né.png,#N/A", "line 3: '#N/A' marks a missing"),
        ("path,label\nx/a.png,dog\né.png,Dog", "'Dog' is spelt 'dog' on line 2"),
        ("path,label\nx/a.png,dog\né.png,\uff44og.", "is spelt 'dog'"),
        ("path,label\nx/a.png,1\né.png,1.0", "'1.0' is spelt '1'"),
        ("path,label\nx/a.png,dog\nx/a.png,cat", "lines 2 and 3.*different labels"),
        ("path,label\nx/a.png,dog,cat", "line 2: 3 cells"),
        ('path,label\nx/a.png,"dog\né.png,cat', "line 2: a quote"),
        ("path,tags\nx/a.png,dog cat\né.png,cat", "one class or several"),
        ("path,label,split\nx/a.png,a,train\né.png,a,val", "labels.csv/train or"),
    ],
)
def test_mistakes_are_named(read, text, cause):
    with pytest.raises(UserError, match=cause):
        read(text)


def test_split_column(write_images):
    root = write_images(["1.png", "2.png", "3.png"])
    (root / "l.csv").write_text("path,label,split\n1.png,a,train\n2.png,b,Val\n3.png,b,train")
    splits = open_splits(DataConfig(train=str(root / "l.csv")), labelled=True, seed=0)
    assert (splits.train.labels().tolist(), splits.eval.labels().tolist()) == ([0, 1], [1])


def test_a_split_of_multi_label_data_may_have_no_image_with_several(write_images):
    root = write_images(["1.png", "2.png", "3.png"])
    (root / "l.csv").write_text("path,labels,split\n1.png,a;b c,train\n2.png,b c,Val\n3.png,,Val")
    (root / "val.csv").write_text("path,labels\n2.png,b c\n3.png,")
    for evaluation in ("", f"{root}/l.csv/Val", f"{root}/val.csv"):
        splits = open_splits(DataConfig(f"{root}/l.csv", evaluation), labelled=True, seed=0)
        assert splits.eval.labels().tolist() == [[False, True], [False, False]]


def test_patients_are_groups(read):
    assert read("Patient ID,path,label\n7,x/a.png,dog\n7,é.png,cat").groups().tolist() == [0, 0]
    text = "patient,group,path,label\n7,1,x/a.png,dog\n7,2,é.png,cat"
    assert read(text).groups().tolist() == [0, 1]


def test_a_group_in_two_splits_is_refused(read):
    with pytest.raises(
        UserError, match="lines 2 and 3: the group '7' is in both 'train' and 'test'"
    ):
        read("patient,split,path,label\n7,train,x/a.png,dog\n7,test,é.png,cat")
