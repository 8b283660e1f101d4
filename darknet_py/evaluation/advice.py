"""The sentences that a report opens with: what costs the most, and what to do about it."""

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ..cfg.graph import Graph
from ..cfg.sections import Yolo
from ..errors import Problem
from .losses import Losses, SizeLoss
from .suspects import NOTHING, LabelFault

WORTH_SAYING = 0.005  # a gain in mAP
USELESS = 0.03
FINEST_STRIDE = 8  # beyond this, a larger input serves better than one more head
ERRORS = {
    "wrong class": (
        "Objects given the wrong class",
        "Label more of the classes that are confused, and train again.",
    ),
    "poor box": (
        "Boxes that fit their object poorly",
        "Make sure that the labels are tight and drawn by one rule, and train on.",
    ),
    "duplicate": ("Second boxes on one object", "A stricter NMS removes them."),
    "background": (
        "Detections where nothing is labelled",
        "If they are real objects, label them. If not, add such backgrounds, and train again.",
    ),
    "miss": (
        "Objects that the model does not see at all",
        "Label more images like the worst ones below, and train again.",
    ),
}


class Subject(NamedTuple):
    """What was scored, in the words that name it on a command line."""

    data: str = "DATA"
    cfg: str = "MODEL.cfg"
    weights: str | None = "MODEL.weights"  # None if the first word is a whole model
    graph: Graph | None = None
    warnings: tuple[Problem, ...] = ()  # that qualify the score

    @property
    def model(self) -> list[str]:
        """As `detect` takes it."""
        return [self.cfg, self.weights] if self.weights else [self.cfg]

    @property
    def trainable(self) -> tuple[str, str]:
        """The cfg and the weights. An export does not say which those were."""
        if self.cfg.lower().endswith(".onnx"):
            return "MODEL.cfg", "MODEL.weights"
        return self.cfg, self.weights or self.cfg


class Advice(NamedTuple):
    """A few sentences, and the commands that follow from them."""

    text: str
    commands: tuple[str, ...] = ()


def advise(
    losses: Losses,
    sizes: list[SizeLoss],
    confused: Counter[tuple[int, int]],
    faults: list[LabelFault],
    subject: Subject,
) -> Iterator[Advice]:
    """The most useful first."""
    result = losses.result
    present = [each for each in result.classes if each.truths]
    if not present:
        yield Advice(
            "These images have no labelled boxes, so there is nothing to score.",
            (_census(subject),),
        )
        return
    if max(each.ap for each in present) < USELESS:
        text = (
            "The model finds next to none of the labelled objects. It has not learnt these classes "
            "yet, or the labels number them otherwise. Check the dataset, then train on it."
        )
        yield Advice(text, (_census(subject), _train(subject)))
        return
    yield _largest_loss(losses, confused, subject)
    yield from _small_objects(losses, sizes, subject)
    yield from _weakest_class(losses, subject)
    if result.best_f1 > result.f1 + 0.01:
        text = (
            f"A threshold of {result.best_threshold:g}, in place of {result.threshold:g}, would "
            f"raise F1 from {result.f1:.2f} to {result.best_f1:.2f}."
        )
        yield Advice(
            text,
            (_command("detect", *subject.model, "IMAGES", "--threshold", result.best_threshold),),
        )
    if sure := sum(fault.detection["confidence"] > 0.5 for fault in faults):
        yield Advice(
            f"The model is sure of {sure if sure < len(faults) else f'at least {sure}'} "
            f"{'object' if sure == 1 else 'objects'} that the labels lack or call otherwise. "
            "Go through the likely label faults below: a score is only as true as its labels."
        )
    if absent := len(result.classes) - len(present):
        mean = sum(each.ap for each in present) / len(present)
        yield Advice(
            f"Classes with no boxes here count as 0: {absent} of the {len(result.classes)}. "
            f"The others average {mean:.1%}."
        )


def _largest_loss(losses: Losses, confused: Counter[tuple[int, int]], subject: Subject) -> Advice:
    worst = max(losses.by_kind, key=lambda loss: loss.gain)
    names = losses.result.matches.names
    if worst.gain < WORTH_SAYING:
        return Advice(
            "No kind of error costs half a point. To learn more, score the model on harder images, "
            "from other days and places than those that it was trained on."
        )
    what, remedy = ERRORS[worst.name]
    text = f"{what} cost the most: {100 * worst.gain:.1f} points of mAP."
    pairs = [(a, b) for (a, b), _ in confused.most_common() if NOTHING not in (a, b) and a != b]
    if worst.name == "wrong class" and pairs:
        text += f" Most often, {names[pairs[0][0]]} is taken for {names[pairs[0][1]]}."
    stricter = _command("detect", *subject.model, "IMAGES", "--nms", 0.3)
    return Advice(f"{text} {remedy}", (stricter if worst.name == "duplicate" else _train(subject),))


def _small_objects(losses: Losses, sizes: list[SizeLoss], subject: Subject) -> Iterator[Advice]:
    small, large = sizes[:2], sizes[2:]
    worst = max(small, key=lambda size: size.gain)
    if not worst.truths or worst.gain < max(WORTH_SAYING, *(size.gain for size in large)):
        return
    text = (
        f"Small objects are the hardest. Those of {worst.name} input pixels cost "
        f"{100 * worst.gain:.1f} points, and {worst.recall:.0%} of them are found. "
    )
    graph, (cfg, weights) = subject.graph, subject.trainable
    stride = min((head.stride for head in graph.all(Yolo)), default=0) if graph else 0
    width, height = graph.net.shape.size if graph else (416, 416)
    larger = "--size", f"{round(1.5 * width / 32) * 32}x{round(1.5 * height / 32) * 32}"
    change = ("--add-head", f"{stride / 2:g}") if stride > FINEST_STRIDE else larger
    remedy = "Give the model a larger input, and train it again."
    if change != larger:
        remedy = f"Give the model a finer head, or else {' '.join(larger)}, and train it again."
    edit = _command("edit", cfg, "--weights", weights, *change, "-o", "finer.cfg")
    yield Advice(
        text + remedy, (edit, _train(subject._replace(cfg="finer.cfg", weights="finer.weights")))
    )


def _weakest_class(losses: Losses, subject: Subject) -> Iterator[Advice]:
    present = [each for each in losses.result.classes if each.truths]
    # Among many classes some have one or two boxes, whose AP says little.
    weakest = min(present, key=lambda each: (each.truths < 10, each.ap))
    mean = sum(each.ap for each in present) / len(present)
    if weakest.ap < mean - 0.05:
        text = (
            f"{weakest.name} has an AP of only {weakest.ap:.1%}, against a mean of {mean:.1%}. "
            "See how many boxes it has to learn from, and label more of it."
        )
        yield Advice(text, (_census(subject),))


def _census(subject: Subject) -> str:
    return _command("check", subject.data)


def _train(subject: Subject) -> str:
    return _command("train", subject.data, *subject.trainable, "--auto")


def _command(*words: object) -> str:
    return shlex.join(["darknet-py", *map(str, words)])
