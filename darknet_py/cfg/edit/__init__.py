"""Edits as functions from `Cfg` to `Cfg`. They work from the graph and keep all other text."""

from .anchors import with_anchors, with_anchors_per_head
from .branch import with_head
from .classes import with_classes
from .settings import with_schedule, with_size

__all__ = [
    "with_anchors",
    "with_anchors_per_head",
    "with_classes",
    "with_head",
    "with_schedule",
    "with_size",
]
