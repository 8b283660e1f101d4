"""One small function per command."""

import json
import os
from argparse import Namespace
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

from ..errors import DarknetError, UsageError, describe, refuse_unused
from ..files import write_text


def _split_model(words: list[str]) -> tuple[list[str], list[str]]:
    """MODEL is one word or two, and the sources follow it."""
    from ..models import zoo

    whole = zoo.is_model_name(words[0]) or words[0].lower().endswith(".onnx")
    count = 1 if whole and not any(map(zoo.means_weights, words[1:2])) else 2
    if not words[count:]:
        raise UsageError("give a model (CFG WEIGHTS, a name or an .onnx file), then a source")
    return words[:count], words[count:]


def _engine_options(args: Namespace) -> dict[str, Any]:
    keys = "names", "letterbox", "size", "engine", "precision", "calibration", "device"
    return {key: getattr(args, key) for key in keys}


def _own_options(args: Namespace) -> dict[str, Any]:
    return {key: value for key, value in vars(args).items() if key != "run"}


def detect(args: Namespace) -> int:
    """Print the boxes in each source, and write the outputs that were asked for."""
    from ..cfg.datafile import class_numbers
    from ..outputs import Outputs
    from ..predict import Detector
    from ..vision.sources import Items, count_frames, expand
    from . import saving, sinks
    from .coco_data import names_if_nameless

    model, sources = _split_model(args.words)
    if args.out and args.labels and Path(args.out).resolve() == Path(args.labels).resolve():
        raise UsageError("--labels needs a folder of its own, for images with no boxes drawn")
    items = Items(expand(sources))
    failures = sinks.Failures()
    inputs = [*model, *sources, args.names, *saving.files_of(items)]
    outputs = Outputs("results", inputs, args.overwrite)
    names = saving.FileNames(items)
    with ExitStack() as stack:
        files = []
        shown = [sinks.printer()]
        if args.json:
            files.append(stack.enter_context(saving.json_file(outputs, args.json)))
        if args.out:
            files.append(stack.enter_context(saving.folder(outputs, Path(args.out), names)))
        if args.crops:
            files.append(saving.crops(outputs, Path(args.crops), names))
        if args.show:
            shown.append(stack.enter_context(sinks.window()))
        args.names = args.names or names_if_nameless(model)
        detector = Detector(*model, tile=args.tile, **_engine_options(args))
        numbers = class_numbers(args.classes, detector.names) if args.classes else None
        if args.labels:
            classes = {n: detector.names[n] for n in numbers or range(len(detector.names))}
            labelling = saving.labels(outputs, Path(args.labels), names, classes)
            files.append(stack.enter_context(labelling))
        if not (files or args.show) and len(items) == 1 and not os.path.isdir(sources[0]):
            shown.append(saving.predictions_jpg(args.overwrite))

        stream = detector.stream(
            items,
            args.threshold,
            args.nms,
            classes=args.classes or None,
            agnostic_nms=args.agnostic_nms,
            on_error=failures,
            reconnect=args.reconnect,
        )
        with failures.until_stopped():
            sinks.pump(stream, count_frames(items), files, shown)
    return failures.status


def classify(args: Namespace) -> int:
    """Print the likeliest classes of each image."""
    from ..outputs import Outputs
    from ..predict import Classifier
    from ..vision.results import writing_json_list
    from ..vision.sources import Items, expand
    from .saving import files_of
    from .sinks import Failures

    model, sources = _split_model(args.words)
    items = Items(expand(sources))
    failures = Failures()
    if args.json:
        inputs = [*model, *sources, args.names, *files_of(items)]
        Outputs("results", inputs, args.overwrite).claim_report(args.json)
    classifier = Classifier(*model, **_engine_options(args))
    json_list = writing_json_list(args.json) if args.json else nullcontext()
    with json_list as append, failures.until_stopped():
        for _, result in classifier.stream(items, args.top, on_error=failures):
            columns = result.class_id.tolist(), result.names, result.probability.tolist()
            rows = list(zip(*columns, strict=True))
            print(result.origin, *(f"  {name}: {p:.1%}" for _, name, p in rows), sep="\n")
            top = [{"class_id": i, "name": name, "probability": round(p, 6)} for i, name, p in rows]
            if append:
                append({"filename": result.origin.name, "top": top})
    return failures.status


def evaluate(args: Namespace) -> None:
    """Print a model's scores on a dataset."""
    from ..datasets.dataset import Dataset
    from ..evaluation.coco import evaluate_coco
    from ..evaluation.evaluate import ReportPage, score
    from ..outputs import Outputs
    from ..predict import Detector, predictor_for
    from . import reports

    protocol = {"iou": args.iou, "points": args.points, "threshold": args.threshold}
    if args.coco:
        refuse_unused("with --coco, which has its own", **protocol)
    if args.json:
        inputs = [args.cfg, args.weights, args.data, args.coco, args.names]
        Outputs("results", inputs, args.overwrite).claim_report(args.json)
    page = args.report and ReportPage(
        args.report, args.overwrite, args.data, args.cfg, args.weights
    )
    predictor = predictor_for(args.cfg, args.weights, tile=args.tile, **_engine_options(args))
    if args.coco and isinstance(predictor, Detector):
        result = evaluate_coco(args.data, predictor, args.coco, args.split)
        text, figures = reports.of(result)
        if page:
            page.write(result.by_darknets_rules, predictor, result.warnings)
    else:
        refuse_unused("on a classifier", coco=args.coco)
        text, figures = reports.of(
            score(Dataset.of(args.data), predictor, args.split, **protocol, page=page)
        )
    print(text)
    if args.json:
        write_text(args.json, json.dumps(figures, indent=1, ensure_ascii=False) + "\n")


def export(args: Namespace) -> None:
    """Write an .onnx or a .weights file."""
    from ..exporting import export

    path = export(**_own_options(args))
    print(
        f"wrote {path}, and checked it against torch" if path.suffix == ".onnx" else f"wrote {path}"
    )


def download(args: Namespace) -> None:
    """Fetch the named official files, or list them all."""
    from ..models import zoo

    for name in args.names:
        print(zoo.download(name.removesuffix(".weights"), recheck=True))
    for name, entry in () if args.names else (zoo.MODELS | zoo.BACKBONES).items():
        path = zoo.cached_path(name)
        print(f"{name:<20} {entry.size / 1e6:>4.0f} MB  {path if path.is_file() else ''}".rstrip())


def summary(args: Namespace) -> None:
    """Print a cfg's layers, and draw them if asked."""
    from ..cfg.summary import summary
    from ..models.model import Model

    graph = Model.of(args.cfg).checked().graph
    if args.picture:
        from ..cfg.picture import FORMATS, draw_graph
        from ..outputs import Outputs

        if Path(args.picture).suffix.lower() not in FORMATS:
            raise UsageError(f"the picture's name must end in {' or '.join(FORMATS)}")
        with Outputs("results", [args.cfg], args.overwrite).writing(args.picture) as draft:
            draw_graph(graph, draft)
    print(summary(graph))


def check(args: Namespace) -> None:
    """Print the statistics and the problems. Any error makes the command fail."""
    from ..checking import Checkup

    checkup = Checkup(**_own_options(args))
    problems = tuple(checkup.problems)
    if checkup.statistics:
        print(checkup.statistics)
    if any(problem.severity != "warning" for problem in problems):
        raise DarknetError(*problems)
    if problems:
        print(describe(problems))
    print(f"{args.cfg}: no errors")


def edit(args: Namespace) -> None:
    """Write an edited model, and print what changed."""
    from ..editing.edit import edit

    print(edit(**_own_options(args)))


def transfer(args: Namespace) -> None:
    """Carry weights across an edit that was made by hand."""
    from ..editing.transfer import transfer

    print(transfer(**_own_options(args)))


def partial(args: Namespace) -> None:
    """Write a backbone file."""
    from ..editing.transfer import write_partial

    write_partial(**_own_options(args))
    print(f"wrote layers 0 to {args.layers - 1} to {args.out}")


def train(args: Namespace) -> None:
    """Train, or with --preview only draw the first batches."""
    options = _own_options(args)
    if options.pop("preview"):
        from ..training.preview import preview

        hardware = {key: options[key] != "auto" for key in ("device", "precision")}
        refuse_unused(
            "with --preview", resume=args.resume, old_cfg=args.old_cfg, serve=args.serve, **hardware
        )
        out = args.out or "runs/preview"
        seed = args.seed or 0
        recipe = {key: options[key] for key in ("overwrite", "auto", "epochs")}
        print(*preview(args.data, args.cfg, out, seed=seed, **recipe), sep="\n")
        return
    from ..training.train import train

    result = train(**options)
    if os.environ.get("RANK", "0") == "0":
        print(f"{result.final}: {result.final_score:.2%}\n{result.best}: {result.best_score:.2%}")
        print(f"the report is {result.cfg.with_name(result.cfg.stem + '_report.html')}")


def convert(args: Namespace) -> None:
    """Write a dataset in Darknet's layout."""
    from ..datasets.convert import convert

    data, images, boxes, names = convert(**_own_options(args))
    print(f"wrote {data}: {images:,} images, {boxes:,} boxes, {len(names)} classes")
