"""Tiling against supervision's slicer, and what writing annotated video costs."""

import argparse
import subprocess
import sys
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path

import cv2
import supervision as sv
from common import COMMAND, EXTERNAL, interleaved, print_table, process, timer
from speed import REAL, model_files, photographs, write_video

import darknet_py as dk
from darknet_py.datasets.dataset import Dataset
from darknet_py.evaluation.figures import Evaluation
from darknet_py.evaluation.matches import Matches

TILE, THRESHOLD = (480, 480), 0.005


def mosaic(seed: int) -> Path:
    script = EXTERNAL / "datasets/mosaic.py"
    subprocess.run([sys.executable, script, f"mosaic{seed}", str(seed)], check=True)
    return Path(f"mosaic{seed}")


def tiling(seed: int, rounds: int) -> dict[str, str]:
    """The slicer has its defaults, and is timed with one worker and with two."""
    folder, names = mosaic(seed), EXTERNAL / "cfgs/official/coco.names"
    plain, tiled = (dk.Detector(*model_files(REAL), names=names, tile=t) for t in (False, TILE))
    image = cv2.imread(str(folder / "mosaic.jpg"))
    split = Dataset.of(folder / "mosaic.data").load("valid")

    def sliced(workers: int, threshold: float) -> dk.Detections:
        slicer = sv.InferenceSlicer(
            lambda part: plain(part, threshold).to_supervision(), TILE, thread_workers=workers
        )
        found = slicer(image)
        columns = found.xyxy, found.confidence, found.class_id
        return dk.Detections.from_xyxy(*columns, image.shape[1::-1], plain.names)

    results = {
        "no tiles": plain(image, THRESHOLD),
        "supervision": sliced(1, THRESHOLD),
        "ours": tiled(image, THRESHOLD),
    }
    column = {
        f"mAP50, {name}": f"{Evaluation(Matches.of(split, [found], plain.names)).map50:.1%}"
        for name, found in results.items()
    }
    for threshold in (THRESHOLD, 0.25) if rounds else ():
        timers = {n: timer(lambda n=n, t=threshold: sliced(n, t)) for n in (1, 2)}
        times = interleaved(timers | {"ours": timer(lambda t=threshold: tiled(image, t))}, rounds)
        ours, theirs = times["ours"], min(times[1], times[2])
        column[f"seconds at the threshold {threshold}"] = (
            f"{ours:.2f} against {theirs:.2f}, {theirs / ours:.1f}x"
        )
    return column


def memory() -> dict[str, str]:
    cv2.imwrite("huge.jpg", cv2.resize(cv2.imread(str(mosaic(0) / "mosaic.jpg")), (11_548, 8_660)))
    column = {}
    for name, image in {"small": photographs()[0], "100 megapixels, 300 MB": "huge.jpg"}.items():
        seconds, megabytes = process(
            [*COMMAND, "detect", *model_files(REAL), image, "--tile", "960"]
        )
        column[name] = f"{seconds:.1f} s, {megabytes:.0f} MB"
    return column


def writing(name: str, rounds: int) -> dict[str, str]:
    """Whole commands on 20 seconds of 720p video."""
    command = [*COMMAND, "detect", *model_files(name), write_video(photographs() * 5)]
    timers = {
        "alone": lambda: process(command)[0],
        "writing": lambda: process([*command, "--out", "annotated"])[0],
    }
    times = interleaved(timers, rounds)
    rate = f"{times['alone'] / times['writing']:.0%}"
    return {f"{job}, s": f"{each:.1f}" for job, each in times.items()} | {"frame rate kept": rate}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["tiling", "memory", "writing"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # the slicer warns of each box that reaches past its tile
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        if "tiling" in args.parts:
            print_table(
                "Mosaic",
                {f"seed {seed}": tiling(seed, args.rounds * (seed < 2)) for seed in range(8)},
            )
        if "memory" in args.parts:
            print_table("detect --tile 960", {REAL: memory()})
        if "writing" in args.parts:
            print_table("--out", {n: writing(n, args.rounds) for n in ("yolov4-tiny", REAL)})
