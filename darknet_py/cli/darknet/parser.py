"""Darknet's own command lines: which words count, which are ignored, and which are refused."""

import os
from argparse import ArgumentParser, Namespace
from importlib import import_module
from typing import NamedTuple

from ...errors import log
from .. import parser as our_parser
from .flags import FLAGS, NUMBER, Flag, split


class Command(NamedTuple):
    """`function` is MODULE.NAME in this package. In `arguments`, ? marks an optional one."""

    function: str
    arguments: str
    flags: str = ""

    @property
    def served(self) -> list[str]:
        """Its own flags, and those that every command takes."""
        return [*self.flags.split(), "i", "nogpu", "dont_show", "overwrite", "plugin"]


DETECTING = "thresh hier ext_output letter_box benchmark"
TEST = f"{DETECTING} out save_labels"
DEMO = f"{DETECTING} c out_filename json_file_output prefix dontdraw_bbox time_limit_sec"
TRAIN = "clear gpus mjpeg_port"
MODEL = "data cfg weights"
COMMANDS = {
    "detect": Command("detect.test", "cfg weights image?", TEST),
    "detector test": Command("detect.test", f"{MODEL} image?", TEST),
    "detector demo": Command("demo.demo", f"{MODEL} video?", DEMO),
    "detector map": Command("score.mean_ap", MODEL, "thresh iou_thresh points letter_box"),
    "detector recall": Command("score.recall", MODEL, "letter_box"),
    "detector valid": Command("score.valid", MODEL, "out letter_box"),
    "detector calc_anchors": Command("score.calc_anchors", "data", "num_of_clusters width height"),
    "detector train": Command(
        "train.train", f"{MODEL}?", f"{TRAIN} map mAP_epochs iou_thresh thresh"
    ),
    "classifier predict": Command("detect.classify", f"{MODEL} image?", "t"),
    "classifier valid": Command("score.top_k", MODEL),
    "classifier train": Command("train.train", f"{MODEL}?", f"{TRAIN} topk"),
    "partial": Command("", "cfg weights out layers"),  # our own command does the work
}
# The flags of Darknet's demo that are not built, each with the values that ask for nothing new.
NOT_IN_DEMO = {
    "avgframes": ["1", "3"],  # what is done here, and Darknet's default
    "s": ["0"],
    "json_port": ["-1"],
    "mjpeg_port": ["-1"],
    "http_post_host": [],
}
HINTS = {"show_imgs": "`darknet-py train --preview` draws the augmented images"}


def recognises(words: list[str]) -> bool:
    """`detect` and `partial` are ours too. They are Darknet's with one of its flags."""
    plain, flags = split(words)
    verb = plain[0] if plain else None
    if verb not in ("detect", "partial"):
        return verb in ("detector", "classifier")
    if not all(map(_is_ours, flags)):
        return True
    if verb == "partial":
        return len(plain) > 5  # Darknet ignores the words after N
    from ...models.zoo import means_weights

    return len(words) == len(plain) == 3 and means_weights(plain[2])  # the images come on stdin


def _is_ours(flag: Flag) -> bool:
    """Whether it may be an option of our own commands, which `--dont-show` cannot."""
    two_dashes = flag.word.startswith("--") and flag.word not in ("--dont-show", "--dont_show")
    return two_dashes or flag.word == "-h"


def parse(words: list[str]) -> Namespace:
    """Each word that has no effect draws a warning. The result's `words` are all the others."""
    plain, flags = split(words)
    length = 1 if plain[0] in COMMANDS else 2
    name = " ".join(plain[:length])
    if name not in COMMANDS:
        ArgumentParser().exit(2, f"'{name}' is not supported; these are: {', '.join(COMMANDS)}\n")
    command = COMMANDS[name]
    parser = _parser_of(name)
    options = _options(name, flags, parser)
    arguments = _arguments(command, plain[length:])
    if name == "partial":
        ours = [f"-{each}" for each in options if each.startswith(("-overwrite", "-plugin"))]
        return our_parser.parse([name, *arguments, *ours])

    args = parser.parse_args([*arguments, *options])
    module, _, attribute = command.function.partition(".")
    args.run = lambda args: getattr(import_module(f".{module}", __package__), attribute)(args)
    args.words = [*plain[:length], *arguments]
    args.words += [word for option in options for word in option.split("=", 1)]
    args.device = _device(args)
    return args


def _parser_of(name: str) -> ArgumentParser:
    parser = ArgumentParser(f"darknet-py {name}")
    for argument in COMMANDS[name].arguments.split():
        parser.add_argument(argument.rstrip("?"), nargs="?" if argument.endswith("?") else None)
    for flag in COMMANDS[name].served:
        parser.add_argument(f"-{flag}", **FLAGS[flag])
    if name == "detect":
        parser.set_defaults(thresh=0.24, data=None)
    return parser


def _options(name: str, flags: list[Flag], parser: ArgumentParser) -> list[str]:
    """The flags that take effect, as `-flag` or `-flag=value`."""
    served = COMMANDS[name].served
    taken = list[Flag]()
    for flag in flags:
        if flag.word in ("-h", "--help") and flag.value is None:  # pjreddie's -h is a height
            parser.parse_args(["-h"])
        if refusal := _refusal(name, flag):
            parser.exit(2, f"{name} does not support {flag.word}: {refusal}\n")
        if flag.name not in served:
            meant = _meant(flag, served)
            why = f"did you mean -{meant}?" if meant else f"it has no effect on {name}"
            _ignore(flag, HINTS.get(flag.name, why))
        elif flag.lacks_value:
            _ignore(flag, "no value follows it")
        elif flag.name != "plugin" and flag.name in (each.name for each in taken):
            _ignore(flag, "the first one counts")
        else:
            taken.append(flag)
    return [f"-{each.name}={each.value}" if each.value else f"-{each.name}" for each in taken]


def _refusal(name: str, flag: Flag) -> str | None:
    """What to do instead, if ignoring the flag would give another result than was asked for."""
    command = COMMANDS[name]
    if flag.name in command.served:
        return None
    harmless = NOT_IN_DEMO.get(flag.name) if name == "detector demo" else None
    unbuilt = harmless is not None and flag.value not in harmless
    mixed = name in ("detect", "partial") and flag.word.startswith("--") and _is_ours(flag)
    if unbuilt:
        return f"remove it. It takes -{', -'.join(command.served)}"
    if mixed:
        return "use either Darknet's flags or our own options, which have two dashes"
    # Where a file belongs, Darknet does not ignore a misspelt flag either: it tries to open it.
    among_files = flag.place < len(f"{name} {command.arguments}".split())
    meant = _meant(flag, command.served)
    return f"did you mean -{meant}?" if among_files and meant not in (None, "dont_show") else None


def _meant(flag: Flag, served: list[str]) -> str | None:
    """The flag that this one is a misspelling of. Another command's flag is none."""
    from ...cfg.keys import nearest

    return None if flag.name in FLAGS else nearest(flag.word.lstrip("-").partition("=")[0], served)


def _arguments(command: Command, words: list[str]) -> list[str]:
    """Without the words after the last argument, or a number as in `-map 0.5` or `-clear 1`."""
    wanted = command.arguments.split()
    kept = list[str]()
    for word in words:
        if len(kept) == len(wanted):
            _ignore(word, "the command takes no more arguments")
        elif wanted[len(kept)] not in ("layers", "video?") and _is_bare_number(word):
            _ignore(word, "it is no file, and no flag's value")
        else:
            kept.append(word)
    return kept


def _is_bare_number(word: str) -> bool:
    return bool(NUMBER.fullmatch(word)) and not os.path.exists(word)


def _ignore(word: Flag | str, why: str) -> None:
    log.warning("warning: ignoring %s: %s", word, why)


def _device(args: Namespace) -> str:
    """Scripts say `-i 0` for the default. Darknet's CPU build runs them whatever GPU they name."""
    if args.nogpu or args.i < 0:
        return "cpu"
    gpus = getattr(args, "gpus", None) or str(args.i)
    if gpus == "0" or "," in gpus:  # several GPUs get a process each
        return "auto"
    import torch

    if torch.cuda.is_available():
        return f"cuda:{gpus}"
    _ignore(f"the choice of GPU {gpus}", "no CUDA GPU can be used here")
    return "auto"
