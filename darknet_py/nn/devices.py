"""Which device is meant, and which precisions it has in hardware."""

import torch

from ..errors import DarknetError


def find_device(name: str) -> torch.device:
    if name != "cpu" and torch.cuda._is_in_bad_fork():
        raise DarknetError(
            'CUDA cannot be used in this forked process: use the "spawn" start method'
        )
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, number = name.partition(":")
    present = {
        "cpu": 1,
        "cuda": torch.cuda.device_count(),
        "mps": torch.backends.mps.is_available(),
    }
    if kind not in present or (number and not number.isdecimal()):
        raise DarknetError(f"unknown device {name!r}: use auto, cpu, cuda, cuda:N or mps")
    if int(number or 0) >= present[kind]:
        raise DarknetError(f"torch {torch.__version__} finds no device {name} on this machine")
    return torch.device(name)


def supports(device: torch.device, precision: str) -> bool:
    if precision == "bfloat16" and device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()
    if precision == "bfloat16":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return precision == "float32" or (precision == "float16" and device.type != "cpu")
