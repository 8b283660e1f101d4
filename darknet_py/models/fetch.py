"""Downloads official files into the user's cache."""

from pathlib import Path

from ..errors import DarknetError, Problem, log
from ..files import blaming, cache_folder, replacing
from ..weights.diagnosis import explain_start
from .official import BACKBONES, MODELS, SUPERSEDED, Official


def cached_path(name: str) -> Path:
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

    import pooch

    if present:
        try:
            _verify(path, entry, pooch.file_hash(str(path)))
            return path
        except _Refused as refusal:
            log.warning("%s: %s", path, refusal)

    failures = []
    for url in (mirror + path.name for mirror in entry.mirrors):
        log.info("downloading %s", url)
        try:
            with replacing(path) as draft:
                try:
                    pooch.HTTPDownloader(progressbar=True, timeout=30)(url, str(draft), None)
                except OSError as error:
                    if error.errno:  # the disk, not the network
                        raise
                    status = getattr(getattr(error, "response", None), "status_code", None)
                    raise _Refused(f"HTTP {status}" if status else type(error).__name__) from None
                _verify(draft, entry, pooch.file_hash(str(draft)))
            return path
        except _Refused as refusal:
            failures.append(f"{url}: {refusal}")
    hint = "\n    ".join([*failures, f"fetch it some other way and save it as {path}"])
    raise DarknetError(Problem(None, None, f"could not download {name}", hint))


class _Refused(Exception):
    """One mirror did not give the right file."""


def _verify(path: Path, entry: Official, sha256: str) -> None:
    with blaming(path, "read"), open(path, "rb") as file:
        if cause := explain_start(file.read(512)):
            raise _Refused(cause[0])
    if path.stat().st_size != entry.size:
        raise _Refused(f"got {path.stat().st_size:,} bytes of {entry.size:,}")
    if sha256 == SUPERSEDED:
        raise _Refused("hash mismatch: this is the earlier release, which its author replaced")
    if entry.sha256 not in (None, sha256):
        raise _Refused(f"hash mismatch: got SHA-256 {sha256}")
