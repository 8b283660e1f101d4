"""Downloads, from a server on loopback."""

import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import SCENE

import darknet_py as dk
from darknet_py.models import fetch, official, zoo

CONTENTS = zoo.bundled("weights/shapes.weights").read_bytes()


class Mirrors(BaseHTTPRequestHandler):
    """The first part of the path says how to answer."""

    asked = []

    def do_GET(self):
        kind = self.path.split("/")[1]
        self.asked.append(kind)
        bodies = {
            "good": CONTENTS,
            "cut": CONTENTS[:9999],
            "short": CONTENTS[:9999],
            "page": b"<!DOCTYPE html>" * 9,
            "other": CONTENTS[:-1] + b"x",
        }
        if kind == "flaky":
            kind = ["busy", "cut", "good"][self.asked.count(kind) - 1]
        self.send_response(200 if kind in bodies else 503 if kind == "busy" else 404)
        self.send_header(
            "Content-Length", str(len(CONTENTS if kind == "cut" else bodies.get(kind, b"")))
        )
        self.end_headers()
        self.wfile.write(bodies.get(kind, b""))

    def log_message(self, *args):
        pass


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Offers the bundled model as if it were the official yolov3."""
    server = HTTPServer(("127.0.0.1", 0), Mirrors)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("DARKNET_PY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(fetch, "PAUSES", [0] * len(fetch.PAUSES))
    Mirrors.asked.clear()

    def offer(*kinds, port=server.server_port):
        mirrors = tuple(f"http://127.0.0.1:{port}/{kind}/" for kind in kinds)
        entry = official.Official(len(CONTENTS), mirrors, hashlib.sha256(CONTENTS).hexdigest())
        monkeypatch.setitem(zoo.MODELS, "yolov3", entry)

    yield offer
    server.shutdown()
    server.server_close()


def test_downloads_once_and_tries_each_mirror(serve, cli):
    serve("gone", "page", "cut", "good", "unneeded")
    assert cli("download", "yolov3").out == cli("download", "yolov3").out
    assert Mirrors.asked == ["gone", "page", "cut", "good"]
    assert zoo.cached_path("yolov3").read_bytes() == CONTENTS
    assert str(zoo.cached_path("yolov3")) in cli("download").out
    zoo.cached_path("yolov3").write_bytes(CONTENTS[:-1] + b"x")
    assert "hash mismatch" in cli("download", "yolov3").err
    assert zoo.cached_path("yolov3").read_bytes() == CONTENTS


def test_only_a_failure_that_may_pass_is_tried_again(serve):
    serve("gone", "other", "flaky")
    assert zoo.download("yolov3").read_bytes() == CONTENTS
    assert Mirrors.asked == ["gone", "other", "flaky", "flaky", "flaky"]


def test_a_name_stands_for_weights_everywhere(serve):
    serve("good")
    assert len(dk.Detector(dk.Darknet("shapes", "yolov3"), engine="torch")(SCENE, 0.01))
    assert Mirrors.asked == ["good"]


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("page", "web page"),
        ("short", "9,999 bytes of"),
        ("cut", "ChunkedEncoding"),
        ("other", "hash mismatch"),
        ("gone", "HTTP 404"),
        ("busy", "HTTP 503"),
    ],
)
def test_a_bad_download_is_explained_and_not_kept(serve, kind, cause):
    serve(kind)
    with pytest.raises(dk.DarknetError, match=cause):
        dk.Detector("yolov3")
    assert not list(zoo.cached_path("yolov3").parent.iterdir())


def test_the_replaced_release_is_recognised(serve, monkeypatch):
    serve("other")
    monkeypatch.setattr(fetch, "SUPERSEDED", hashlib.sha256(CONTENTS[:-1] + b"x").hexdigest())
    with pytest.raises(dk.DarknetError, match="earlier release"):
        zoo.download("yolov3")


def test_offline_the_error_says_what_to_fetch_and_where_to_put_it(serve, cli):
    with socket.socket() as silent:  # ours, and not listening
        silent.bind(("127.0.0.1", 0))
        serve("good", port=silent.getsockname()[1])
        message = cli("detect", "yolov3", SCENE, status=1).err
    assert "/good/yolov3.weights" in message and str(zoo.cached_path("yolov3")) in message


def test_a_missing_file_is_no_request_to_download(serve):
    serve("good")
    with pytest.raises(dk.DarknetError, match="No such file"):
        dk.Detector("yolov3", "yolov3.weights")
    assert Mirrors.asked == []
