"""Prunes a trained model, trains it briefly, and compares it with the narrow cfg from nothing."""

import argparse
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import cv2
from common import interleaved, print_table, timer

import darknet_py as dk
from darknet_py.cfg.summary import bflops
from darknet_py.datasets.dataset import Dataset
from darknet_py.predict.fit import fit_all
from darknet_py.training import memory


def compare(data: Path, cfg: Path, weights: Path, share: float, epochs: int) -> None:
    started = time.monotonic()
    dk.edit(cfg, "small.cfg", weights=weights, prune=share, data=data)
    models = {"whole": (cfg, weights), "pruned": ("small.cfg", "small.weights")}
    seconds = {"pruned": time.monotonic() - started}
    for name, start in {"then trained": "small.weights", "from nothing": None}.items():
        started = time.monotonic()
        run = dk.train(data, "small.cfg", start, auto=True, epochs=epochs)
        models[name], seconds[name] = (run.cfg, run.final), time.monotonic() - started

    detectors = {name: dk.Detector(*files) for name, files in models.items()}
    image = cv2.imread(Dataset.of(data).images("valid")[0])
    pixels = fit_all([image], detectors["whole"].spec)
    timers = {}
    for name, each in detectors.items():
        timers[name, "network"] = timer(lambda each=each: each.engine.candidates(pixels, 0.25))
        timers[name, "array to boxes"] = timer(lambda each=each: each(image))
    times, columns = interleaved(timers, 5, 20), {}
    for name, detector in detectors.items():
        result = dk.evaluate(data, detector)
        columns[name] = {
            "BFLOPs": f"{bflops(detector.model.graph):.3f}",
            "mAP50 / mAP50-95": f"{100 * result.map50:.1f} / {100 * result.map50_95:.1f}",
            "took, s": f"{seconds[name]:.0f}" if name in seconds else "",
        } | {f"{part}, ms": f"{1000 * t:.2f}" for (own, part), t in times.items() if own == name}
    print_table(f"{cfg.stem} at {share}", columns)


if __name__ == "__main__":
    memory.own_process = True  # as the command has it
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "cfg", "weights"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("share", type=float)
    parser.add_argument("epochs", type=int)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        compare(**vars(args))
