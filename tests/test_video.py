"""Video files, cameras and streams, and the video that is written."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TINY, Camera, write_video

import darknet_py as dk
from darknet_py.cli import sinks
from darknet_py.errors import printable, without_credentials
from darknet_py.outputs import Outputs
from darknet_py.vision import live, recording, video
from darknet_py.vision.origin import Origin

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
SOURCE = "-f lavfi -i testsrc2=s=160x120:r=25:d=4"
UNEVEN = f"{SOURCE} -vf select=lt(n\\,30)+not(mod(n\\,7))"


@pytest.fixture(scope="module")
def detector():
    return dk.Detector(*TINY)


@pytest.fixture(params=[pytest.param("ffmpeg", marks=needs_ffmpeg), "opencv"])
def encoder(request, monkeypatch):
    if request.param == "opencv":
        monkeypatch.setattr(recording, "_ask_ffmpeg", lambda question: "")
    return request.param


def ffmpeg(words):
    subprocess.run(["ffmpeg", "-v", "error", "-nostdin", *words.split()], check=True)


def read(detector, source, **options):
    errors = []
    stream = detector.stream(source, on_error=errors.append, **options)
    return [found.origin for _, found in stream], "\n".join(map(str, errors))


def properties(path):
    """Frames, seconds and size."""
    capture = cv2.VideoCapture(str(path))
    frames = sum(iter(capture.grab, False))
    size = capture.get(cv2.CAP_PROP_FRAME_WIDTH), capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
    return frames, frames / capture.get(cv2.CAP_PROP_FPS), size


def test_a_video_is_known_by_its_content(detector):
    os.mkdir("mixed")
    for name in "clip", "clip.dav", "clip.jpg":
        shutil.copy(write_video("a.avi", 3), f"mixed/{name}")
    frame = cv2.imencode(".jpg", np.zeros((16, 16, 3), np.uint8))[1].tobytes()
    Path("mixed/clip.raw").write_bytes(frame * 3)
    Path("mixed/clip.y4m").write_bytes(b"YUV4MPEG2 W16 H16 F25:1\n" + (b"FRAME\n" + b"a" * 384) * 3)
    cv2.imwrite("still.png", np.zeros((8, 8, 3), np.uint8))
    shutil.copy("still.png", "mixed/still.mp4")
    origins, errors = read(detector, "mixed")
    assert [each.frame for each in origins] == [0, 1, 2] * 5 + [None] and not errors


@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "a.mkv"])
@pytest.mark.parametrize("share", [0.5, 0.85])
def test_a_video_that_is_cut_short(cli, name, share):
    os.truncate(write_video(name, 60, 50), int(os.path.getsize(name) * share))
    assert f"{name}: error" in cli("detect", *TINY, name, status=1).err


@needs_ffmpeg
@pytest.mark.parametrize(
    "name",
    ["-c:v mjpeg a.avi", "a.mkv", "a.ts", "-movflags +faststart a.mp4"],
    ids=lambda n: n[-3:],
)
def test_frames_after_damage_keep_their_numbers(detector, name):
    ffmpeg(f"{SOURCE} -g 25 {name}")
    file = Path(name.split()[-1])
    contents = bytearray(file.read_bytes())
    middle, length = len(contents) // 2, len(contents) // 20
    contents[middle : middle + length] = bytes(length)
    file.write_bytes(contents)
    origins, errors = read(detector, file)
    assert len(origins) < 100 and origins[-1].frame == 99 and "damaged near frame" in errors


@needs_ffmpeg
@pytest.mark.parametrize(
    "words",
    [
        "-ss 1.7 -i a.mp4 -t 1.5 -c copy b.mp4",
        "-ss 1.7 -i a.mp4 -t 1.5 -c copy b.mkv",
        "-i a.mp4 -f lavfi -i sine=d=7 -c:v copy b.mkv",
        "-i a.mp4 -c copy b.h264",
        f"{UNEVEN} b.mkv",
    ],
    ids=["cut mp4", "cut mkv", "longer sound", "bare stream", "variable rate"],
)
def test_what_only_looks_damaged(detector, words):
    ffmpeg(f"{SOURCE} -g 25 a.mp4")
    ffmpeg(words)
    origins, errors = read(detector, words.split()[-1])
    assert not errors and [each.frame for each in origins] == list(range(len(origins))) != []


@pytest.mark.parametrize("fps", [0.5, 10, 119.667])
def test_annotated_video_is_as_long_as_its_source(cli, encoder, fps):
    sources = write_video("a.avi", 6, fps), write_video("b.mp4", 4)
    cli("detect", *TINY, *sources, "--out", "out", "--json", "r.json")
    assert [each["frame_id"] for each in json.loads(Path("r.json").read_text())] == [*range(1, 11)]
    assert properties("out/a.mp4") == (6, pytest.approx(6 / fps, rel=0.01), (144, 96))
    assert properties("out/b.mp4")[:2] == (4, pytest.approx(0.4))
    assert (b"avc1" if encoder == "ffmpeg" else b"vp09") in Path("out/a.mp4").read_bytes()


@pytest.mark.parametrize(
    ("declared", "reads"),
    [(5, 8 + video.FEW_FAILURES), (2, 8 + video.MOST_FAILURES), (0, 8 + video.MOST_FAILURES)],
)
def test_reading_gives_up_soon_only_at_the_declared_end(declared, reads):
    frames = iter(["a", "b", None, None, None, "c", "d", "e"])
    capture = mock.Mock(read=mock.Mock(side_effect=lambda: (True, next(frames, None))))
    assert "".join(image for image, _ in video._decoded(capture, declared)) == "abcde"
    assert capture.read.call_count == reads


@needs_ffmpeg
def test_a_variable_rate_and_an_odd_size(cli, encoder):
    ffmpeg(f"{UNEVEN},scale=81:61 -c:v ffv1 a.mkv")
    cli("detect", *TINY, "a.mkv", "--out", "out")
    frames, seconds, size = properties("out/a.mp4")
    assert seconds == pytest.approx(3.96, abs=0.05)
    assert (frames, size) == ((40, (81, 61)) if encoder == "ffmpeg" else (99, (82, 62)))


@pytest.mark.parametrize("suffix", recording.SUFFIXES)
def test_a_failed_write_is_an_error_in_every_container(cli, encoder, suffix):
    resource = pytest.importorskip("resource")
    Path("obj.data").write_text(f"names = {TINY[0].with_suffix('.names')}\n")
    words = "detector", "demo", "obj.data", *TINY, write_video("a.avi"), "-out_filename"
    cli(*words, f"whole{suffix}")
    assert properties(f"whole{suffix}")[0] == 6
    former = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(f"whole{suffix}") // 2, former[1]))
    try:
        printed = cli(*words, f"cut{suffix}", status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, former)
    assert "cannot write" in printed.err and not os.path.exists(f"cut{suffix}")


@needs_ffmpeg
def test_a_remark_of_one_of_ffmpegs_libraries_is_no_error(cli, monkeypatch):
    noisy = Path("bin/ffmpeg").absolute()
    noisy.parent.mkdir()
    remark = "libtinfo.so.6: no version information available"
    noisy.write_text(f'#!/bin/sh\necho {remark} >&2\nexec {shutil.which("ffmpeg")} "$@"\n')
    noisy.chmod(0o755)
    monkeypatch.setenv("PATH", str(noisy.parent), prepend=os.pathsep)
    cli("detect", *TINY, write_video("a.avi"), "--out", "out")
    assert properties("out/a.mp4")[0] == 6


def test_a_slow_reader_gets_the_newest_frame(detector):
    with Camera() as camera:
        stream = detector.stream(f"http://{camera.host}/video")
        for _ in range(3):
            next(stream)
            sent = camera.sent
            while camera.sent < sent + 20:
                time.sleep(0.01)
        origin = next(stream)[1].origin
        assert origin.frame > sent + 5 and origin.dropped == origin.frame - 3


@pytest.mark.parametrize("stall", [0, 3], ids=["drop", "stall"])
def test_a_lost_stream_is_tried_again_and_then_fails(detector, monkeypatch, caplog, stall):
    monkeypatch.setattr(video, "STALL_SECONDS", 0.7)
    monkeypatch.setattr(live, "RETRY_SECONDS", 0.05)
    with Camera([30, 30], stall) as camera:
        origins, errors = read(detector, f"http://{camera.host}/video", reconnect=0.5)
    assert origins[-1].frame > 40 and "did not come back in 0.5 s" in errors
    assert "back after" in caplog.text


@pytest.mark.parametrize("name", ["a.mkv", "a.mpeg"])
def test_a_video_on_a_server_is_read_whole(detector, name):
    with Camera(files={"/a": write_video(name, 30, 25)}) as server:
        for address in f"http://{server.host}/a", Path(name).absolute().as_uri():
            origins, errors = read(detector, address)
            assert len(origins) == 30 and not errors


def test_a_slow_encoder_never_falls_behind_a_camera(monkeypatch):
    monkeypatch.setattr(recording, "_ask_ffmpeg", lambda question: "")
    camera, frame = Origin("camera0", 0, 5, live=True), np.zeros((32, 32, 3), np.uint8)
    with recording.writing_video(Outputs("results"), "a.mp4", camera, (32, 32)) as append:
        for seconds in 0, 0.4, 1000, 1000.2:
            append(frame, seconds)
    assert properties("a.mp4")[0] == 3 + 6 + 1


@pytest.mark.parametrize("end", ["signal", "closed pipe"])
def test_an_ended_job_keeps_whole_outputs_and_no_password(end):
    with Camera(login="admin:hunter2") as camera:
        address = f"http://admin:hunter2@{camera.host}/video?password=hunter2"
        words = ["-m", "darknet_py", "detect", *TINY, address, "--json", "r.json", "--out", "out"]
        job = subprocess.Popen([sys.executable, *words], stdout=-1, stderr=-1, text=True)
        said = "".join(islice(job.stdout, 20))
        job.send_signal(signal.SIGTERM) if end == "signal" else job.stdout.close()
        said += "".join(filter(None, job.communicate(timeout=60)))
    records = json.loads(Path("r.json").read_text())
    assert job.returncode == (130 if end == "signal" else 1) and "Traceback" not in said
    frames = properties("out/stream.mp4")[0]
    assert frames == len(records) if shutil.which("ffmpeg") else frames
    assert len(records) >= 4 and "hunter2" not in said + str(records)


@given(st.text("ab:@/#?%!$&=", min_size=1, max_size=6))
def test_no_password_is_shown(signs):
    address = f"rtsp://admin:hunter{signs}two@10.0.0.5:554/main?channel=1"
    assert without_credentials(address) == "rtsp://10.0.0.5:554/main?channel=1"
    assert (
        printable(f"cannot open {address} now") == f"cannot open {without_credentials(address)} now"
    )


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        (
            "rtsp://cam/user=admin&password=x&channel=1",
            "rtsp://cam/user=***&password=***&channel=1",
        ),
        ("rtsp://admin:123456/4@cam/main", "rtsp://cam/main"),
        (
            "rtsp://cam:554/a?u=admin&p=Pa@ssw0rd&channel=1",
            "rtsp://cam:554/a?u=***&p=***&channel=1",
        ),
        ("http://nas:8080/bob@home/a.jpg", "http://nas:8080/bob@home/a.jpg"),
        ('rtspsrc user-pw="a b" ! appsink', "rtspsrc user-pw=*** ! appsink"),
        ("http://host:8080/logo@2x.png", "http://host:8080/logo@2x.png"),
    ],
)
def test_other_places_for_a_password(address, shown):
    assert without_credentials(address) == shown


def test_a_misplaced_address_shows_no_password(cli):
    address = "rtsp://admin:hunter2@127.0.0.1/main"
    for words, status in [(["summary", "shapes"], 2), (["check", "shapes"], 1), (["check"], 1)]:
        assert "hunter2" not in cli(*words, address, status=status).err


def test_a_pipeline_goes_to_gstreamer(detector, monkeypatch):
    pipeline, real, opened = "videotestsrc ! videoconvert ! appsink", cv2.VideoCapture, []
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda backend: False)
    assert "cannot run a GStreamer pipeline" in read(detector, pipeline)[1]
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda backend: True)
    write_video("a.avi")
    monkeypatch.setattr(cv2, "VideoCapture", lambda *words: opened.append(words) or real("a.avi"))
    assert len(read(detector, pipeline)[0]) == 6 and opened[0][:2] == (pipeline, cv2.CAP_GSTREAMER)


def test_a_camera_runs_until_ctrl_c_and_keeps_its_outputs(cli, monkeypatch):
    real, shown = cv2.VideoCapture, []

    def interrupt_soon(image, found):
        shown.append(found)
        if len(shown) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(sinks, "printer", lambda: interrupt_soon)
    with Camera() as camera:
        address = f"http://{camera.host}/video"
        monkeypatch.setattr(
            cv2, "VideoCapture", lambda source, *rest: real(source or address, *rest)
        )
        cli("detect", *TINY, "0", "--out", "out", "--json", "r.json", status=130)
    records = json.loads(Path("r.json").read_text())
    assert [each["frame_id"] - 1 for each in records] == [each.origin.frame for each in shown]
    assert properties("out/camera0.mp4")[0]
