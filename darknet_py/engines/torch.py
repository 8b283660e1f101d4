"""The torch engine: eager on the CPU, and replayed CUDA graphs on a GPU."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..errors import DarknetError
from ..nn.devices import find_device, place, supports
from ..nn.settings import autotuned, true_float32
from ..pools import lasting_threads
from ..workers import cores
from .base import Array, Engine
from .deployed import Deployed
from .plan import Plan
from .table import Choice


def open_engine(model: Plan, choice: Choice) -> Engine:
    """On the device and in the precision that were chosen."""
    return Torch(model, choice.precision, choice.device)


class Torch(Engine):
    """Runs `Deployed`, one batch at a time."""

    name = "torch"

    def __init__(self, model: Plan, precision: str, device: str) -> None:
        self.device = find_device(device)
        if not supports(self.device, precision):
            raise DarknetError(f"the torch engine has no {precision} on this {self.device.type}")
        self.dtype = getattr(torch, precision)
        self.module = Deployed(model)
        place(self.module, self.device, self.dtype)
        if self.device.type == "cuda":
            self.batch = 8
            self.workers = min(cores(), 8) + 1
        self.replays: dict[int, Callable[[Tensor], Tensor]] = {}
        self.pool = torch.cuda.graph_pool_handle() if self.device.type == "cuda" else None

    def __call__(self, pixels: Array) -> Array:
        return self._run(pixels, lambda output: output.cpu().numpy())

    def candidates(self, pixels: Array, threshold: float) -> list[Array]:
        def passing(output: Tensor) -> list[Array]:  # only these rows leave the device
            return [rows[rows[:, 4] > threshold].cpu().numpy() for rows in output]

        return self._run(pixels, passing)

    def _run[T](self, pixels: Array, read: Callable[[Tensor], T]) -> T:
        def work() -> T:
            with torch.inference_mode():
                x = torch.from_numpy(pixels).to(self.device).to(self.dtype)
                if self.device.type != "cuda":
                    return read(self.module(x))
                with torch.cuda.device(self.device):
                    if len(x) not in self.replays:
                        self.replays[len(x)] = self._capture(x)
                    return read(self.replays[len(x)](x))

        # One call at a time, since it uses all cores, or a CUDA graph's fixed buffers.
        return lasting_threads("torch", 1).submit(work).result()

    def _capture(self, example: Tensor) -> Callable[[Tensor], Tensor]:
        """Record the kernels once. At batch 1, launching them costs more than running them."""
        fixed_input = example.clone()
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with autotuned(), true_float32():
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
