"""The processor to compile for, and the register tile that suits it."""

import math
import os
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from llvmlite import binding

from ...errors import DarknetError

# A kernel keeps the sums of this many pixels by one block of filters in registers. Each weight
# that it loads then serves six multiplies, which is enough to keep the multipliers busy.
TILE_ROWS = 6
LONGEST_TURN = 4  # channels
MOST_ROWS = 9  # in Winograd's kernel: all the tiles of a 13x13 map


def winograd_rows(lanes: int) -> int:
    """The tiles that are multiplied together. Only AVX-512 has registers to spare."""
    return MOST_ROWS if lanes == 16 else TILE_ROWS


def channels_per_turn(lanes: int, width: int) -> int:
    """In a convolution's innermost loop. With full registers, LLVM spills a longer one."""
    return LONGEST_TURN if width == lanes else 2 if (width, lanes) == (32, 16) else 1


def tile_pixels(lanes: int, width: int, pooled: int) -> int:
    """The output pixels that are worked out together, if each is the largest of `pooled` sums."""
    if pooled == 1:
        return TILE_ROWS
    rows = 8 if width == lanes or (width, lanes) == (32, 16) else 4  # that the registers hold
    return rows // pooled


class Processor(NamedTuple):
    """The first three fields name it to LLVM."""

    triple: str
    name: str
    features: str
    lanes: int  # floats in a vector register
    registers: int

    @property
    def widths(self) -> list[int]:
        """The sizes of a block of filters, widest first. Six rows fill 3/4 of the registers."""
        return [self.lanes * vectors for vectors in (4, 2, 1) if 8 * vectors <= self.registers]

    @property
    def winograd_width(self) -> int:
        """Narrow enough for a task's sums to stay in the second cache, and a whole cache line."""
        return min(max(2 * self.lanes, 16), self.widths[0])

    @property
    def narrow_widths(self) -> list[int]:
        """For the kernels that need registers for more than sums."""
        return self.widths[1:]

    def segments(self, channels: int, widest: float = math.inf) -> Iterator[tuple[slice, int]]:
        """Runs of channels, each with the widest block that fills it."""
        start = 0
        end = self.padded(channels)
        for width in (each for each in self.widths if each <= widest):
            if length := (end - start) // width * width:
                yield slice(start, start + length), width
                start += length

    def padded(self, channels: int) -> int:
        """Kernels work on whole vectors."""
        return -(-channels // self.lanes) * self.lanes


def current() -> Processor:
    """This machine's processor. DARKNET_PY_ISA=avx2 leaves its AVX-512 unused."""
    return _host(os.environ.get("DARKNET_PY_ISA", "").lower())


@cache
def _host(limit: str) -> Processor:
    triple = binding.get_process_triple()
    features = binding.get_host_cpu_features()
    if limit and not (limit == "avx2" and features.get("avx2")):
        raise DarknetError(f"DARKNET_PY_ISA={limit}: it can only be avx2, on a processor with AVX2")
    if limit:
        return Processor(triple, "haswell", "", 8, 16)
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    registers = 16 if triple.startswith("x86") and lanes < 16 else 32
    return Processor(triple, binding.get_host_cpu_name(), features.flatten(), lanes, registers)
