"""The kernels, but for those in `direct` and `winograd`. `calls` describes their arguments.

`width` is the number of channels that a kernel works on at a time.
"""

import math

from . import calls
from .calls import RUN
from .direct import add_to_run
from .finishing import store_tile, storing, tile_from
from .language import Code, Int, Matrix, Pointer, Vector


def choose(code: Code, call: calls.Choose[Matrix, Int], width: int) -> None:
    """Each row is written to the list, and stays there only if it passes."""
    count = code.variable(code.number(0))
    for row in code.range(call.gates.rows):
        call.chosen.at(0, count.value).store_index(row)
        passed = code.variable(code.number(0))
        for column in code.range(call.gates.columns, width):
            limits = call.limits.at(0, column).load(width)
            with code.when(call.gates.at(row, column).load(width).any_reaches(limits)):
                passed.value = code.number(1)
        count.value += passed.value
    call.used.start.store_index(count.value)


def gather(code: Code, call: calls.Gather[Matrix, Int], width: int) -> None:
    """In the order of the map. A NaN passes too."""
    anchors = call.limits.columns
    fields = call.found.columns - call.grid.columns
    for cell in code.range(call.slots.rows):
        for anchor in code.range(anchors):
            objectness = call.objectness.at(cell, anchor * call.spacing).load(1)
            with code.when(objectness.any_reaches(call.limits.at(0, anchor).load(1))):
                row = call.used.start.load_index().at_most(call.found.rows - 1)
                grid = call.grid.at(cell * anchors + anchor)
                _copy(call.slots.at(cell, anchor * fields), call.found.at(row), fields, width)
                _copy(grid, call.found.at(row, fields), call.grid.columns, 1)
                call.used.start.store_index(row + 1)


def copy(code: Code, call: calls.Copy[Matrix, Int], width: int) -> None:
    """Row by row."""
    for row in code.range(call.source.rows):
        _copy(call.source.at(row), call.target.at(row), call.source.columns, width)


def _copy(source: Pointer, target: Pointer, count: Int, width: int) -> None:
    for places in source.code.runs(count, width):
        (target + places[0]).store((source + places[0]).load(len(places)))


def depthwise(
    code: Code, call: calls.Depthwise[Matrix, Int], width: int, size: int, stride: int
) -> None:
    """Each channel has inputs of its own, so that loading them would take most of the time.

    But neighbours in a row of the map share theirs, and a run of them loads each only once:

        for each block of channels, and run of pixels:
            for each row of the kernel:
                for each input under that row:
                    add it, times a weight, to the sums of up to `size` pixels
            store the sums
    """
    span = calls.span(size, stride)
    for channel in code.range(call.source.columns, width):
        for run in code.range(call.runs.rows):
            first, end = (call.runs.at(run, column).load_index() for column in (0, 1))
            sums = [code.variable(code.constant(0, width)) for _ in range(RUN)]
            for row in code.range(call.weights.rows.divided_up(size)):
                weights = [
                    call.weights.at(row * size + x, channel).load(width) for x in range(size)
                ]
                for place in range(span):
                    pixel = call.inputs.at(run, row * span + place).load_index()
                    value = call.source.at(pixel, channel).load(width)
                    add_to_run(sums, value, place, weights, stride)
            # Backwards, so that a short run's last pixel overwrites the sums past its end.
            values = [total.value for total in reversed(sums)]
            store_tile(code, call.output, channel, tile_from(first, end, RUN)[::-1], values)


def pool(code: Code, call: calls.Pool[Matrix, Int], width: int) -> None:
    """The largest of each pixel's taps."""
    for pixel in code.range(call.table.rows):
        for channel in code.range(call.source.columns, width):
            largest = code.variable(code.constant(-math.inf, width))
            for tap in code.range(call.table.columns):
                row = call.table.at(pixel, tap).load_index()
                largest.value = largest.value.at_least(call.source.at(row, channel).load(width))
            call.target.at(pixel, channel).store(largest.value)


def sum_pixels(code: Code, call: calls.Total[Matrix, Int], width: int) -> None:
    """In runs of 128 pixels, since one long sum would lose the digits of its last terms."""
    source, run = call.source, 128
    for channel in code.range(source.columns, width):
        whole = code.variable(code.constant(0, width))
        for first in code.range(source.rows, run):
            part = code.variable(code.constant(0, width))
            for pixel in code.range((source.rows - first).at_most(run)):
                part.value += source.at(first + pixel, channel).load(width)
            whole.value += part.value
        for store in storing(code, call.output, channel, width):
            store(code.number(0), whole.value * call.factor.start.broadcast(width))


def add(code: Code, call: calls.Add[Matrix, Int], width: int) -> None:
    """A shortcut: each map times its factor, and then their sum."""
    for pixel in code.range(call.first.rows):
        second = call.second.at(call.table.at(pixel).load_index())
        for channel in code.range(call.first.columns, width):
            own_factor, factor = (call.factors.at(row, channel).load(width) for row in (0, 1))
            own = call.first.at(pixel, channel).load(width) * own_factor
            both = own + (second + channel).load(width) * factor
            for store in storing(code, call.output, channel, width):
                store(pixel, own.where(factor.compare("==", 0), both))


def multiply(code: Code, call: calls.Multiply[Matrix, Int], width: int) -> None:
    """A gate of one column serves every channel."""
    for pixel in code.range(call.source.rows):
        for channel in code.range(call.source.columns, width):
            gate = code.variable(call.gate.at(pixel).broadcast(width))
            with code.when(call.gate.columns >= width):
                gate.value = call.gate.at(pixel, channel).load(width)
            for store in storing(code, call.output, channel, width):
                store(pixel, call.source.at(pixel, channel).load(width) * gate.value)


def shuffle(code: Code, call: calls.Shuffle[Matrix, Int], width: int) -> None:
    """One value at a time, since no two need be neighbours."""
    for pixel in code.range(call.target.rows):
        for channel in code.range(call.target.columns):
            row, column = (
                each.at(pixel, channel).load_index() for each in (call.rows, call.columns)
            )
            call.target.at(pixel, channel).store(call.source.at(row, column).load(1))


def resize(code: Code, call: calls.Resize[Matrix, Matrix], together: int) -> None:
    """Only the rows that are needed are read, and only one at a time becomes floats:

    for each row of the target:
        blend two rows of the source into the line, which stays in the first cache
        for each pixel: blend two pixels of the line, with so many channels `together`
    """
    for row in code.range(call.target.rows):
        upper, lower = (call.source.at(call.down.places.at(row, n).load_index()) for n in (0, 1))
        share = call.down.shares.at(row)
        for columns in code.runs(call.source.columns, code.lanes):
            blended = _between(upper + columns[0], lower + columns[0], share, len(columns))
            call.line.at(0, columns[0]).store(blended)
        for pixel in code.range(call.across.places.rows):
            left, right = (
                call.line.at(0, call.across.places.at(pixel, n).load_index()) for n in (0, 1)
            )
            blended = _between(left, right, call.across.shares.at(pixel), together)
            call.target.at(row, pixel * together).store(blended)


def _between(first: Pointer, second: Pointer, share: Pointer, width: int) -> Vector:
    start = first.load(width)
    return start + (second.load(width) - start) * share.broadcast(width)
