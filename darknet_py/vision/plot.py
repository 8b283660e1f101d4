"""Small charts, drawn with OpenCV."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from .boxes import Floats
from .draw import Colour

INK, GRID = (40, 40, 40), (228, 228, 228)
BLUE, RED, GREY = (190, 110, 30), (50, 50, 215), (150, 150, 150)
MARGIN = 60


class Plot:
    """Axes from 0 to `reach`, in x and y."""

    def __init__(self, title: str, reach: Sequence[float], size: tuple[int, int] = (800, 360)):
        self.image = np.full((size[1], size[0], 3), 255, np.uint8)
        self.reach, self.area = np.maximum(reach, 1e-6), np.subtract(size, 2 * MARGIN)
        self.font, self.legend_end = cv2.FontFace("sans"), MARGIN
        self._write(title, MARGIN, 24, INK, 16)
        for x in _ticks(self.reach[0]):
            self.line(np.array([[x, 0], [x, self.reach[1]]]), GRID, 1)
            self._write(f"{x:g}", self._place(np.array([x, 0]))[0] - 10, size[1] - MARGIN + 20)
        for y in _ticks(self.reach[1]):
            self.line(np.array([[0, y], [self.reach[0], y]]), GRID, 1)
            self._write(f"{y:g}", 14, self._place(np.array([0, y]))[1] + 4)

    def line(self, points: Floats, colour: Colour, thickness: int = 2) -> None:
        cv2.polylines(self.image, [self._place(points)], False, colour, thickness, cv2.LINE_AA)

    def dots(self, points: Floats, colour: Colour, radius: int, thickness: int = -1) -> None:
        for centre in np.unique(self._place(points), axis=0).tolist():
            cv2.circle(self.image, centre, radius, colour, thickness, cv2.LINE_AA)

    def legend(self, text: str, colour: Colour) -> None:
        self.legend_end = self._write(text, self.legend_end, 47, colour) + 20

    def _place(self, points: Floats) -> np.ndarray:
        share = (points / self.reach).clip(0, 1)
        return (MARGIN + np.abs(share - (0, 1)) * self.area).round().astype(np.int32)

    def _write(self, text: str, x: int, y: int, colour: Colour = INK, size: int = 13) -> int:
        return cv2.putText(self.image, text, (int(x), int(y)), colour, self.font, size)[0][0]


def _ticks(reach: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10(reach / 4))
    step = next(each * power for each in (1, 2, 5, 10) if reach / (each * power) <= 8)
    return [round(step * number, 9) for number in range(int(reach / step + 1e-9) + 1)]
