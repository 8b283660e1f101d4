"""One small function per command."""

import json
import os
from argparse import Namespace
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

from ..errors import describe
from ..files import protect_inputs, write_text


def _split_model(args: Namespace, *, sources: bool) -> tuple[list[str], list[str]]:
    """MODEL is one word or two; any sources follow it."""
    from .. import zoo

    first, *rest = args.words
    named = first == "shapes" or first in zoo.MODELS or first.lower().endswith(".onnx")
    count = 1 if named and not (rest and rest[0].endswith(".weights")) else 2
    model, others = args.words[:count], args.words[count:]
    if sources and not others:
        args.usage_error("give a model (CFG WEIGHTS, a name or an .onnx file), then a source")
    if others and not sources:
        args.usage_error(f"unexpected argument {others[0]}")
    return model, others


def _engine_options(args: Namespace) -> dict[str, Any]:
    keys = "names", "letterbox", "engine", "precision", "calibration", "device"
    return {key: getattr(args, key) for key in keys}


def _own_options(args: Namespace) -> dict[str, Any]:
    return {key: value for key, value in vars(args).items() if key not in ("run", "usage_error")}


def detect(args: Namespace) -> int:
    from ..predict import Detector
    from ..vision.sources import count_frames, expand
    from . import outputs

    model, sources = _split_model(args, sources=True)
    items = list(expand(sources))
    protect_inputs([args.json], [*model, *sources, args.names, *outputs.files_of(items)])
    with ExitStack() as stack:
        sinks = [outputs.printer()]
        if args.json:
            sinks.append(stack.enter_context(outputs.json_file(args.json)))
        if args.out:
            sinks.append(stack.enter_context(outputs.folder(Path(args.out), items)))
        if args.show:
            sinks.append(stack.enter_context(outputs.window()))
        if len(sinks) == 1 and len(items) == 1 and os.path.isfile(sources[0]):
            sinks.append(outputs.predictions_jpg())
        total = count_frames(items)
        detector = Detector(*model, **_engine_options(args), expected_images=total)
        return outputs.pump(detector, items, total, sinks, args.threshold, args.nms)


def classify(args: Namespace) -> int:
    from ..predict import Classifier
    from ..vision.results import writing_json_list
    from ..vision.sources import count_frames, expand
    from .outputs import Failures, files_of

    model, sources = _split_model(args, sources=True)
    items, failures = list(expand(sources)), Failures()
    protect_inputs([args.json], [*model, *sources, args.names, *files_of(items)])
    classifier = Classifier(*model, **_engine_options(args), expected_images=count_frames(items))
    with writing_json_list(args.json) if args.json else nullcontext() as append:
        for _, result in classifier.stream(items, args.top, on_error=failures):
            rows = list(
                zip(
                    result.class_id.tolist(), result.names, result.probability.tolist(), strict=True
                )
            )
            print(result.origin, *(f"  {name}: {p:.1%}" for _, name, p in rows), sep="\n")
            top = [{"class_id": i, "name": name, "probability": round(p, 6)} for i, name, p in rows]
            if append:
                append({"filename": result.origin.name, "top": top})
    return failures.status


def evaluate(args: Namespace) -> None:
    from ..predict import Classifier, Detector, WrongKind
    from ..vision.results import protect_from_json
    from . import reports

    model, _ = _split_model(args, sources=False)
    protect_inputs([args.json], [*model, args.data, args.coco, args.names])
    protect_from_json(args.json)
    try:
        detector = Detector(*model, **_engine_options(args))
    except WrongKind:
        text, figures = reports.accuracy(args.data, Classifier(*model, **_engine_options(args)))
    else:
        text, figures = (
            reports.coco(args.data, detector, args.coco)
            if args.coco
            else reports.darknet(args.data, detector, args.iou, args.points, args.threshold)
        )
    print(text)
    if args.json:
        write_text(args.json, json.dumps(figures, indent=1, ensure_ascii=False) + "\n")


def export(args: Namespace) -> None:
    from ..engines.export import export

    model, _ = _split_model(args, sources=False)
    options = {key: value for key, value in _own_options(args).items() if key != "words"}
    print(f"wrote {export(*model, **options)}, and checked it against torch")


def download(args: Namespace) -> None:
    from .. import zoo

    for name in args.names:
        print(zoo.download(name.removesuffix(".weights"), recheck=True))
    for name, entry in () if args.names else (zoo.MODELS | zoo.BACKBONES).items():
        path = zoo.cached_path(name)
        print(f"{name:<20} {entry.size / 1e6:>4.0f} MB  {path if path.is_file() else ''}".rstrip())


def summary(args: Namespace) -> None:
    from ..cfg.resolve import load_graph
    from ..cfg.summary import summary
    from ..zoo import bundled_cfg

    print(summary(load_graph(bundled_cfg(args.cfg))))


def check(args: Namespace) -> None:
    from ..checking import check
    from ..errors import DarknetError

    problems = tuple(check(**_own_options(args)))
    if any(problem.severity != "warning" for problem in problems):
        raise DarknetError(*problems)
    print(describe(problems) + "\n" * bool(problems) + f"{args.cfg}: no errors")


def edit(args: Namespace) -> None:
    from ..editing.edit import edit

    print(edit(**_own_options(args)))


def transfer(args: Namespace) -> None:
    from ..editing.transfer import transfer

    print(f"{transfer(**_own_options(args))}\nwrote {args.out}")


def partial(args: Namespace) -> None:
    from ..cfg.resolve import load_graph
    from ..weights.file import write_partial
    from ..zoo import bundled_cfg, named_weights

    graph, weights = load_graph(bundled_cfg(args.cfg)), named_weights(args.weights)
    protect_inputs([args.out], [args.cfg, weights])
    write_partial(weights, graph, args.out, args.layers)
    print(f"wrote layers 0 to {args.layers - 1} to {args.out}")


def train(args: Namespace) -> None:
    options = _own_options(args)
    if options.pop("preview"):
        from ..training.preview import preview

        print(*preview(args.data, args.cfg, args.out or "runs/preview", seed=args.seed), sep="\n")
        return
    from ..training.train import train

    result = train(**options)
    if os.environ.get("RANK", "0") == "0":
        print(f"{result.final}: {result.final_score:.2%}\n{result.best}: {result.best_score:.2%}")


def convert(args: Namespace) -> None:
    from ..datasets.convert import convert

    data, images, boxes, names = convert(**_own_options(args))
    print(f"wrote {data}: {images:,} images, {boxes:,} boxes, {len(names)} classes")
