"""The processes that train together under `torchrun`. Without it, the team is one process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from ..errors import DarknetError
from ..nn.devices import find_device


@dataclass(frozen=True)
class Team:
    """This process's device, its number in the team, and the team's size."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes files and evaluates."""
        return self.rank == 0

    def total(self, values: Tensor) -> Tensor:
        """The sum over all processes. It is written into `values`."""
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any process has it set."""
        if self.size == 1:
            return list(flags)
        return (self.total(torch.tensor(flags, dtype=torch.int, device=self.device)) > 0).tolist()

    def from_leader[T](self, work: Callable[[], T]) -> T:
        """The leader does the work, and everybody gets its result or its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        try:
            outcome[0] = work() if self.leads else None
        except DarknetError as error:
            outcome[0] = error
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], DarknetError):
            raise outcome[0]
        return outcome[0]


@contextmanager
def join_team(device_name: str) -> Iterator[Team]:
    """Under `torchrun`, each process takes the GPU of its own number."""
    device = find_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(device)
        return
    if device.type == "mps":
        raise DarknetError("processes cannot train together on mps: run it without torchrun")
    if device.type == "cuda":
        device = find_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    has_nccl = device.type == "cuda" and distributed.is_nccl_available()  # Windows has none
    backend = "nccl" if has_nccl else "gloo"
    distributed.init_process_group(backend, timeout=timedelta(hours=2))  # evaluation takes a while
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
