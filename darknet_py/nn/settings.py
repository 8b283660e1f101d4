"""Torch's process-wide settings, changed for a while and then left as the host program had them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from torch import backends


def autotuned() -> AbstractContextManager[None]:
    """cuDNN times its algorithms once for each input size, and takes the fastest."""
    return _setting(backends.cudnn, "benchmark", True)


@contextmanager
def true_float32() -> Iterator[None]:
    """A GPU does not round float32 to TF32.

    `cudnn.flags` will not do: it raises once anybody has set an `fp32_precision`.
    """
    cudnn: Any = backends.cudnn
    with ExitStack() as stack:
        # A level with no value of its own shows its parent's, and writing that back would pin it.
        # So go from the widest level down, and change only those that do not follow.
        for level in backends, cudnn, cudnn.conv, backends.cuda.matmul:
            if level.fp32_precision != "ieee":
                stack.enter_context(_setting(level, "fp32_precision", "ieee"))
        yield


@contextmanager
def _setting(owner: object, name: str, value: object) -> Iterator[None]:
    former = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, former)
