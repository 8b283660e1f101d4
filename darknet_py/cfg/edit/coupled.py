"""Changes a head's keys together with the `filters` that depends on them."""

from collections.abc import Mapping

from ...errors import DarknetError
from ..graph import Graph
from ..resolve import resolve
from ..sections import AnchorHead
from ..syntax import Cfg


def with_head_values(graph: Graph, values: Mapping[int, Mapping[str, object]]) -> Cfg:
    """Set keys of heads, given by layer index, and fit the convolution before each."""
    edited = resolve(graph.cfg.with_values({index + 1: keys for index, keys in values.items()}))
    filters: dict[int, dict[str, int]] = {}
    for head in edited.all(AnchorHead):
        conv = edited.feeder(head)
        if conv:
            filters[conv.index + 1] = {"filters": head.section.channels}
        elif head.inputs[0].channels != head.section.channels:
            message = "this head's channels do not come from one convolution, so they cannot change"
            raise DarknetError(edited.problem(head, None, message))
    return resolve(edited.cfg.with_values(filters)).require_sound().cfg
