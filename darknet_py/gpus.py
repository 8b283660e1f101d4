"""What can be known of this machine's GPUs without importing torch, which takes a second."""

import os
import runpy
from importlib.util import find_spec
from pathlib import Path

from .errors import Problem, warn

# Files that show a driver. NVIDIA's are those of Linux, WSL and Windows.
NVIDIA_DRIVERS = (
    "/dev/nvidiactl",
    "/usr/lib/wsl/lib/libcuda.so.1",
    os.path.expandvars("%SystemRoot%/System32/nvcuda.dll"),
)
OTHER_DRIVERS = "/dev/kfd", "/dev/dxg"  # AMD's, and any maker's under WSL
TORCH_BUILDS = "https://pytorch.org/get-started/locally/"


def may_have_gpu() -> bool:
    """Whether there is a driver and a GPU build of torch, so that torch is worth asking."""
    return any(map(os.path.exists, NVIDIA_DRIVERS + OTHER_DRIVERS)) and _is_gpu_build()


def wrong_build() -> Problem | None:
    """The fault, if there is an NVIDIA GPU and torch is built for the CPU only."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or not any(map(os.path.exists, NVIDIA_DRIVERS)) or _is_gpu_build():
        return None
    message = "this machine has an NVIDIA GPU, but its torch is built without CUDA"
    return Problem(None, None, message, f"uninstall torch, and get a CUDA build: {TORCH_BUILDS}")


def warn_of_unused(gpu: Problem | None, instead: str = "cpu") -> None:
    """Say why `auto` passes over a GPU, if it does."""
    if gpu:
        message = f"{gpu.message}, so this runs on {instead}"
        hint = f"{gpu.hint}\n    naming the device silences this (--device, -nogpu or -i)"
        warn(None, message, hint)


def _is_gpu_build() -> bool:
    spec = find_spec("torch")
    if not (spec and spec.origin):
        return False
    version = runpy.run_path(str(Path(spec.origin).with_name("version.py")))  # only constants
    return bool(version.get("cuda") or version.get("hip"))
