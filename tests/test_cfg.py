"""Parsing, checking and summarising cfgs."""

from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import BASE, FIXTURES, ROOT, run_python

from darknet_py import Cfg, Darknet, DarknetError, Detector, check
from darknet_py.cfg.checks.advice import advise
from darknet_py.cfg.datafile import DataFile, read_names
from darknet_py.cfg.resolve import resolve

TINY = Cfg.read(BASE / "tiny.cfg")
GAUSSIAN = Cfg.read(next((FIXTURES / "heads").glob("gauss*.cfg")))
V3 = Cfg.read(ROOT / "cfg/yolov3.cfg")


def sections(cfg):
    graph = resolve(cfg).require_sound()
    return [graph.net, *(node.section for node in graph.nodes)]


def problems(cfg):
    graph = resolve(cfg)
    return [str(problem) for problem in (*graph.problems, *advise(graph))]


def changed(old, new):
    assert old in TINY.text
    return Cfg(TINY.text.replace(old, new, 1))


@given(st.text())
def test_any_text_is_kept_whole(text):
    assert str(Cfg(text).with_values({})) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_an_edit_changes_no_other_byte(encoding):
    text = "# 宽度和高度\r\n" + TINY.text.replace("\n", "\r\n").replace(
        "width=96", "width = 96\t# 宽"
    )
    Path("a.cfg").write_bytes(text.encode(encoding))
    Cfg.read("a.cfg").with_values({0: {"width": 128}}).write("b.cfg")
    assert Path("b.cfg").read_bytes() == text.replace("= 96", "= 128").encode(encoding)


@given(st.data())
def test_spacing_and_comments_change_nothing(data):
    space = st.sampled_from(["", " ", "\t", "\u00a0", "\u3000"])
    ending = st.sampled_from(["", "#x", " # a=1, 2", " ; note", " // note", "\n;size=9", "\n\n"])
    equals, comma = data.draw(st.sampled_from([("=", ","), (" = ", " , "), ("＝", "，")]))
    lines = [line.replace("=", equals).replace(",", comma) for line in TINY.text.splitlines()]
    for number in data.draw(st.sets(st.integers(0, len(lines) - 1), max_size=12)):
        lines[number] = data.draw(space) + lines[number] + data.draw(space) + data.draw(ending)
    assert sections(Cfg("\n".join(lines))) == sections(TINY)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("filters=8", "filters=8x", "error: filters=8x is not a number"),
        ("filters=8", "filters 8", "error: 'filters 8' has no ="),
        ("layers=-1,5", "layers=-1,\n5", "a list must stay on one line"),
        ("filters=8", "filters=0", "must be at least 1"),
        ("filters=8", "filter=8", "did you mean filters?"),
        ("filters=8", "filters=8\nfilter=9", "warning: [convolutional] has no key filter"),
        ("filters=8", "Filters=8", "warning: C Darknet would misread this letter case"),
        ("=leaky", "=Leaky", "warning: C Darknet would misread this letter case"),
        ("filters=8", "filters=8\ncoordconv=1", "error: coordconv=1 is not supported"),
        ("filters=8", "filters=8\ngroups=2", "groups=2 does not divide the 96x64x3"),
        ("max_batches=100", "max_batches=1e4", "training error: max_batches=1e4"),
        ("batch=2", "batch=2\nbatch=4", "warning: batch is set twice, and line 3 counts"),
        ("[maxpool]", "[maxpool", "lacks its ]"),
        ("[maxpool]", "[lstm]", "[lstm] is recurrent"),
        ("[maxpool]", "[net]", "a second time"),
        ("width=96\n", "", "needs width"),
        ("width=96", "width=100", "multiples of 16"),
        ("from=-2", "from=3", "can only read layers before it"),
        ("mask=3,4,5", "mask=3,4", "filters=24 should be 16 = 2 anchors x (3 classes + 5)"),
        ("26,32, 32,26", "26,32", "anchors lists only 5 pairs"),
        ("num=6", "num=9", "warning: num=9, but anchors lists 6 pairs"),
        ("steps=80,90", "steps=80,900", "past max_batches=100"),
        ("mask=0,1,2", "mask=1,2,3", "no head uses anchor 0"),
        (
            "filters=24\nsize=1\nstride=1\npad=1\nactivation=linear",
            "filters=24",
            "should be linear",
        ),
    ],
)
def test_each_fault_is_explained(old, new, expected):
    assert any(expected in each for each in problems(changed(old, new)))


def test_all_faults_come_at_once_without_echoes():
    text = TINY.text.replace("leaky", "leeky", 1).replace("[maxpool]", "[maxpol]", 1)
    found = problems(Cfg(text.replace("classes=3", "classes=4")))
    assert [int(each.partition(":")[0]) for each in found] == [23, 45, 70, 110]


def test_advice_on_anchors_and_wiring():
    swapped = TINY.with_values({10: {"mask": "0,1,2"}, 17: {"mask": "3,4,5"}})
    assert "swap the masks" in problems(swapped)[0]
    cells = {"anchors": ".7,.7, .9,1, 1,.9, 1.4,1.4, 1.6,2, 2,1.6"}
    assert "grid units" in problems(TINY.with_values({10: cells, 17: cells}))[0]
    assert "layer 17 feeds no head" in problems(TINY.with_appended("[maxpool]\n"))[0]


def test_a_route_to_the_wrong_scale_suggests_the_stride():
    (problem,) = problems(V3.with_values({99: {"layers": "-1,11"}}))
    assert all(each in problem for each in ("52x52x128", "104x104x128", "stride=4", "layer 36"))


def test_a_head_added_by_hand_lists_every_line_to_change():
    branch = "[route]\nlayers=-3\n[convolutional]\nfilters=255\nactivation=linear\n[yolo]\n"
    anchors = V3.blocks[-1].values()["anchors"] + ", 4,4, 5,5, 6,6"
    found = problems(
        V3.with_appended(f"{branch}mask=9,10,11\nanchors={anchors}\nclasses=80\nnum=9")
    )
    assert sum("num=12" in each for each in found) == 4
    assert sum("anchors differ" in each for each in found) == 3


def test_float_anchors_and_silu_are_kept():
    cfg = TINY.with_values(
        {1: {"activation": "silu"}, 10: {"anchors": "10.5,13.25, 1,1" + ", 2,2" * 4}}
    )
    assert sections(cfg)[10].pairs[0] == (10.5, 13.25) and sections(cfg)[1].activation == "silu"


def test_check_notes_boxes_too_small_for_the_finest_head(base):
    (base / "images/shapes1.txt").write_text("0 0.5 0.5 0.02 0.02\n" * 3)
    *_, problem = check(base / "tiny.cfg", data=base / "obj.data")
    assert "too small" in problem.message and "--add-head 4" in problem.hint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[net]\nwidth=8\nheight=8\nchannels=1\n" + "[empty]\n" * 10_001,
            "10,001 layers; it needs 1 to 10,000",
        ),
        ("#" * 4_000_001, "over the limit of 4,000,000 bytes"),
    ],
    ids=["layers", "bytes"],
)
def test_limits(text, message):
    Path("big.cfg").write_text(text)
    (problem,) = check("big.cfg")
    assert message in problem.message


@given(st.data())
def test_letter_case_changes_nothing(data):
    source = data.draw(st.sampled_from([TINY, Cfg.read(FIXTURES / "loss/sgd/sgd.cfg"), GAUSSIAN]))
    case = st.sampled_from([str.upper, str.lower, str.title, str.swapcase])
    cfg = Cfg("\n".join(data.draw(case)(line) for line in source.text.splitlines()))
    assert sections(cfg) == sections(source)
    assert sections(cfg.with_values({0: {"width": 192}}))[0].width == 192


def test_of_two_spellings_the_one_that_darknet_reads_counts():
    assert sections(changed("filters=8", "Filters=9\nfilters=8")) == sections(TINY)


def test_an_anchor_of_no_width_runs(base):
    cfg = TINY.with_values({n: {"anchors": "0,0" + ", 9,9" * 5} for n in (10, 17)})
    assert len(Detector(cfg, base / "tiny.weights", engine="torch")(base / "scene.png"))


def test_summary(cli):
    printed = cli("summary", "yolov3").out
    assert "107 layers, 62,001,757 parameters, 65.879 BFLOPs" in printed
    assert "head 106: stride 8, grid 52x52, anchors 10,13  16,30  33,23" in printed


@pytest.mark.parametrize(
    "words",
    [
        ["summary", "yolov4"],
        [
            "check",
            str(BASE / "tiny.cfg"),
            str(BASE / "tiny.weights"),
        ],
    ],
)
def test_light_commands_import_neither_torch_nor_opencv(words):
    script = f"import sys; from darknet_py.cli.main import main; assert not main({words}); "
    result = run_python("-c", script + "assert not {'torch', 'cv2'} & set(sys.modules)")
    assert result.returncode == 0, result.stderr


def test_data_file(base):
    (base / "C# set").mkdir()
    (base / "C# set/train list.txt").touch()
    (base / "a.data").write_text('; note\nClasses= 3 # three\ntrain = "C# set\\train list.txt"\n')
    data = DataFile.read(base / "a.data")
    assert data.count("classes") == 3 and data.file("train") == base / "C# set/train list.txt"
    (base / "a.data").write_text("classes=3\nvaild=x.txt")
    with pytest.raises(DarknetError, match=r"a.data:2: .*\n.*did you mean valid"):
        DataFile.read(base / "a.data").has("valid")
    assert DataFile.read(base / "a.data").count("classes") == 3


@pytest.mark.parametrize(
    "names", [["café", "Fußgänger"], ["a→b", "😀"], ["кот", "猫"], ["1", "2"], ["v=30", "v=50"]]
)
def test_names_in_any_script(names):
    Path("a.names").write_text("\n".join(names), "utf-8")
    assert read_names("a.names", 2) == names


def test_a_blank_line_is_a_class_only_if_the_count_needs_it():
    Path("a.names").write_text("cat\n\ndog\n")
    assert read_names("a.names", 2) == ["cat", "dog"]
    assert read_names("a.names", 3) == ["cat", "1", "dog"]


def test_without_its_tree_a_network_runs_but_does_not_predict():
    source = FIXTURES / "heads/region_tree.cfg"
    Cfg.read(source).write("a.cfg")
    Path("region_tree.tree").write_text("animal -1\ncat 5\n")
    assert len(Darknet("a.cfg", source.with_suffix(".weights"))(torch.rand(1, 3, 32, 48))) == 1
    with pytest.raises(DarknetError, match=r"(?s)a.cfg:\d+: .*region_tree.tree:2: "):
        Detector("a.cfg", source.with_suffix(".weights"))
