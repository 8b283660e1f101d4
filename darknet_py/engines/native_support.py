"""Which networks the native engine runs. Asking loads none of it."""

from ..cfg import sections
from ..cfg.graph import Graph

# An activation is a smooth curve, or a slope below 0 and a cap.
SMOOTH = {"logistic": "logistic", "swish": "swish", "silu": "swish", "mish": "mish"}
SLOPES = {"linear": 1.0, "leaky": 0.1, "revleaky": 0.1, "relie": 0.01, "relu": 0.0, "relu6": 0.0}
CAPS = {"relu6": 6.0}

PASSING = sections.Dropout, sections.Empty, sections.Cost, sections.Contrastive
WORKING = (
    sections.Convolutional, sections.Route, sections.Shortcut, sections.Maxpool, sections.Avgpool,
    sections.Upsample, sections.Reorg3d, sections.Sam,
)  # fmt: skip
HEADS = sections.AnchorHead, sections.Softmax
RARE_KEYS = "xnor", "antialiasing", "maxpool_depth", "tree"


def obstacle(graph: Graph) -> str | None:
    """Why the native engine cannot run this network, if it cannot."""
    heads = {head.index for head in graph.heads}
    used = graph.upstream(graph.predicted_from)
    for node in (graph.nodes[index] for index in sorted(used | heads)):
        section = node.section
        if not isinstance(section, (*PASSING, *WORKING) if node.index in used else HEADS):
            return f"cannot run {node}"
        activation = getattr(section, "activation", "linear")
        if activation not in SMOOTH | SLOPES:
            return f"has no activation={activation}, which {node} uses"
        if getattr(section, "alpha", 1) != 1 and node.inputs[1].width < node.shape.width:
            return f"has no alpha for a smaller source, which {node} uses"
        if rare := [key for key in RARE_KEYS if getattr(section, key, None)]:
            return f"has no {rare[0]}, which {node} uses"
    return None
