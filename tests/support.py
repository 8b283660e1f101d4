"""Paths and small builders that the tests share."""

import base64
import contextlib
import http.server
import json
import mimetypes
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from darknet_py import Cfg, Detector
from darknet_py.engines.base import rgb_planes
from darknet_py.engines.native import processor
from darknet_py.engines.native.engine import Native
from darknet_py.models.model import Model
from darknet_py.vision.geometry import rgb_order

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
BASE = FIXTURES / "inputs/base"
# Other people's cfgs, models and datasets, which this repository does not hold.
EXTERNAL = Path(os.environ.get("DARKNET_PY_TEST_DATA", ROOT.parent / "shared"))

needs_external = pytest.mark.skipif(
    not (EXTERNAL / "models").is_dir(), reason="needs third-party files: set DARKNET_PY_TEST_DATA"
)
needs_darknet = pytest.mark.skipif(not shutil.which("darknet"), reason="needs the darknet program")


def cases(folder, pattern="*.cfg"):
    return pytest.mark.parametrize("path", sorted(folder.glob(pattern)), ids=lambda path: path.stem)


def load_graph(cfg, *also_fatal):
    return Model.of(cfg).checked(*also_fatal).graph


def assert_close(actual, expected, tolerance):
    actual = actual.detach().numpy() if hasattr(actual, "detach") else np.asarray(actual)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def assert_same_detections(found, expected, tolerance=1e-4):
    assert found.class_id.tolist() == expected.class_id.tolist()
    assert_close(found.confidence, expected.confidence, tolerance)
    assert_close(found.relative, expected.relative, tolerance)


def pixels_for(net, count=1):
    channels, height, width = net.graph.net.shape
    return np.random.default_rng(0).random((count, height, width, channels), np.float32) * 255


def plain_output(net, pixels):
    """What an engine should give, with no rewrite."""
    with torch.no_grad():
        maps = dict(zip(net.outputs, net(torch.from_numpy(rgb_planes(pixels))), strict=True))
        parts = [
            net.layers[h.index].decode(maps[h.sources[0]], net.graph.net.shape.size)
            for h in net.graph.heads
        ]
        return torch.cat(parts or [maps[net.outputs[0]].flatten(1)], 1).numpy()


def rewrite(path, old, new, count=1):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, count))


TINY = BASE / "tiny.cfg", BASE / "tiny.weights"
SCENE = BASE / "scene.png"
ENGINES = ["native", "torch", "openvino", "onnxruntime"]


def real_models(kind=""):
    """Name, cfg and weights of each third-party model whose cfg has the section `kind`."""
    index = EXTERNAL / "reference/real/index.json"
    entries = json.loads(index.read_text()) if index.exists() else {}
    models = {
        n: [EXTERNAL / "models" / n / e[k] for k in ("cfg", "weights")] for n, e in entries.items()
    }
    chosen = [pytest.param(n, *m, id=n) for n, m in models.items() if kind in m[0].read_text()]
    return pytest.mark.parametrize(
        ("name", "cfg", "weights"), chosen or [pytest.param(0, 0, 0, marks=needs_external)]
    )


def set_keys(path, changes):
    Cfg.read(path).with_values(changes).write(path)


def write_video(path, frames=6, fps=10):
    image = cv2.imread(str(SCENE))
    codec = cv2.VideoWriter.fourcc(*("MJPG" if str(path).endswith(".avi") else "mp4v"))
    writer = cv2.VideoWriter(str(path), codec, fps, image.shape[1::-1])
    for number in range(frames):
        writer.write(np.roll(image, number, 1))
    writer.release()
    return path


def run_python(*words, **options):
    words = [sys.executable, *map(str, words)]
    return subprocess.run(words, capture_output=True, text=True, timeout=200, **options)


def run_darknet(cfg, weights, names, image):
    """The names and percentages that the C program prints. It letterboxes."""
    Path("data/labels").mkdir(parents=True, exist_ok=True)
    for size in range(8):  # it loads its font from the working directory
        for letter in range(32, 127):
            cv2.imwrite(f"data/labels/{letter}_{size}.png", np.zeros((4, 4, 3), np.uint8))
    Path("c.data").write_text(f"names={names}\n")
    # With no display it dies when it comes to show the picture, so its output must not be held back.
    words = [
        "stdbuf",
        "-oL",
        "darknet",
        "detector",
        "test",
        "c.data",
        cfg,
        weights,
        image,
        "-thresh",
        "0.5",
    ]
    printed = subprocess.run(words, capture_output=True, text=True, timeout=100).stdout
    return sorted(
        (name, int(score)) for name, score in re.findall(r"^(.+): (\d+)%$", printed, re.M)
    )


def assert_darknet_agrees(cfg, weights, names, image):
    found = Detector(cfg, weights, names=names, letterbox=True, engine="torch")(image, 0.5)
    ours = sorted(zip(found.names, 100 * found.confidence, strict=True))
    theirs = run_darknet(cfg, weights, names, image)
    assert ours and [name for name, _ in ours] == [name for name, _ in theirs]
    assert [score for _, score in ours] == pytest.approx([score for _, score in theirs], abs=1)


def native_maps(plan, planes, target=None, threads=2):
    """The maps that the native engine's heads read, for one (1, C, H, W) RGB input in 0..1."""
    engine = Native(plan, target or processor.current(), threads)
    engine(planes.transpose(0, 2, 3, 1)[..., rgb_order(planes.shape[1])] * np.float32(255))
    layout, session = engine.planner.layout, engine.idle[0].session
    return [
        session.own(layout.map(index))[:, : layout.shapes[index].channels].T.reshape(
            1, *layout.shapes[index]
        )
        for index in plan.graph.predicted_from
    ]


class Camera(http.server.ThreadingHTTPServer):
    """An MJPEG camera on loopback, whose frame n has the grey level n. It can also serve files.

    Each connection gets as many frames as the next of `plan` says, and then stalls or is dropped.
    """

    def __init__(self, plan=(10_000,), stall=0, files=None, login=None):
        super().__init__(("127.0.0.1", 0), CameraHandler)
        self.plan, self.stall, self.files, self.login = list(plan), stall, files or {}, login
        self.host, self.sent = f"127.0.0.1:{self.server_port}", 0
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class CameraHandler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *words):
        pass

    def answer(self, status, header, value, length=None):
        self.send_response(status)
        self.send_header(header, value)
        if length:
            self.send_header("Content-Length", length)
        self.end_headers()

    def do_GET(self):
        camera = self.server
        given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        if camera.login and given.decode() != camera.login:
            self.answer(401, "WWW-Authenticate", 'Basic realm="camera"')
            return
        with contextlib.suppress(OSError):
            if file := camera.files.get(self.path.partition("?")[0]):
                self.answer(
                    200, "Content-Type", mimetypes.guess_type(file)[0], os.path.getsize(file)
                )
                self.wfile.write(Path(file).read_bytes())
                return
            self.answer(200, "Content-Type", "multipart/x-mixed-replace; boundary=f")
            is_player = "Lavf" in self.headers["User-Agent"]
            for _ in range(camera.plan.pop(0) if is_player and camera.plan else 0):
                frame = cv2.imencode(".jpg", np.full((48, 64, 3), camera.sent % 256, np.uint8))[1]
                start = (
                    b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % frame.size
                )
                self.wfile.write(start + frame.tobytes() + b"\r\n")
                camera.sent += 1
                time.sleep(0.01)
            time.sleep(camera.stall)
