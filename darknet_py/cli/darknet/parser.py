"""Darknet's own command lines: single-dash flags, which may stand anywhere."""

import re
from argparse import ArgumentParser, Namespace
from importlib import import_module
from typing import Any

from ..parser import fraction

SWITCH: dict[str, Any] = {"action": "store_true"}
FLAGS: dict[str, dict[str, Any]] = {
    "i": {"type": int, "help": "the GPU to use; -1 for the CPU"},
    "nogpu": SWITCH,
    "dont_show": SWITCH,
    "overwrite": SWITCH,
    "plugin": {"action": "append", "default": []},
    "thresh": {"type": fraction, "default": 0.25},
    "iou_thresh": {"type": fraction, "default": 0.5},
    "points": {"type": int, "default": 0},
    "ext_output": SWITCH,
    "letter_box": SWITCH,
    "save_labels": SWITCH,
    "out": {},
    "out_filename": {},
    "c": {"type": int, "default": 0, "help": "the camera to use"},
    "map": SWITCH,
    "topk": SWITCH,
    "clear": SWITCH,
    "gpus": {},
    "mjpeg_port": {"help": "serve the run's page at [ADDRESS:]PORT"},
    "t": {"type": int},
    "num_of_clusters": {"type": int, "default": 5},
    "width": {"type": int, "required": True},
    "height": {"type": int, "required": True},
}
EVERYWHERE = "i nogpu dont_show overwrite plugin"
TEST = "thresh ext_output letter_box out save_labels"
# From a command to its module and function, its arguments (? marks an optional one) and its flags.
COMMANDS = {
    "detect": ("detect.detect", "cfg weights image?", TEST),
    "detector test": ("detect.test", "data cfg weights image?", TEST),
    "detector demo": (
        "detect.demo",
        "data cfg weights video?",
        "thresh ext_output letter_box out_filename c",
    ),
    "detector map": ("score.mean_ap", "data cfg weights", "thresh iou_thresh points letter_box"),
    "detector valid": ("score.valid", "data cfg weights", "out letter_box"),
    "detector calc_anchors": ("score.calc_anchors", "data", "num_of_clusters width height"),
    "detector train": (
        "train.train",
        "data cfg weights?",
        "map clear gpus iou_thresh thresh mjpeg_port",
    ),
    "classifier predict": ("detect.classify", "data cfg weights image?", "t"),
    "classifier valid": ("score.top_k", "data cfg weights", ""),
    "classifier train": ("train.train", "data cfg weights?", "topk clear gpus mjpeg_port"),
}


def recognises(words: list[str]) -> bool:
    """`detect` is ours too. It is Darknet's with one of its flags, or when it would read stdin."""
    words = _command_first(words)
    if words[:1] == ["detect"]:
        flagged = any(re.fullmatch(r"-[a-gi-z]\w*|-h\w+", word) for word in words)
        from ...models.zoo import means_weights

        return flagged or (len(words) == 3 and means_weights(words[2]))
    return words[:1] in (["detector"], ["classifier"])


def _command_first(words: list[str]) -> list[str]:
    """Darknet's `-i N` and `-nogpu` may come before the command."""
    leading = {"-i": 2, "-nogpu": 1}.get(words[0], 0) if words else 0
    return words[leading:] + words[:leading]


def parse(words: list[str]) -> Namespace:
    ours = "--overwrite", "--plugin"
    words = [word[1:] if word in ours else word for word in _command_first(words)]
    length = 1 if words[0] == "detect" else 2
    name = " ".join(words[:length])
    parser = ArgumentParser(f"darknet-py {name}")
    if name not in COMMANDS:
        parser.exit(2, f"'{name}' is not supported; these are: {', '.join(COMMANDS)}\n")
    function, arguments, flags = COMMANDS[name]
    served = [*flags.split(), *EVERYWHERE.split()]
    for word in words:
        if re.match(r"-\D", word) and word not in ("-h", "--help") and word[1:] not in served:
            parser.exit(
                2, f"{name} does not support {word}: remove it. It takes -{', -'.join(served)}\n"
            )
    for argument in arguments.split():
        parser.add_argument(argument.rstrip("?"), nargs="?" if argument.endswith("?") else None)
    for flag in served:
        parser.add_argument(f"-{flag}", **FLAGS[flag])
    if name == "detect":
        parser.set_defaults(thresh=0.24)

    args = parser.parse_intermixed_args(words[length:])
    module, _, attribute = function.partition(".")
    args.run = lambda args: getattr(import_module(f".{module}", __package__), attribute)(args)
    args.words, args.device = words, _device(args)
    return args


def _device(args: Namespace) -> str:
    """Scripts say `-i 0` for the default, and a CPU build of Darknet runs them all the same."""
    if args.nogpu or (args.i or 0) < 0:
        return "cpu"
    return f"cuda:{args.i}" if args.i else "auto"
