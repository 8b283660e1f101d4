"""Serves a run's page, and nothing else: no file is ever read for a request."""

import ipaddress
import socket
import sys
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from urllib.parse import urlsplit

from ..errors import DarknetError, UsageError, log

REFRESH_SECONDS = 10


class PageServer(ThreadingHTTPServer):
    """`where` is a port, which is opened on loopback, or ADDRESS:PORT."""

    allow_reuse_address = sys.platform != "win32"  # there, two runs could then share a port

    def __init__(self, where: str | int) -> None:
        host, _, port = str(where).rpartition(":")
        if not port.isdecimal() or int(port) > 65535:
            raise UsageError(f"{where} is not a port, or an address and a port as in 0.0.0.0:8090")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.page = b'<!doctype html><meta http-equiv="refresh" content="2">The run is starting.'
        self.watched_at = -float("inf")
        self.delivered = threading.Event()
        try:
            super().__init__((host.strip("[]") or "127.0.0.1", int(port)), _Handler)
        except (OSError, ValueError) as error:
            raise DarknetError(f"cannot serve the page at {where}: {error}") from None
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        log.info("the run's page is at http://%s:%d/", host or "127.0.0.1", self.server_address[1])

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own would ask the network for this host's name

    def show(self, page: bytes) -> None:
        """From now on, serve this."""
        self.page = page
        self.delivered = threading.Event()

    def __exit__(self, *error: object) -> None:
        """A browser that is watching gets the last page before the port closes."""
        if error[0] is None and time.monotonic() - self.watched_at < 1.5 * REFRESH_SECONDS:
            self.delivered.wait(1.5 * REFRESH_SECONDS)
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        """A browser that hangs up is no fault of the run."""


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 30

    def do_GET(self) -> None:
        delivered, page = self.server.delivered, self.server.page
        asked_for = urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname or ""
        # A web site could point its own name at this machine, and so read the training images.
        if _is_local(str(self.server.server_address[0])) and not _is_local(asked_for):
            self.send_error(HTTPStatus.FORBIDDEN, "Ask for localhost, or serve at 0.0.0.0:PORT")
        elif urlsplit(self.path).path not in ("/", "/index.html"):
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(page)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(page)
            self.server.watched_at = time.monotonic()
            delivered.set()

    def log_message(self, format: str, *args: object) -> None:
        """Requests do not belong in the training log."""


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
