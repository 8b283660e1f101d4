"""The arguments of our own commands."""

import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable
from typing import Any

from .. import __version__
from ..engines.table import ENGINES, PRECISIONS
from . import commands

MODEL = "CFG WEIGHTS, or one word: shapes, an official name such as yolov4-tiny, or an .onnx file"
DATA = "a .data file, a data.yaml, or the folder that a labelling tool exported"
OVERWRITE = "also replace files that darknet-py did not write, or that have changed since"
PLUGIN = "run this Python file first, for the sections and activations that it declares"
EPILOG = "Darknet's own command lines work too: detector, classifier, partial and detect."


def fraction(text: str) -> float:
    """An argument from 0 to 1."""
    if not 0 <= float(text) <= 1:
        raise ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def size(text: str) -> tuple[int, int]:
    """An argument like 640x480, or one number for both sides."""
    if not (sides := re.fullmatch(r"(\d+)(?:[xX](\d+))?", text)):
        raise ArgumentTypeError(f"{text} is not WIDTHxHEIGHT")
    return int(sides[1]), int(sides[2] or sides[1])


def words_between_commas(text: str) -> list[str]:
    """An argument like cat,dog."""
    return [each.strip() for each in text.split(",") if each.strip()]


NAME_LIST = {"type": words_between_commas, "action": "extend", "default": [], "metavar": "A,B"}


def seconds(text: str) -> float:
    """An argument from 0 up, which may be inf."""
    if not float(text) >= 0:
        raise ArgumentTypeError(f"{text} is not a number of seconds")
    return float(text)


def _count_or_path(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _tile_option(add: Callable[..., Any]) -> None:
    about = "also look at overlapping parts of each image, by default of the network's size"
    add("--tile", type=size, nargs="?", const=True, default=False, metavar="WxH", help=about)


def _model_options(add: Callable[..., Any], *, engine: bool = True) -> None:
    add("--names", metavar="F", help="class names; by default, the .names file beside the model")
    add("--letterbox", action=BooleanOptionalAction, help="pad instead of stretching, or not")
    if engine:
        add("--size", type=size, metavar="WxH", help="run the network at this size")
        add("--engine", default="auto", choices=["auto", *ENGINES])
        add("--precision", default="float32", choices=PRECISIONS)
        add("--calibration", metavar="IMAGES", help="a folder or list, for int8")
        add("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")


def _add_running(command: Callable[..., Callable[..., Any]]) -> None:
    sources = "then images, folders, globs, .txt lists, videos, camera numbers or addresses"
    add = command("detect", commands.detect, "find objects in images and video")
    add("words", nargs="+", metavar="MODEL SOURCE", help=f"{MODEL}; {sources}")
    add("--threshold", type=fraction, default=0.25, metavar="T", help="least confidence (0.25)")
    add("--nms", type=fraction, default=0.45, metavar="T", help="overlap that suppresses (0.45)")
    add("--agnostic-nms", action="store_true", help="give each object one class")
    add("--classes", **NAME_LIST, help="keep only these, by name or number")
    _tile_option(add)
    add("--json", metavar="F", help="write Darknet's result.json layout")
    add("--out", metavar="DIR", help="write annotated images and videos")
    add("--crops", metavar="DIR", help="write each object, in a folder for its class")
    add("--labels", metavar="DIR", help="write the images with labels, to correct and train on")
    add("--show", action="store_true", help="show them in a window; q quits")
    add("--reconnect", type=seconds, default=30, metavar="S", help="try a lost camera so long (30)")
    _model_options(add)

    add = command("classify", commands.classify, "give the likeliest classes of images")
    add("words", nargs="+", metavar="MODEL SOURCE", help=f"{MODEL}; {sources}")
    add("--top", type=int, default=5, metavar="K", help="how many classes (5)")
    add("--json", metavar="F", help="write them as JSON too")
    _model_options(add)

    add = command("eval", commands.evaluate, "measure mAP, or a classifier's accuracy")
    add("data", metavar="DATA", help=DATA)
    add("cfg", metavar="MODEL", help=MODEL)
    add("weights", nargs="?", metavar="WEIGHTS")
    add("--report", metavar="DIR", help="write DIR/index.html, which shows why the model fails")
    add("--split", choices=["valid", "test", "train", "all"], help="the images to score (valid)")
    add("--coco", metavar="INSTANCES", help="give COCO's figures, against this annotation file")
    add("--json", metavar="F", help="write the figures as JSON too")
    add("--iou", type=fraction, metavar="T", help="overlap that makes a hit (0.5)")
    add("--points", type=int, metavar="N", help="recall points; 0 is the exact area")
    add("--threshold", type=fraction, metavar="T", help="for precision and recall (0.25)")
    _tile_option(add)
    _model_options(add)

    add = command("export", commands.export, "write a model as ONNX, or as .weights for Darknet")
    add("cfg", metavar="MODEL", help="CFG WEIGHTS, or a model's name")
    add("weights", nargs="?", metavar="WEIGHTS")
    add("-o", "--out", required=True, metavar="F.onnx|F.weights")
    add("--nms", action="store_true", help="give final boxes")
    add("--threshold", type=fraction, metavar="T", help="with --nms: least confidence (0.25)")
    add("--opset", type=natural, metavar="N", help="by default, the lowest that does the job")
    add("--dynamic-batch", action="store_true", help="accept any number of images")
    add("--dynamic-size", action="store_true", help="accept any size that the network does")
    _model_options(add, engine=False)

    add = command("download", commands.download, "fetch official weights, or list them")
    add("names", nargs="*", metavar="NAME")


def _add_editing(command: Callable[..., Callable[..., Any]]) -> None:
    add = command("summary", commands.summary, "print a cfg's layers, shapes and heads")
    add("cfg", metavar="CFG")
    add("--picture", metavar="F.svg", help="also draw the graph, with its blocks folded")

    add = command("check", commands.check, "list every problem, each with its line and fix")
    add("cfg", metavar="CFG|DATA", help="a cfg; or a dataset alone, which gets its statistics")
    add("weights", nargs="?", metavar="WEIGHTS")
    add("--names", metavar="F")
    add("--data", metavar="DATA", help="also check this dataset, and all that training needs")

    add = command("edit", commands.edit, "change classes, heads, anchors or size, keeping weights")
    add("cfg", metavar="CFG")
    add("-o", "--out", required=True, metavar="NEW.cfg")
    add("--weights", metavar="W", help="carry these over, to NEW.weights")
    add("--classes", type=int, metavar="N")
    add("--names", metavar="F", help="the new classes; those of the same name keep their weights")
    add("--old-names", metavar="F", help="the present classes, if no .names lies beside the model")
    add("--keep", **NAME_LIST, help="cut the model to these classes")
    add("--add-head", type=int, action="append", default=[], metavar="STRIDE", help="one or more")
    add("--anchors-per-head", type=int, metavar="K")
    add("--fit-anchors", metavar="DATA", help="fit the anchors to the training boxes")
    add("--size", type=size, metavar="WxH")
    about = "set max_batches, steps and burn_in for a dataset, or for N iterations"
    add("--schedule", type=_count_or_path, metavar="DATA|N", help=about)
    add("--prune", type=fraction, metavar="SHARE", help="keep this share of the FLOPs")
    add("--data", metavar="DATA", help="the images that --prune goes by")
    add("--seed", type=natural, metavar="N")

    add = command("transfer", commands.transfer, "carry weights across an edit made by hand")
    add("old_cfg", metavar="OLD.cfg")
    add("old_weights", nargs="?", metavar="OLD.weights")
    add("new_cfg", metavar="NEW.cfg")
    add("-o", "--out", required=True, metavar="NEW.weights")
    add("--old-names", metavar="F")
    add(
        "--names", metavar="F", help="with --old-names, classes of the same name keep their weights"
    )

    add = command("partial", commands.partial, "cut a backbone file from whole weights")
    add("cfg", metavar="CFG")
    add("weights", metavar="WEIGHTS")
    add("out", metavar="OUT")
    add("layers", type=int, metavar="N", help="keep layers 0 to N - 1")


def _add_training(command: Callable[..., Callable[..., Any]]) -> None:
    add = command("train", commands.train, "train a detector or a classifier")
    add("data", metavar="DATA", help=DATA)
    add("cfg", metavar="CFG")
    add("weights", nargs="?", metavar="WEIGHTS", help="whole weights or a backbone to start from")
    add("--auto", action="store_true", help="fit classes, anchors and a fast recipe to the data")
    add("--epochs", type=natural, metavar="N", help="with --auto: passes over the images")
    add("--out", metavar="DIR", help="by default, a new folder under runs/")
    add("--resume", action="store_true", help="continue the run in --out, or the latest")
    add("--seed", type=natural, metavar="N")
    add("--old-cfg", metavar="CFG", help="the cfg that WEIGHTS belong to, if it was edited since")
    add("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    add("--precision", default="auto", choices=["auto", "float32", "bfloat16", "float16"])
    add("--serve", metavar="[ADDRESS:]PORT", help="serve the run's page, by default on loopback")
    add("--preview", action="store_true", help="only draw the first augmented batches")

    add = command("convert", commands.convert, "write any dataset out in Darknet's layout")
    add("source", metavar="SOURCE", help=f"{DATA}; or an annotation file")
    add("-o", "--out", required=True, metavar="DIR")
    add("--images", metavar="DIR", help="where the images are, if not near the annotations")
    add("--names", metavar="F", help="the classes, in the order wanted")
    add("--valid", type=fraction, metavar="SHARE", help="held out, if it has no split (0.2)")
    add("--seed", type=natural, metavar="N")


def natural(text: str) -> int:
    """An argument that is a whole number from 0 up."""
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text} is not a whole number from 0 up")
    return int(text)


def parse(words: list[str]) -> Namespace:
    """The options. Their `run` is the command's function."""
    root = ArgumentParser(
        "darknet-py", description="Run, edit and train Darknet models.", epilog=EPILOG
    )
    root.add_argument("--version", action="version", version=f"darknet-py {__version__}")
    parsers = root.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        name: str, run: Callable[[Namespace], int | None], about: str
    ) -> Callable[..., Any]:
        own = parsers.add_parser(name, help=about, description=about, allow_abbrev=False)
        own.set_defaults(run=run)
        if name not in ("download", "convert"):
            own.add_argument("--plugin", action="append", default=[], metavar="F.py", help=PLUGIN)
        if name not in ("download", "check"):
            own.add_argument("--overwrite", action="store_true", help=OVERWRITE)
        return own.add_argument

    for add_group in (_add_running, _add_editing, _add_training):
        add_group(command)
    if words and words[0] in parsers.choices:  # so that options may stand between the files
        return parsers.choices[words[0]].parse_intermixed_args(_bare_tile_last(words[1:]))
    return root.parse_args(words)


def _bare_tile_last(words: list[str]) -> list[str]:
    """In `--tile photo.jpg`, argparse would take the photo for a size. 0 to 9 are cameras."""
    if "--tile" not in words[:-1]:
        return words
    place = words.index("--tile")
    if re.fullmatch(r"\d[\dxX,*]+", words[place + 1]):
        return words
    return [*words[:place], *words[place + 1 :], "--tile"]
