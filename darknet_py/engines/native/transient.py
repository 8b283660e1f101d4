"""Stand-ins for the maps that are never whole. `chains` says which those are."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...cfg.sections import Shape
from .calls import Array
from .memory import Space, spaced
from .tables import Window

RING_FLOATS = 96_000  # the reader's band, the weights and the whole maps need room in the cache too


@dataclass
class Band:
    """A map of which each task has only its own pixels, in its thread's space."""

    space: Space
    shape: tuple[int, int]

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        pixels, channels = key
        return self.space.matrices((pixels.stop - pixels.start, self.shape[1]))[0][:, channels]


class Ring:
    """A map of which a thread holds only the last few rows. Each new one replaces the oldest.

    Its reader goes down the map in steps, and before each step the rows that it lacks are made.
    """

    def __init__(self, space: Space, lead: int, whole: Shape, columns: int, window: Window) -> None:
        """The first `lead` floats of the space stay zero. `window` is the reader's, downwards."""
        self.whole, self.window = whole, window
        self.shape = whole.height * whole.width, columns
        fitting = RING_FLOATS // (whole.width * columns)
        self.step = max((fitting - window.extent) // window.stride + 1, 1)  # rows of the reader
        self.held = (self.step - 1) * window.stride + window.extent
        pitch = spaced(columns)
        memory = space.first(lead + self.held * whole.width * pitch)
        self.source = memory[lead - pitch :].reshape(-1, pitch)[:, :columns]  # under a row of zeros

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        pixels, channels = key
        first = 1 + pixels.start % (self.held * self.whole.width)
        return self.source[first : first + pixels.stop - pixels.start, channels]

    def steps(self, rows: slice) -> Iterator[tuple[list[slice], slice]]:
        """For these rows of the reader: the runs of pixels to make, and the rows to do then."""
        window, made = self.window, 0
        for first in range(rows.start, rows.stop, self.step):
            end = min(first + self.step, rows.stop)
            top = first * window.stride - window.margin
            bottom = (end - 1) * window.stride - window.margin + window.extent
            lacking = range(max(top, made), min(bottom, self.whole.height))
            yield list(self._unbroken(lacking)), slice(first, end)
            made = max(made, lacking.stop)

    def _unbroken(self, rows: range) -> Iterator[slice]:
        """Their pixels, cut where the ring starts again."""
        while rows:
            count = min(len(rows), self.held - rows.start % self.held)
            yield slice(rows.start * self.whole.width, (rows.start + count) * self.whole.width)
            rows = rows[count:]
