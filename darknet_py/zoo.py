"""Models by name: the bundled one, and the official ones, which are downloaded once."""

import os
from pathlib import Path
from typing import NamedTuple

from .errors import DarknetError, Problem, log
from .files import StrPath, blaming, replacing
from .weights.diagnosis import explain_start

PJREDDIE = "https://data.pjreddie.com/files/"
ALEXEYAB = "https://github.com/AlexeyAB/darknet/releases/download/"
HANK_AI = "https://github.com/hank-ai/darknet/releases/download/v2.0/"
V3, V4_PRE, V4 = (
    f"{ALEXEYAB}{tag}/" for tag in ("darknet_yolo_v3_optimal", "darknet_yolo_v4_pre", "yolov4")
)


class Official(NamedTuple):
    size: int
    mirrors: tuple[str, ...]
    sha256: str | None = None  # where none is published, only the size is checked
    letterbox: bool | None = None  # how it was trained, if the cfg does not say


MODELS = {
    "yolov2": Official(
        203_934_260,
        (PJREDDIE, HANK_AI),
        "d9945162ed6f54ce1a901e3ec537bdba4d572ecae7873087bd730e5a7942df3f",
        True,
    ),
    "yolov2-tiny": Official(
        44_948_600,
        (PJREDDIE,),
        "16f4e870f1aed83f0089cb69bfda6b53cb7b2a4a01721be56eaf5c899dfac45f",
        True,
    ),
    "yolov3": Official(
        248_007_048,
        (PJREDDIE, HANK_AI),
        "523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",
        True,
    ),
    "yolov3-tiny": Official(
        35_434_956,
        (PJREDDIE, HANK_AI),
        "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
        True,
    ),
    "yolov3-spp": Official(
        252_209_544,
        (PJREDDIE,),
        "87a1e8c85c763316f34e428f2295e1db9ed4abcec59dd9544f8052f50de327b4",
        True,
    ),
    "yolov4": Official(
        257_717_640, (V3, V4), "e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562"
    ),
    "yolov4-tiny": Official(
        24_251_276,
        (V4_PRE, V4, HANK_AI),
        "cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",
    ),
    "yolov4-csp": Official(211_944_840, (V4_PRE,)),
    "yolov7": Official(
        147_898_248,
        (V4, HANK_AI),
        "4ecf7ca13ec5039ec7b79b0f25b156fda5eaf819d6c2bb6828ba55fe4f928332",
    ),
    "yolov7-tiny": Official(
        24_967_560, (V4,), "06be302b1564f2e2c3e1db1f5ec02477ac05d0ae82405a8c1b2b8e4111101b66"
    ),
}
BACKBONES = {
    "darknet53.conv.74": Official(162_482_580, (PJREDDIE,)),
    "yolov4.conv.137": Official(
        170_038_676, (V3,), "11c5286cfbffabc9a3059927401ab3480e9483ceafd3265779a0dc26c769bed0"
    ),
    "yolov4-tiny.conv.29": Official(19_789_716, (V4_PRE,)),
}
# An earlier yolov4-tiny.weights, which was replaced under the same address.
SUPERSEDED = "037676f0d929c24e1bd9a0037fe30dc416fc26e0ca2a4491a44d024873316061"


def bundled(relative: str) -> Path:
    """A file from cfg/, data/ or weights/: inside the package once installed, else beside it."""
    package = Path(__file__).parent
    return (package / "bundled" if (package / "bundled").is_dir() else package.parent) / relative


def bundled_cfg(name: StrPath) -> Path:
    """The user's own file if there is one; else a bare name like yolov4 means our cfg."""
    return _own_or_bundled(name, "cfg", ".cfg")


def bundled_names(name: StrPath) -> Path:
    return _own_or_bundled(name, "data", ".names")


def _own_or_bundled(name: StrPath, folder: str, suffix: str) -> Path:
    ours = bundled(f"{folder}/{Path(name).name.removesuffix(suffix)}{suffix}")
    bare = Path(name).name == str(name)
    return ours if bare and not os.path.isfile(name) and os.path.isfile(ours) else Path(name)


def cache_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("DARKNET_PY_CACHE") or platformdirs.user_cache_dir("darknet_py"))


def named_weights(name: StrPath) -> Path:
    """The user's own file if there is one; else the weights that a name in the zoo means."""
    if os.path.isfile(name):
        return Path(name)
    if name == "shapes":
        return bundled("weights/shapes.weights")
    # "yolov4-tiny.conv.29" looks like a file, and a missing file is no request to download.
    if name in BACKBONES and cached_path(str(name)).is_file():
        return cached_path(str(name))
    return download(str(name)) if name in MODELS else Path(name)


def cached_path(name: str) -> Path:
    return cache_folder() / "weights" / (f"{name}.weights" if name in MODELS else name)


def download(name: str) -> Path:
    """The path of an official file, fetched and checked unless it is already in the cache."""
    entry = (MODELS | BACKBONES).get(name)
    if entry is None:
        raise DarknetError(f"no official file is called {name}; `darknet-py download` lists them")
    path = cached_path(name)
    if path.is_file() and path.stat().st_size == entry.size:
        return path

    import pooch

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
