"""Darknet's flags, and how its command line falls into flags and other words."""

import re
from collections import deque
from typing import Any, NamedTuple

from ..parser import fraction, natural, seconds

SWITCH: dict[str, Any] = {"action": "store_true"}
# The flags that some command serves, with their arguments to argparse.
FLAGS: dict[str, dict[str, Any]] = {
    "i": {"type": int, "default": 0, "help": "the GPU to use; -1 for the CPU"},
    "nogpu": SWITCH,
    "dont_show": SWITCH,
    "overwrite": SWITCH,
    "plugin": {"action": "append", "default": []},
    "thresh": {"type": fraction, "default": 0.25},
    "hier": {"type": float, "help": "for a tree of classes; only 0.5"},
    "iou_thresh": {"type": fraction, "default": 0.5},
    "points": {"type": int, "default": 0},
    "ext_output": SWITCH,
    "letter_box": SWITCH,
    "save_labels": SWITCH,
    "out": {},
    "out_filename": {},
    "json_file_output": {},
    "prefix": {"help": "write each frame to PREFIX_00000001.jpg and on"},
    "dontdraw_bbox": SWITCH,
    "benchmark": SWITCH,
    "time_limit_sec": {"type": seconds},
    "c": {"type": int, "default": 0, "help": "the camera to use"},
    "map": SWITCH,
    "mAP_epochs": {"type": natural, "default": 4, "help": "epochs between validations (4)"},
    "topk": SWITCH,
    "clear": SWITCH,
    "gpus": {},
    "mjpeg_port": {"help": "serve the run's page at [ADDRESS:]PORT"},
    "t": {"type": int},
    "num_of_clusters": {"type": int, "default": 5},
    "width": {"type": int, "required": True},
    "height": {"type": int, "required": True},
}
# Darknet's other flags that are followed by a value.
UNSERVED_WITH_VALUE = "avgframes", "chart", "http_post_host", "json_port", "s"

FLAG = re.compile(r"[-\u2013\u2014]+[A-Za-z]")  # blogs turn a hyphen into a longer dash
NUMBER = re.compile(r"-?\.?\d[\d.,]*")


class Flag(NamedTuple):
    """A flag as it was typed. `place` is the number of other words before it."""

    word: str
    value: str | None
    place: int

    @property
    def name(self) -> str:
        """Without its dash. Our own two flags may also have two, as in our commands."""
        if self.word in ("--overwrite", "--plugin"):
            return self.word[2:]
        return self.word[1:] if self.word.startswith("-") else self.word

    @property
    def lacks_value(self) -> bool:
        """Whether it needs a value, and none follows."""
        return not self.value and _takes_value(self.name)

    def __str__(self) -> str:
        return self.word if self.value is None else f"{self.word} {self.value}"


def split(words: list[str]) -> tuple[list[str], list[Flag]]:
    """The command with its arguments, and the flags, which may stand anywhere among them."""
    # As in Darknet, a script that was saved with Windows line endings works.
    waiting = deque(word.strip("\r\n\t") for word in words)
    plain: list[str] = []
    flags: list[Flag] = []
    while waiting:
        word = waiting.popleft()
        if not FLAG.match(word):
            plain += [word] if word else []  # an unset shell variable counts only as a value
            continue
        flag = Flag(word, None, len(plain))
        if waiting and _is_value_of(flag.name, waiting[0]):
            flag = flag._replace(value=waiting.popleft())
        flags.append(flag)
    return plain, flags


def _takes_value(name: str) -> bool:
    return name in UNSERVED_WITH_VALUE or FLAGS.get(name, SWITCH) is not SWITCH


def _is_value_of(name: str, word: str) -> bool:
    if _takes_value(name):
        return not FLAG.match(word)
    return name not in FLAGS and bool(NUMBER.fullmatch(word))  # a fork's flag, as in `-fps 30`
