"""Charts, drawn by matplotlib. No name of the user's goes into one, since its font may lack it."""

import io
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .boxes import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which the colour-blind can tell apart.
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
BLUE, RED = COLOURS[:2]
GREY, INK = "#c4c4c4", "#222222"


def precision_chart(curves: Floats, coloured: Sequence[int]) -> bytes:
    """Each row of `curves` has a class's precision at even steps of recall."""
    figure, (axes,) = _figure((4.8, 3.6), [("Recall", "Precision")])
    recall = np.linspace(0, 1, curves.shape[1])
    axes.plot(recall, curves[:: len(curves) // 100 + 1].T, color=GREY, linewidth=0.6)
    for row, colour in zip(coloured, COLOURS, strict=False):
        axes.plot(recall, curves[row], color=colour, linewidth=1.6)
    if len(curves) > 1:
        axes.plot(recall, curves.mean(0), color=INK, linewidth=2.6)
    axes.set(xlim=(0, 1), ylim=(-0.01, 1.02))
    return _png(figure, 160)


def threshold_chart(
    thresholds: Floats, precision: Floats, recall: Floats, f1: Floats, best: float
) -> bytes:
    """Precision, recall and F1, with the best threshold marked."""
    figure, (axes,) = _figure((4.8, 3.6), [("Threshold", "")])
    # Above the most confident detection there is no precision.
    axes.plot(thresholds, np.where(recall > 0, precision, np.nan), color=BLUE, label="precision")
    axes.plot(thresholds, recall, color=RED, label="recall")
    axes.plot(thresholds, f1, color=INK, linewidth=2.6, label="F1")
    axes.axvline(best, color=INK, linestyle=":", linewidth=1)
    axes.set(xlim=(0, 1), ylim=(-0.01, 1.02))
    axes.legend(frameon=False)
    return _png(figure, 160)


def training_chart(losses: Floats, scores: Floats, iterations: int, measure: str) -> bytes:
    """`losses` and `scores` have rows of an iteration and its value."""
    labels = [("Iteration", "Loss per image"), ("Iteration", f"Validation {measure}")]
    figure, (above, below) = _figure((8, 6), labels)
    above.plot(*losses.T, color=BLUE)
    if len(losses):
        top = min(losses[:, 1].max(), 3 * np.median(losses[:, 1]))
        above.set(ylim=(0, 1.05 * top + 1e-9), title=f"now {losses[-1, 1]:.4g}")
    below.plot(*scores.T, "o-", color=RED, markersize=4, clip_on=False)
    if len(scores):
        below.set(title=f"now {scores[-1, 1]:.1%}, best {scores[:, 1].max():.1%}")
    above.set(xlim=(0, iterations))
    below.set(xlim=(0, iterations), ylim=(0, 1))
    return _png(figure, 100)


def anchor_chart(sizes: Floats, before: Floats, after: Floats) -> bytes:
    """Each has rows of width and height."""
    figure, (axes,) = _figure((7, 7), [("Width, in input pixels", "Height")])
    axes.plot(
        *np.unique(sizes.round(), axis=0).T, ".", color="#999999", markersize=3, label="boxes"
    )
    axes.plot(*before.T, "o", color=BLUE, markersize=11, fillstyle="none", label="old anchors")
    axes.plot(*after.T, "o", color=RED, markersize=7, label="new anchors")
    reach = 1.05 * np.vstack([sizes, before, after]).max()
    axes.set(xlim=(0, reach), ylim=(0, reach))
    axes.legend(loc="upper left")
    return _png(figure, 100)


def _figure(inches: tuple[float, float], labels: list[tuple[str, str]]) -> tuple[Figure, Any]:
    """One pair of axes for each pair of labels. Without pyplot, no window or backend is touched."""
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    from matplotlib.figure import Figure  # it takes half a second to import

    figure = Figure(inches)
    margins = {"left": 0.7 / inches[0], "bottom": 0.55 / inches[1], "top": 1 - 0.3 / inches[1]}
    stack = figure.subplots(
        len(labels), squeeze=False, gridspec_kw={**margins, "right": 0.96, "hspace": 0.4}
    )
    for axes, (across, up) in zip(stack[:, 0], labels, strict=True):
        axes.set(xlabel=across, ylabel=up)
        axes.grid(color="#ececec")
        axes.spines[["top", "right"]].set_visible(False)
    return figure, stack[:, 0]


def _png(figure: Figure, dots_per_inch: int) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=dots_per_inch)
    return file.getvalue()
