"""Which device is meant, whether this torch can use it, and what it does well."""

import re
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import DarknetError, Problem
from ..gpus import TORCH_BUILDS, warn_of_unused, wrong_build

# The last builds with kernels for NVIDIA's GPUs before Turing, such as a GTX 10xx, P100 or V100.
TURING = 7, 5
OLD_GPU_BUILD = '"torch<2.15" --index-url https://download.pytorch.org/whl/cu126'
# Turing GPUs without tensor cores. In float16, cuDNN is known to give NaN on them.
NO_TENSOR_CORES = re.compile(r"GTX 16|\bMX ?\d|\bT\d{3,4}\b")


def find_device(name: str) -> torch.device:
    """`auto` is a GPU that this torch can use, or else the CPU. Any other must be usable."""
    if name == "auto":
        return _best_device()
    kind, _, number = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (number and not number.isdecimal()):
        raise DarknetError(f"unknown device {name!r}: use auto, cpu, cuda, cuda:N or mps")
    if kind == "cuda":
        _refuse_fork()
        count = len(_gpu_obstacles())
    else:
        count = 1 if kind == "cpu" else torch.backends.mps.is_available()
    if int(number or 0) >= count:
        build = wrong_build() if kind == "cuda" else None
        message = f"torch {torch.__version__} finds no device {name} on this machine"
        raise DarknetError(build or message)
    if kind == "cuda" and (
        obstacle := _gpu_obstacles()[int(number or torch.cuda.current_device())]
    ):
        raise DarknetError(obstacle)
    return torch.device(name)


def _best_device() -> torch.device:
    obstacles = _gpu_obstacles()
    if all(obstacles):
        warn_of_unused(obstacles[0] if obstacles else wrong_build())
        return torch.device("cpu")
    _refuse_fork()
    obstacle = obstacles[torch.cuda.current_device()]
    name = f"cuda:{obstacles.index(None)}" if obstacle else "cuda"
    warn_of_unused(obstacle, name)
    return torch.device(name)


def _refuse_fork() -> None:
    if torch.cuda._is_in_bad_fork():
        raise DarknetError(
            'CUDA cannot be used in this forked process: use the "spawn" start method'
        )


@cache  # also for a forked child, which cannot ask
def _gpu_obstacles() -> list[Problem | None]:
    """For each GPU that torch counts, why it cannot be used."""
    if not torch.cuda.is_available():
        return []
    _refuse_fork()
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [None if _has_kernels(gpu) else _lack_of_kernels(gpu) for gpu in gpus]


def _has_kernels(gpu: Any) -> bool:
    targets = torch.cuda.get_arch_list()
    runs_on = _runs_on_amd if torch.version.hip else _runs_on_nvidia
    return not targets or any(runs_on(target, gpu) for target in targets)


def _runs_on_nvidia(target: str, gpu: Any) -> bool:
    """`target` is like sm_86, sm_90a or compute_120."""
    kind, _, version = target.partition("_")
    built = divmod(int(version.rstrip("af")), 10)
    own = gpu.major, gpu.minor
    if version.endswith("a"):  # it uses what only that one model has
        return own == built
    if kind == "compute" and not version.endswith("f"):  # PTX, which the driver compiles
        return own >= built
    return own >= built and gpu.major == built[0]


def _runs_on_amd(target: str, gpu: Any) -> bool:
    """`target` is like gfx1030 or gfx90a:xnack-. One for a whole family is taken on trust."""
    model = target.partition(":")[0]
    return model == gpu.gcnArchName.partition(":")[0] or not re.fullmatch(r"gfx\w+", model)


def _lack_of_kernels(gpu: Any) -> Problem:
    model = gpu.gcnArchName if torch.version.hip else f"compute capability {gpu.major}.{gpu.minor}"
    message = f"torch {torch.__version__} has no kernels for the {gpu.name} ({model})"
    if not torch.version.hip and (gpu.major, gpu.minor) < TURING:
        return Problem(None, None, message, f"run: pip install --force-reinstall {OLD_GPU_BUILD}")
    return Problem(None, None, message, f"install a build of torch that has them: {TORCH_BUILDS}")


def supports(device: torch.device, precision: str) -> bool:
    """Whether the device has this precision in hardware."""
    if precision == "bfloat16" and device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()
    if precision == "bfloat16" and device.type == "cuda":
        # `is_bf16_supported` would ask the current GPU, which need not be this one.
        return bool(torch.version.hip) or torch.cuda.get_device_properties(device).major >= 8
    return precision == "float32" or (precision == "float16" and device.type != "cpu")


def has_tensor_cores(device: torch.device) -> bool:
    """They make float16 fast. NVIDIA's GPUs have them from the V100 on, but for the cheapest."""
    if device.type != "cuda":
        return False
    gpu = torch.cuda.get_device_properties(device)
    return gpu.major >= 7 and not NO_TENSOR_CORES.search(gpu.name)


def place(module: nn.Module, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
    """Move it to the device, with its kernels in the layout that is best there."""
    layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
    module.to(device, dtype, memory_format=layout)  # type: ignore[call-overload]


def contiguous_on_mps(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """A forward pre-hook. On mps, batch norm has wrong gradients in any other layout.

    See https://github.com/pytorch/pytorch/issues/175189.
    """
    return tuple(each.contiguous() if each.is_mps else each for each in inputs)
