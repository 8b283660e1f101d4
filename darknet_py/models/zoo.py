"""Files by name: the bundled ones, and the official ones, which are downloaded once."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ..errors import DarknetError
from ..files import StrPath
from ..weights.file import read_header
from .fetch import cached_path, download
from .official import BACKBONES, MODELS

WEIGHTS_NAME = re.compile(r"(?i)\.(weights|backup|conv(\.\d+)?|pth?)$")


def bundled(relative: str) -> Path:
    """A file from cfg/, data/ or weights/: inside the package once installed, else beside it."""
    package = Path(__file__).parents[1]
    return (package / "bundled" if (package / "bundled").is_dir() else package.parent) / relative


def bundled_cfg(name: StrPath) -> Path:
    """The user's own file if there is one; else a bare name like yolov4 means our cfg."""
    return _own_or_bundled(name, "cfg", ".cfg")


def bundled_names(name: StrPath) -> Path:
    """The user's own file if there is one; else a bare name like coco means our list."""
    return _own_or_bundled(name, "data", ".names")


def _own_or_bundled(name: StrPath, folder: str, suffix: str) -> Path:
    ours = bundled(f"{folder}/{Path(name).name.removesuffix(suffix)}{suffix}")
    bare = Path(name).name == str(name)
    return ours if bare and not os.path.isfile(name) and os.path.isfile(ours) else Path(name)


def named_weights(name: StrPath) -> Path:
    """The user's own file if there is one; else the weights that a name in the zoo means."""
    if os.path.isfile(name):
        return Path(name)
    if name == "shapes":
        return bundled("weights/shapes.weights")
    # "yolov4-tiny.conv.29" looks like a file, and a missing file is no request to download.
    if name in BACKBONES:
        if not cached_path(str(name)).is_file():
            hint = f"`darknet-py download {name}` fetches the official one"
            raise DarknetError.at(str(name), "there is no such file", hint)
        return cached_path(str(name))
    return download(str(name)) if name in MODELS else Path(name)


def is_model_name(word: object) -> bool:
    """Whether the word alone stands for a cfg and its weights."""
    return isinstance(word, str) and word in ("shapes", *MODELS) and not os.path.isfile(word)


def means_weights(word: str) -> bool:
    """Whether a word of a command line is weights rather than images: by name, or by content."""
    if WEIGHTS_NAME.search(word) or is_model_name(word):
        return not os.path.isdir(word)
    with suppress(DarknetError):
        return os.path.isfile(word) and read_header(word).body > 0
    return False
