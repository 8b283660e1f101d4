"""Downloads official files into the user's cache."""

import hashlib
import time
from pathlib import Path

from ..errors import DarknetError, log
from ..files import blaming, cache_folder, replacing
from ..weights.diagnosis import explain_start
from .official import BACKBONES, MODELS, SUPERSEDED, Official

PAUSES = 0, 1, 4  # seconds before each round of the mirrors
BUSY = 408, 429, 500, 502, 503, 504  # HTTP statuses that may pass


def cached_path(name: str) -> Path:
    """Where an official file lies, once it is downloaded."""
    return cache_folder() / "weights" / (f"{name}.weights" if name in MODELS else name)


def download(name: str, *, recheck: bool = False) -> Path:
    """The path of an official file. One in the cache is trusted by its size, unless `recheck`."""
    entry = (MODELS | BACKBONES).get(name)
    if entry is None:
        raise DarknetError(f"no official file is called {name}; `darknet-py download` lists them")
    path = cached_path(name)
    present = path.is_file() and path.stat().st_size == entry.size
    if present and not recheck:
        return path

    if present:
        try:
            _verify(path, entry)
            return path
        except _Refused as refusal:
            log.warning("%s: %s", path, refusal)

    urls = [mirror + path.name for mirror in entry.mirrors]
    failures = {}
    for pause in PAUSES:
        time.sleep(pause if urls else 0)
        for url in list(urls):
            try:
                _fetch(url, path, entry)
                return path
            except _Refused as refusal:
                failures[url] = f"{url}: {refusal}"
                if not isinstance(refusal, _Interrupted):
                    urls.remove(url)
    hint = "\n    ".join([*failures.values(), f"fetch it some other way and save it as {path}"])
    raise DarknetError(f"could not download {name}", hint=hint)


class _Refused(Exception):
    """One mirror did not give the right file."""


class _Interrupted(_Refused):
    """The connection failed or the server was busy, so another try may work."""


def _fetch(url: str, path: Path, entry: Official) -> None:
    import pooch

    log.info("downloading %s", url)
    with replacing(path) as draft:
        try:
            pooch.HTTPDownloader(progressbar=True, timeout=30)(url, str(draft), None)
        except OSError as error:
            if error.errno:  # the disk, not the network
                raise
            status = getattr(getattr(error, "response", None), "status_code", None)
            failure = _Interrupted if status in (None, *BUSY) else _Refused
            raise failure(f"HTTP {status}" if status else type(error).__name__) from None
        _verify(draft, entry)


def _verify(path: Path, entry: Official) -> None:
    with blaming(path, "read"), open(path, "rb") as file:
        if cause := explain_start(file.read(512)):
            raise _Refused(cause[0])
        file.seek(0)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    if path.stat().st_size != entry.size:
        raise _Interrupted(f"got {path.stat().st_size:,} bytes of {entry.size:,}")
    if sha256 == SUPERSEDED:
        raise _Refused("hash mismatch: this is the earlier release, which its author replaced")
    if entry.sha256 not in (None, sha256):
        raise _Refused(f"hash mismatch: got SHA-256 {sha256}")
