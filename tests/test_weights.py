"""Loading and saving weights."""

import struct
from pathlib import Path

import pytest
import torch
from support import BASE, FIXTURES, SCENE, TINY, assert_darknet_agrees, cases, needs_darknet

from darknet_py import Cfg, Darknet, DarknetError
from darknet_py.weights.file import read_header

WHOLE = TINY[1].read_bytes()


@cases(FIXTURES / "layers")
def test_load_then_save_gives_the_same_bytes(path):
    source = path.with_suffix(".weights")
    net = Darknet(path, source).to(memory_format=torch.channels_last)
    net.save_weights("saved")
    header = read_header(source)
    assert read_header("saved").seen == net.seen == header.seen
    if header.transposed:  # saved the usual way round
        again = Darknet(path, "saved").state_dict()
        assert all(torch.equal(again[name], value) for name, value in net.state_dict().items())
    else:
        assert Path("saved").read_bytes()[20:] == source.read_bytes()[header.length :]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (WHOLE[:38020], r"cut inside layer 14 .*line 101.* wants 13,328 bytes and finds 6,000"),
        (WHOLE + b"\0" * 8, "8 bytes left over"),
        (WHOLE[: 20 + 4 * 248], "only the first 1 of 17 layers"),
        (WHOLE[:20], "cut inside layer 0"),
        (WHOLE[:7], "too short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:12", "LFS pointer"),
        (b"\n<!DOCTYPE html><html><body>404</body></html>", "web page"),
        (b"PK\x03\x04" + b"x" * 99, "PyTorch checkpoint"),
        (TINY[0].read_bytes(), "not a Darknet weights file"),
        (WHOLE[:116] + struct.pack("<f", -1) + WHOLE[120:], "negative batch-norm variance"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_does_not_fit_is_explained(contents, cause):
    Path("w").write_bytes(contents)
    with pytest.raises(DarknetError, match=cause):
        Darknet(TINY[0], "w")


def test_partial(cli):
    cli("partial", *TINY, "backbone", 3)
    assert Path("backbone").read_bytes()[20:] == WHOLE[20 : 20 + 4 * (248 + 912 + 1344)]
    assert read_header("backbone").seen == 0
    assert "ends before layer 5" in cli("partial", TINY[0], "backbone", "more", 9, status=1).err
    assert "overwrite" in cli("partial", TINY[0], "backbone", "backbone", 1, status=1).err


@needs_darknet
def test_the_c_program_runs_a_file_of_ours():
    net = Darknet(TINY[0])  # one that never read a .weights file
    net.load_state_dict(Darknet(*TINY).state_dict())
    net.save_weights("ours.weights")
    Cfg.read(TINY[0]).with_values({0: {"batch": 1}}).write("ours.cfg")
    assert_darknet_agrees("ours.cfg", "ours.weights", BASE / "tiny.names", SCENE)
