"""`evaluate`: mAP for a detector, and accuracy for a classifier."""

import os
from pathlib import Path

from .. import errors
from ..datasets.dataset import AnyData, Dataset
from ..datasets.layouts.described import DataLayout
from ..engines.plan import Plan
from ..errors import DarknetError, Problem, UsageError, refuse_unused
from ..files import StrPath
from ..models.model import AnyCfg, AnyWeights
from ..models.names import Names
from ..outputs import Outputs
from ..predict import Classifier, Detector, predictor_for
from .advice import Subject
from .detecting import detect_all, renumbered
from .figures import Evaluation
from .matches import Matches
from .pages import render
from .report import findings
from .topk import Accuracy, accuracy


def evaluate(
    data: AnyData,
    detector: Detector | Classifier | AnyCfg,
    weights: AnyWeights = None,
    *,
    names: Names = None,
    split: str | None = None,
    iou: float | None = None,
    points: int | None = None,
    threshold: float | None = None,
    report: StrPath | None = None,
    overwrite: bool = False,
) -> Evaluation | Accuracy:
    """Score a `Detector`, a `Classifier` or any model on the validation images of a dataset.

    `split` may name others: train, test or all. `iou` (0.5) is the overlap that makes a hit, and
    `points` (0, the exact area) the number of recall points. `threshold` (0.25) affects precision
    and recall, and not mAP. `report` is a folder to write index.html to.

    >>> evaluate("my-export", "my.cfg", "my.weights", report="report").map50
    """
    page = ReportPage(report, overwrite, data, detector, weights) if report else None
    if not isinstance(detector, Detector | Classifier):
        detector = predictor_for(detector, weights, names=names)
    elif weights is not None or names is not None:
        raise UsageError(f"a {type(detector).__name__} has its weights and names already")
    return score(Dataset.of(data), detector, split, iou, points, threshold, page)


def score(
    dataset: Dataset,
    predictor: Detector | Classifier,
    split: str | None = None,
    iou: float | None = None,
    points: int | None = None,
    threshold: float | None = None,
    page: ReportPage | None = None,
    top: int = 5,
) -> Evaluation | Accuracy:
    """As `evaluate`. `top` is a classifier's k, unless a .data file states it."""
    meeting = dataset.meet(predictor.names, predictor.detects)
    if isinstance(predictor, Classifier):
        refuse_unused("on a classifier", iou=iou, points=points, threshold=threshold)
    elif not 0 < (0.5 if iou is None else iou) < 1 or points == 1 or (points or 0) < 0:
        raise DarknetError(
            f"iou={iou} must lie between 0 and 1, and points={points} be 0 or over 1"
        )
    name, warnings = dataset.to_score(split)
    errors.report(warnings)
    labelled = meeting.load(name)

    outcome: Evaluation | Accuracy
    if isinstance(predictor, Classifier):
        stated = (
            dataset.layout.file.count("top") if isinstance(dataset.layout, DataLayout) else None
        )
        outcome, matches = accuracy(
            labelled, predictor, stated or top, meeting.names, meeting.numbers
        )
        result = Evaluation(matches, threshold=0)
    else:
        difficult = (
            meeting.load("difficult")
            if split in (None, "valid") and dataset.has("difficult")
            else None
        )
        if difficult and len(difficult) != len(labelled):
            message = "the difficult list must have one line for each line of the valid list"
            raise DarknetError.at(dataset.path, message)
        found = (renumbered(each, meeting) for each in detect_all(labelled.images, predictor))
        matches = Matches.of(labelled, found, meeting.names, difficult)
        outcome = result = Evaluation(
            matches, iou or 0.5, points or 0, 0.25 if threshold is None else threshold
        )
    if page:
        page.write(result, predictor, warnings)
    return outcome


class ReportPage:
    """`folder`/index.html. It is claimed before any work is spent."""

    def __init__(
        self, folder: StrPath, overwrite: bool, data: object, cfg: object, weights: object
    ) -> None:
        """The commands on the page name the data and the model, as far as they are paths."""
        self.path = Path(folder, "index.html")
        self.outputs = Outputs("results", (), overwrite)
        if os.path.isfile(folder):
            raise DarknetError.at(Path(folder), "this is a file", "give a folder")
        self.outputs.claim(self.path)
        self.subject = Subject(_word(data) or Subject().data)
        if model := _word(cfg):
            self.subject = self.subject._replace(cfg=model, weights=_word(weights))

    def write(
        self, result: Evaluation, predictor: Detector | Classifier, warnings: list[Problem]
    ) -> None:
        """`warnings` qualify the score."""
        graph = predictor.model.graph if isinstance(predictor.model, Plan) else None
        subject = self.subject._replace(graph=graph, warnings=tuple(warnings))
        name = "the model" if subject.model == Subject().model else Path(subject.model[-1]).name
        contents = render("report.html", name=name, **findings(result, predictor.spec, subject))
        self.outputs.write_together({self.path: lambda draft: draft.write_bytes(contents)})
        errors.log.info("wrote %s", self.path)


def _word(given: object) -> str | None:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else None
