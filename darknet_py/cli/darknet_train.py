"""Darknet's `detector train` and `classifier train`."""

import os
import shutil
import subprocess
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from .. import zoo
from ..cfg.datafile import DataFile
from ..cfg.resolve import resolve
from ..cfg.syntax import Cfg
from ..errors import DarknetError, Problem
from ..files import replacing
from ..training.interrupts import deferring_interrupts
from ..training.loop import Options, Step
from ..training.run import Run
from ..training.train import train as train_model
from ..weights.file import read_header


def train(args: Namespace) -> int:
    gpus = (args.gpus or "0").split(",")
    if len(gpus) > 1 and "WORLD_SIZE" not in os.environ:
        return _launch(gpus, args.words)
    device = f"cuda:{gpus[0]}" if len(gpus) == 1 and gpus != ["0"] else args.device

    data, cfg = DataFile.read(args.data), Cfg.read(zoo.bundled_cfg(args.cfg))
    graph = resolve(cfg).require_sound()
    net, run = (
        graph.net,
        Run(Path(data.text("backup", "backup")), cfg.stem),
    )
    seen = (
        read_header(zoo.named_weights(args.weights)).seen if args.weights and not args.clear else 0
    )
    if 0 < net.max_batches <= seen // net.batch:
        done = f"{seen // net.batch:,} iterations of max_batches={net.max_batches}"
        message = f"nothing is left to do: it has had {done}"
        hint = "raise max_batches to train on, or add -clear to start counting from 0"
        raise DarknetError(Problem(args.weights, None, message, hint))
    # A run's own _last continues exactly, with its momentum and best score.
    own = bool(seen) and Path(args.weights).resolve() == run.weights("last").resolve()
    resume = own and run.state.is_file() and run.load_state()[0].iteration * net.batch == seen
    iou = getattr(args, "iou_thresh", 0.5)

    def print_step(step: Step) -> None:
        hours = (net.max_batches - step.iteration) * step.seconds / 3600
        tqdm.write(
            f" {step.iteration}: {step.loss:f}, {step.average_loss:f} avg loss, "
            f"{step.rate:f} rate, {step.seconds:f} seconds, "
            f"{step.iteration * net.batch} images, {hours:f} hours left"
        )
        if step.score is not None:
            measure = f"mean_average_precision (mAP@{iou:.2f})" if graph.detects else "top 1"
            tqdm.write(f"\n {measure} = {step.score:f} ")
        if step.saved:
            for name in ("chart.png", f"chart_{run.stem}.png"):
                with suppress(DarknetError), replacing(name) as draft:  # `backup` has it too
                    shutil.copyfile(run.file("_chart.png"), draft)
        sys.stdout.flush()

    usual = 1000 if net.max_batches < 10000 or not graph.detects else 10000
    options = Options(
        save_every=data.count("savelast") or 100,
        keep_every=data.count("saveweights") or usual,
        iou=iou,
        continue_from_seen=not args.clear,
        set_aside=True,
        on_step=print_step,
    )
    train_model(
        args.data,
        args.cfg,
        args.weights,
        out=run.folder,
        resume=resume,
        device=device,
        options=options,
    )
    return 0


def _launch(gpus: list[str], words: list[str]) -> int:
    """One process per GPU, under torchrun."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if any(visible) and all(each.isdecimal() and int(each) < len(visible) for each in gpus):
        gpus = [visible[int(each)] for each in gpus]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    command += [f"--nproc-per-node={len(gpus)}", "-m", "--", "darknet_py", *words]
    with deferring_interrupts():  # Ctrl-C reaches the workers too, which need time to save
        return subprocess.call(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ",".join(gpus)})
