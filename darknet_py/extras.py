"""Code that a plain install lacks: optional libraries, and users' plug-ins."""

import os
import sys
import traceback
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import DarknetError
from .files import BOM, read_text

# From each module to the extra that installs it.
EXTRAS = {
    "openvino": "fast", "nncf": "int8", "onnx": "onnx",
    "onnxruntime": "onnx", "faster_coco_eval": "coco", "supervision": "supervision",
    "pygraphviz": "picture",
}  # fmt: skip
PLUGIN_GROUP = "darknet_py.plugins"
# These libraries report usage over the network unless told otherwise before they are imported.
TELEMETRY_OFF = {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}

plugin_files: list[str] = []  # that this command has loaded


def installed(module: str) -> bool:
    """Asking does not import it."""
    return find_spec(module) is not None


def import_extra(module: str) -> Any:
    """The module, or an error that says how to install it."""
    if not installed(module):
        message = f"this needs {module}, which is not installed"
        hint = f'in the darknet_py folder, run: pip install ".[{EXTRAS[module]}]"'
        raise DarknetError(message, hint=hint)
    os.environ.update(TELEMETRY_OFF)
    return import_module(module)


def load_plugin(file: str) -> None:
    """Run a user's Python file, which registers sections and activations as it is imported."""
    path = Path(file).absolute()
    if not path.is_file():
        raise DarknetError.at(file, "there is no such file")
    sys.path.append(str(path.parent))  # for the files that it imports
    source = read_text(path, comment="#").text.removeprefix(BOM)
    module = ModuleType(f"darknet_py_plugin_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    plugin_files.append(file)
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        raise DarknetError.at(file, describe_failure(error), line=line) from error


@cache
def load_installed_plugins() -> None:
    """They import torch, so they wait until a cfg has a word that we do not know."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=PLUGIN_GROUP):
        try:
            entry.load()
        except Exception as error:
            message = f"the installed plug-in {entry.name} failed: {describe_failure(error)}"
            raise DarknetError(message) from error


def describe_failure(error: Exception) -> str:
    """In one line, for an error in a user's code."""
    if isinstance(error, DarknetError):
        return error.problems[0].message
    return f"{type(error).__name__}: {error}".splitlines()[0]
