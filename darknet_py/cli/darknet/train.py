"""Darknet's `detector train` and `classifier train`."""

import logging
import os
import shutil
import sys
from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from ...cfg.datafile import DataFile
from ...datasets.dataset import Dataset
from ...errors import DarknetError, log
from ...models.model import Model
from ...outputs import Outputs
from ...training.loop import Options, Step
from ...training.run import Run
from ...training.train import train as train_model
from ...training.validation import Validation
from ...weights.file import read_header
from .score import print_map, print_on_stderr

SECONDS_TO_SAVE = 3600  # that workers get after a signal, which may come during a validation


def train(args: Namespace) -> int:
    """Train into the .data file's backup folder, with Darknet's log."""
    gpus = (args.gpus or "0").split(",")
    if len(gpus) > 1 and "WORLD_SIZE" not in os.environ:
        return _launch(gpus, args.words)

    data = DataFile.read(args.data)
    model = Model.of(args.cfg, args.weights)
    graph = model.graph.require_sound()
    net = graph.net
    run = Run(Path(data.text("backup", "backup")), graph.cfg.stem)
    seen = read_header(model.weights_file).seen if model.weights_file and not args.clear else 0
    if 0 < net.max_batches <= seen // net.batch:
        done = f"{seen // net.batch:,} iterations of max_batches={net.max_batches}"
        message = f"nothing is left to do: it has had {done}"
        hint = "raise max_batches to train on, or add -clear to start counting from 0"
        raise DarknetError.at(args.weights, message, hint)

    def print_step(step: Step) -> None:
        hours = (net.max_batches - step.iteration) * step.seconds / 3600
        tqdm.write(
            f" {step.iteration}: {step.loss:f}, {step.average_loss:f} avg loss, "
            f"{step.rate:f} rate, {step.seconds:f} seconds, "
            f"{step.iteration * net.batch} images, {hours:f} hours left"
        )
        if step.validation and graph.detects:
            _print_validation(step.validation, args.thresh, run.weights("best") in step.written)
        elif step.validation:
            tqdm.write(f"\n top 1 = {step.validation.score:f} ")
        # A wrapper may take the final weights for the end of the log.
        for path in sorted(step.written, key=lambda path: path == run.weights("final")):
            print_on_stderr(f"Saving weights to {path}")
        if step.saved:
            _copy_chart(run, args.overwrite)
        sys.stdout.flush()

    usual = 1000 if net.max_batches < 10000 or not graph.detects else 10000
    options = Options(
        save_every=data.count("savelast") or 100,
        keep_every=data.count("saveweights") or usual,
        validate_epochs=getattr(args, "mAP_epochs", Options.validate_epochs),
        iou=getattr(args, "iou_thresh", Options.iou),
        continue_from_seen=not args.clear,
        set_aside=True,  # Darknet would overwrite an earlier run in `backup`
        must_serve=False,
        on_step=print_step,
    )
    try:
        train_model(
            _dataset(args),
            model,
            out=run.folder,
            device=args.device,
            overwrite=args.overwrite,
            serve=None if args.mjpeg_port == "-1" else args.mjpeg_port,
            options=options,
        )
    finally:  # an interrupted run draws its chart too
        if os.environ.get("RANK", "0") == "0":
            _copy_chart(run, args.overwrite)
    return 0


def _print_validation(validation: Validation, threshold: float, is_best: bool) -> None:
    result = replace(validation.result, threshold=threshold)
    print_map(result, validation.seconds)
    tqdm.write(f"\n mean_average_precision (mAP@{result.iou:.2f}) = {result.map:f} ")
    if is_best:
        tqdm.write("New best mAP!")


def _copy_chart(run: Run, overwrite: bool) -> None:
    """To where Darknet draws its own."""
    chart = run.file("_chart.png")
    for name in ("chart.png", f"chart_{run.stem}.png") if chart.exists() else ():
        try:
            outputs = Outputs("results", overwrite=overwrite)
            outputs.write_together({Path(name): partial(shutil.copyfile, chart)})
        except DarknetError:
            log.warning("left %s as it was: the chart is %s", name, chart)


def _dataset(args: Namespace) -> Dataset:
    """Darknet opens the valid list only for -map or -topk, so otherwise a fault in it is none."""
    dataset = Dataset.of(args.data)
    try:
        if dataset.has("valid") and not (
            getattr(args, "map", False) or getattr(args, "topk", False)
        ):
            dataset.read("valid", hasattr(args, "map")).require_images()
    except DarknetError as error:
        log.warning("%s", replace(error.problems[0], severity="warning"))
        return replace(dataset, ignored=frozenset(["valid", "test"]))
    return dataset


def _launch(gpus: list[str], words: list[str]) -> int:
    """One process per GPU. torchrun works inside this process, and passes its signals on."""
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if any(visible) and all(each.isdecimal() and int(each) < len(visible) for each in gpus):
        gpus = [visible[int(each)] for each in gpus]
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(SECONDS_TO_SAVE))
    logging.getLogger("torch.distributed").setLevel(logging.CRITICAL)  # the workers explain
    launch = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={len(gpus)}"]
    try:
        torchrun.run(torchrun.parse_args([*launch, "-m", "--", "darknet_py", *words]))
    except SignalException:
        return 130
    except ChildFailedError as error:
        raise DarknetError(
            f"a worker ended with status {error.get_first_failure()[1].exitcode}"
        ) from None
    return 0
