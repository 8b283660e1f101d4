"""The torch engine: eager on the CPU, and replayed CUDA graphs on a GPU."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ..errors import DarknetError
from ..model import Model
from ..nn.deploy import Deployed
from ..nn.devices import find_device, supports
from ..nn.network import Darknet
from ..workers import cores
from .base import Array, Engine

_capturing = threading.Lock()  # a capture, and cuDNN's flags, affect the whole process


class Torch(Engine):
    name = "torch"

    def __init__(self, model: Model, precision: str, device: str) -> None:
        self.device = find_device(device)
        if not supports(self.device, precision):
            raise DarknetError(f"the torch engine has no {precision} on this {self.device.type}")
        self.dtype = getattr(torch, precision)
        with torch.random.fork_rng([]):
            self.module = Deployed(Darknet(model.graph, model.weights))
        self.module.to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.device.type == "cuda":
            self.batch, self.workers = 8, min(cores(), 8) + 1
        self.replays: dict[int, Callable[[Tensor], Tensor]] = {}
        self.pool = torch.cuda.graph_pool_handle() if self.device.type == "cuda" else None
        self.lock = threading.Lock()  # one call uses all cores, or the graph's fixed buffers

    def __call__(self, pixels: Array) -> Array:
        with self._running(pixels) as output:
            return output.cpu().numpy()

    def candidates(self, pixels: Array, threshold: float) -> list[Array]:
        with self._running(pixels) as output:  # only the rows that pass leave the device
            return [rows[rows[:, 4] > threshold].cpu().numpy() for rows in output]

    @contextmanager
    def _running(self, pixels: Array) -> Iterator[Tensor]:
        with self.lock, torch.inference_mode():
            x = torch.from_numpy(pixels).to(self.device).to(self.dtype)
            if self.device.type != "cuda":
                yield self.module(x)
                return
            with torch.cuda.device(self.device):
                if len(x) not in self.replays:
                    try:
                        with _capturing:
                            self.replays[len(x)] = self._capture(x)
                    except torch.OutOfMemoryError:
                        raise DarknetError("the GPU ran out of memory") from None
                yield self.replays[len(x)](x)

    def _capture(self, example: Tensor) -> Callable[[Tensor], Tensor]:
        """Record the kernels once. At batch 1, launching them costs more than running them."""
        fixed_input, graph, stream = example.clone(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            with torch.cuda.stream(stream):  # cuDNN picks its algorithms, which cannot be recorded
                for _ in range(3):
                    self.module(fixed_input)
            torch.cuda.current_stream().wait_stream(stream)
            with torch.cuda.graph(graph, self.pool, stream, capture_error_mode="thread_local"):
                fixed_output = self.module(fixed_input)

        def replay(x: Tensor) -> Tensor:
            fixed_input.copy_(x)
            graph.replay()
            return fixed_output

        return replay
