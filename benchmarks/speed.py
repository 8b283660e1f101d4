"""Times darknet_py beside its peers, in one interleaved run on all cores, and prints the ratios."""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import torch
from common import COMMAND, EXTERNAL, ROOT, interleaved, print_table, process, timer
from peers import OpenCv, PlainTorch, opencv_command

from darknet_py import Cfg, DarknetError, Detector
from darknet_py.cfg.edit import with_size
from darknet_py.cli.parser import size
from darknet_py.datasets.shapes import generate
from darknet_py.models.model import Model
from darknet_py.workers import threads

sys.path.append(str(ROOT / "tests"))
from seeded_weights import write_weights

REAL = "yolo-fastest-1.1-xl"
NETWORKS = ["yolov3-tiny", "yolov4-tiny", "yolov7-tiny", "yolov3", "yolov4", REAL]
SAMPLE = EXTERNAL / "datasets/coco-sample"
Files = tuple[Path, Path]


def model_files(name: str) -> Files:
    """NAME, NAME@SIDE or NAME@WxH: a trained model, or else a cfg at 416 with seeded weights."""
    name, _, side = name.partition("@")
    if (trained := EXTERNAL / "models" / name).is_dir():
        return next(trained.glob("*.cfg")), next(trained.glob("*.weights"))
    cfg, recipe = ROOT / f"cfg/{name}.cfg", ROOT / f"tests/fixtures/official/{name}.json"
    if not recipe.exists():
        cfg, recipe = (
            EXTERNAL / f"cfgs/official/{name}.cfg",
            EXTERNAL / f"reference/official/{name}.json",
        )
    files = Path(f"{name}{side}.cfg").absolute(), Path(f"{name}.weights").absolute()
    with_size(Cfg.read(cfg), *size(side or "416")).write(files[0])
    write_weights(recipe, files[1])
    return files


def photographs() -> list[Path]:
    if SAMPLE.is_dir():
        return sorted((SAMPLE / "images").glob("*.jpg"))
    return sorted(
        (generate("drawings", 100, 0, (640, 480)).absolute().parent / "images").glob("*.jpg")
    )


def latency(files: Files, photos: list[Path], precisions: list[str], rounds: int) -> dict[str, str]:
    ours = Detector(*files, device="cpu")
    input_size, image = ours.spec.input.size, cv2.imread(str(photos[0]))
    opencv, plain = OpenCv(*files, input_size), PlainTorch(*files, ours)
    pixels = cv2.resize(image, input_size)[None].astype(np.float32)
    timers = {
        "OpenCV 4": opencv.timer("network", photos[0]),
        "plain PyTorch": timer(plain.network),
        "stock OpenVINO": plain.in_stock_openvino(),
        "ncnn": plain.in_ncnn(),
        "ours": timer(partial(ours.engine.candidates, pixels, 0.25)),
        "OpenCV 4 boxes": opencv.timer("boxes", photos[0]),
        "plain PyTorch boxes": timer(partial(plain.boxes, image)),
        "ours boxes": timer(partial(ours, image)),
    }
    for precision in precisions:
        with suppress(DarknetError):  # this processor lacks it
            samples = photos[:8] if precision == "int8" else None
            lower = Detector(*files, device="cpu", precision=precision, calibration=samples)
            timers[precision] = timer(partial(lower.engine.candidates, pixels, 0.25))
    times = interleaved(timers, rounds, 2 if Model.of(files[0]).graph.floats > 2e7 else 6)
    opencv.process.communicate()

    runtime = min(times["stock OpenVINO"], times["ncnn"])
    peer_boxes = min(times["OpenCV 4 boxes"], times["plain PyTorch boxes"])
    column = {f"{name}, ms": f"{1000 * times[name]:.1f}" for name in list(times)[:5]}
    column["**against the faster runtime**"] = f"**{runtime / times['ours']:.2f}x**"
    column["against stock OpenVINO"] = f"{times['stock OpenVINO'] / times['ours']:.2f}x"
    column["**array to boxes, against OpenCV 4 or PyTorch**"] = (
        f"**{peer_boxes / times['ours boxes']:.2f}x**"
    )
    return column | {
        f"ours in {each}, ms": f"{1000 * times[each]:.1f}" for each in precisions if each in times
    }


def beside_a_busy_process(files: Files, rounds: int) -> dict[str, str]:
    timers = {}
    for name, limit in ("one thread", "1"), ("all threads", str(threads())):
        with mock.patch.dict(os.environ, OMP_NUM_THREADS=limit):
            detector = Detector(*files, device="cpu")
        pixels = np.zeros((1, *detector.spec.input[1:], detector.spec.input.channels), np.float32)
        timers[name] = timer(partial(detector.engine.candidates, pixels, 0.25))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        times = interleaved(timers, rounds, max(round(0.3 / timers["one thread"]()), 2))
        busy.kill()
    return {"all threads against one": f"{times['one thread'] / times['all threads']:.2f}x"}


def gpu_latency(files: Files, rounds: int) -> dict[str, str]:
    full, half = (
        Detector(*files, device="cuda", precision=each) for each in ("float32", "float16")
    )
    pixels = np.zeros((1, *full.spec.input[1:], full.spec.input.channels), np.float32)
    timers = {
        "plain PyTorch": timer(PlainTorch(*files, full, "cuda").network),
        "float32": timer(partial(full.engine.candidates, pixels, 0.25)),
        "float16": timer(partial(half.engine.candidates, pixels, 0.25)),
    }
    times = interleaved(timers, rounds, 20)
    return {
        name: f"{1000 * t:.2f} ms, {times['plain PyTorch'] / t:.2f}x" for name, t in times.items()
    }


def throughput(files: Files, photos: list[Path], video: Path) -> dict[str, str]:
    ours = Detector(*files, device="cpu")
    opencv, column = OpenCv(*files, ours.spec.input.size), {}
    for job, source in ("folder", photos[0].parent), ("video", video):
        stream = timer(lambda source=source: sum(1 for _ in ours.stream(source)))
        times = interleaved({"peer": opencv.timer(job, source), "ours": stream}, 3)
        rates = [len(photos) / times[each] for each in ("ours", "peer")]
        column[job] = f"{rates[0]:.0f} against {rates[1]:.0f}, **{rates[0] / rates[1]:.2f}x**"
    opencv.process.communicate()
    return column


def write_video(photos: list[Path]) -> Path:
    video = Path("clip.mp4").absolute()
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"mp4v"), 25, (1280, 720))
    for number in range(len(photos)):  # a slow pan over a new photograph every ten frames
        writer.write(
            np.roll(cv2.resize(cv2.imread(str(photos[number // 10])), (1280, 720)), 4 * number, 1)
        )
    writer.release()
    return video


def one_image(files: Files, photo: Path, darknet: Path | None) -> dict[str, str]:
    rounds = 7 if files[1].stat().st_size > 1e8 else 41  # a short run's time is less steady
    ours: list[object] = [*COMMAND, "detect", *files, photo, "--device", "cpu"]
    opencv, environment = opencv_command(*files, Model.of(files[0]).graph.net.shape.size)
    jobs = {
        "ours": partial(process, ours),  # it keeps nothing of a model, so the weights are new to it
        "OpenCV 4": partial(process, [*opencv], f"boxes {photo}\n", environment),
    }
    if darknet:
        Path("coco.data").write_text(f"names={ROOT / 'data/coco.names'}\n")
        jobs["Darknet"] = partial(
            process, [darknet, "detector", "test", "coco.data", *files, photo, "-dont_show"]
        )
    Detector(*files, device="cpu")
    runs = [{name: job() for name, job in jobs.items()} for _ in range(rounds)]
    medians = {name: np.median([run[name] for run in runs], 0) for name in jobs}
    empty_caches = [{"DARKNET_PY_CACHE": tempfile.mkdtemp(dir=".")} for _ in range(3)]
    firsts = [process(ours, env=os.environ | each) for each in empty_caches]
    medians["ours, first run on a machine"] = np.median(firsts, 0)
    column = {name: f"{seconds:.2f} s, {size:.0f} MB" for name, (seconds, size) in medians.items()}
    return column | {
        "**against OpenCV 4**": f"**{medians['OpenCV 4'][0] / medians['ours'][0]:.2f}x**"
    }


def evaluation(files: Files, photos: list[Path], darknet: Path) -> dict[str, str]:
    Path("valid.txt").write_text("".join(f"{photo}\n" for photo in photos))
    Path("map.data").write_text(f"classes=80\nvalid=valid.txt\nnames={ROOT / 'data/coco.names'}\n")
    commands: dict[str, list[object]] = {
        "Darknet": [darknet, "detector", "map", "map.data", *files],
        "ours": [*COMMAND, "eval", "map.data", *files, "--device", "cpu"],
    }
    times = interleaved(
        {name: lambda words=words: process(words)[0] for name, words in commands.items()}, 3
    )
    return {n: f"{t:.2f} s" for n, t in times.items()} | {
        "ratio": f"**{times['Darknet'] / times['ours']:.2f}x**"
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=NETWORKS, metavar="NAME[@WxH]")
    parser.add_argument(
        "--darknet",
        type=lambda text: Path(text).resolve(),
        help="AlexeyAB's program, to time it too",
    )
    parser.add_argument(
        "--parts", nargs="+", default=["latency", "busy", "throughput", "processes"]
    )
    parser.add_argument("--precisions", nargs="*", default=[], help="bfloat16 or int8")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    started = time.monotonic()
    compileall.compile_dir(ROOT / "darknet_py", quiet=1)  # as installing does, and the peers' has
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["DARKNET_PY_CACHE"] = scratch
        names = [name for name in args.networks if name != REAL or EXTERNAL.is_dir()]
        models, photos = {name: model_files(name) for name in names}, photographs()
        if "latency" in args.parts:
            columns = {
                n: latency(f, photos, args.precisions, args.rounds) for n, f in models.items()
            }
            print_table("One image", columns)
            if torch.cuda.is_available():
                print_table(
                    "One image, CUDA", {n: gpu_latency(f, args.rounds) for n, f in models.items()}
                )
        if "busy" in args.parts:
            columns = {n: beside_a_busy_process(f, args.rounds) for n, f in models.items()}
            print_table("With another process busy", columns)
        if "throughput" in args.parts:
            video = write_video(photos)
            columns = {
                n: throughput(f, photos, video)
                for n, f in models.items()
                if n in ("yolov4-tiny", REAL)
            }
            print_table("Images per second, against OpenCV 4", columns)
        if "processes" in args.parts:
            chosen = {n: f for n, f in models.items() if n in ("yolov4-tiny", "yolov3")}
            print_table(
                "One image, new process",
                {n: one_image(f, photos[0], args.darknet) for n, f in chosen.items()},
            )
            if args.darknet and REAL in models:
                print_table(
                    "mAP, new process", {REAL: evaluation(models[REAL], photos, args.darknet)}
                )
    print(f"\n{threads()} threads; the run took {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
