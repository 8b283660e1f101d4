"""Cuts a large image into overlapping tiles, and merges what is found in them.

Two tiles see an object on their seam differently: one or both may see only a part. But where they
overlap they see the same. So two boxes are one object if they agree within the area that both
their tiles show. A side of a box that a tile's edge has cut is then taken from the other box,
and the other sides are averaged.
"""

import math
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .boxes import Floats
from .geometry import Size

Window = tuple[int, int, int, int]  # left, top, right, bottom
Rows = NDArray[np.intp]

OVERLAP = 0.3  # the least share of a tile that its neighbour shows too
AGREEMENT = 0.4  # the IoU, within the common area, above which two boxes are one object
EDGE = 0.03  # a side this near to a tile's edge, as a share of the tile, is taken to be cut
DOUBT = 0.3  # the share of its confidence that a cut box keeps, if no other tile saw the rest
SECOND_OPINION = 0.25  # the weight of the less confident tile, where two show a whole object
OUTWARDS = np.array([-1, -1, 1, 1], np.float32)  # the direction of each side


class Sightings(NamedTuple):
    """Boxes in pixels of the whole image."""

    corners: Floats
    confidence: Floats
    class_id: NDArray[np.intp]
    view: Floats  # the corners of the area that each box was found in
    cut: NDArray[np.bool_]  # for each of its sides, whether that area ends there

    @classmethod
    def of(
        cls,
        corners: Floats,
        confidence: Floats,
        class_id: NDArray[np.intp],
        window: Window,
        image: Size,
    ) -> Sightings:
        """From corners in pixels of a window."""
        view = np.array(window, np.float32)
        corners = corners + np.tile(view[:2], 2)
        margin = EDGE * np.tile(view[2:] - view[:2], 2)
        cut = ((view - corners) * OUTWARDS < margin) & (view != (0, 0, *image))
        return cls(corners, confidence, class_id, np.tile(view, (len(corners), 1)), cut)

    def rows(self, chosen: Rows) -> Sightings:
        """A copy of these."""
        return Sightings._make(column.take(chosen, 0) for column in self)


def windows(image: Size, tile: Size) -> list[list[Window]]:
    """Rows of tiles, evenly spread. They are smaller than `tile` only if the image is."""
    across, down = (_spans(side, length) for side, length in zip(image, tile, strict=True))
    return [[(left, top, right, bottom) for left, right in across] for top, bottom in down]


def _spans(side: int, length: int) -> list[tuple[int, int]]:
    spare = max(side - length, 0)
    count = 1 + math.ceil(spare / (length * (1 - OVERLAP)))
    starts = np.linspace(0, spare, count).round().astype(int).tolist()
    return [(start, min(start + length, side)) for start in starts]


def merge(tiles: list[list[Sightings]], whole: Sightings, tile: Size, agnostic: bool) -> Sightings:
    """Along each row, then down the rows, and last with what the whole image gave."""
    neighbours = partial(_merge_two, agnostic=agnostic, equals=True)
    merged = reduce(neighbours, (reduce(neighbours, row) for row in tiles))
    # What is small for a tile is a blur in the whole image, so there only large boxes count.
    is_large = (whole.corners[:, 2:] - whole.corners[:, :2] > np.divide(tile, 2)).any(1)
    merged = _merge_two(merged, whole.rows(np.flatnonzero(is_large)), agnostic, equals=False)
    doubt = np.where(merged.cut.any(1), np.float32(DOUBT), 1)
    return merged._replace(confidence=merged.confidence * doubt)


def _merge_two(first: Sightings, second: Sightings, agnostic: bool, equals: bool) -> Sightings:
    """Of each pair, the more confident box stays. `equals` see as sharply, so both have a say."""
    both = Sightings._make(map(np.concatenate, zip(first, second, strict=True)))
    if not (len(first.view) and len(second.view)):
        return both
    seam = _within(_around(first.view), _around(second.view))
    on_seam = _area(_within(both.corners, seam)) / np.maximum(_area(both.corners), 1e-9)
    near = np.flatnonzero(on_seam)
    ours, theirs = near[near < len(first.view)], near[near >= len(first.view)]
    ours, theirs = _pairs(both, *_touching(both, ours, theirs, agnostic))
    we_lead = both.confidence[ours] >= both.confidence[theirs]
    leaders, followers = np.where(we_lead, ours, theirs), np.where(we_lead, theirs, ours)
    leader, follower = both.rows(leaders), both.rows(followers)

    sees_further = (follower.view - leader.view) * OUTWARDS > 0
    taken = leader.cut & sees_further
    say = follower.confidence / (follower.confidence + leader.confidence) * equals
    pull = np.where(leader.cut | follower.cut, taken, say[:, None])
    both.corners[leaders] += pull * (follower.corners - leader.corners)
    both.cut[leaders] = np.where(taken, follower.cut, leader.cut)
    both.view[leaders] = np.where(sees_further, follower.view, leader.view)
    if equals:
        others = np.zeros_like(both.confidence)
        others[leaders] = follower.confidence
        both.confidence[:] += SECOND_OPINION * on_seam**2 * (others - both.confidence)
    return both.rows(np.delete(np.arange(len(both.corners)), followers))


def _touching(boxes: Sightings, ours: Rows, theirs: Rows, agnostic: bool) -> tuple[Rows, Rows]:
    """The pairs of rows whose boxes overlap, and are of one class."""
    our_sides = boxes.corners[ours].T[:, :, None]
    their_sides = boxes.corners[theirs].T.copy()
    touch = (our_sides[0] < their_sides[2]) & (their_sides[0] < our_sides[2])
    touch &= (our_sides[1] < their_sides[3]) & (their_sides[1] < our_sides[3])
    i, j = np.divmod(np.flatnonzero(touch), len(theirs))
    alike = agnostic | (boxes.class_id[ours[i]] == boxes.class_id[theirs[j]])
    return ours[i[alike]], theirs[j[alike]]


def _pairs(boxes: Sightings, ours: Rows, theirs: Rows) -> tuple[Rows, Rows]:
    """The pairs that are one object. A box has one partner at most; confident ones go first."""
    first, second = boxes.rows(ours), boxes.rows(theirs)
    common = _within(first.view, second.view)
    our_part, their_part = _within(first.corners, common), _within(second.corners, common)
    shared = _area(_within(our_part, their_part))
    agreement = shared / np.maximum(_area(our_part) + _area(their_part) - shared, 1e-9)
    merit = agreement * first.confidence * second.confidence
    likely = np.flatnonzero(agreement > AGREEMENT)
    likely = likely[np.argsort(-merit[likely], kind="stable")]

    partners: dict[int, int] = {}
    taken: set[int] = set()
    for our, their in zip(ours[likely].tolist(), theirs[likely].tolist(), strict=True):
        if our not in partners and their not in taken:
            partners[our] = their
            taken.add(their)
    return np.fromiter(partners, np.intp), np.fromiter(partners.values(), np.intp)


def _around(corners: Floats) -> Floats:
    left, top, right, bottom = corners.T
    return np.array([[left.min(), top.min(), right.max(), bottom.max()]])


def _within(corners: Floats, limits: Floats) -> Floats:
    return np.minimum(corners * OUTWARDS, limits * OUTWARDS) * OUTWARDS


def _area(corners: Floats) -> Floats:
    left, top, right, bottom = corners.T
    return np.maximum(right - left, 0) * np.maximum(bottom - top, 0)
