"""Time and peak memory of each command, on a usual input and on one far larger."""

import os
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
from common import COMMAND, ROOT, print_table, process

import darknet_py as dk
from darknet_py.datasets.labels import write_labels

BASE = ROOT / "tests/fixtures/inputs/base"
MODEL = [BASE / "tiny.cfg", BASE / "tiny.weights"]
BLOCK = (
    "[conv]\nbatch_normalize=1\nfilters=12\nsize=3\npad=1\nactivation=leaky\n[shortcut]\nfrom=-2\n"
)


def deep_cfg(layers: int) -> list[Path]:
    text = (
        (BASE / "tiny.cfg").read_text().replace("[maxpool]", BLOCK * (layers // 2) + "[maxpool]", 1)
    )
    files = [Path(f"deep{layers}.{kind}") for kind in ("cfg", "weights")]
    files[0].write_text(text.replace("-1,5", f"-1,{5 + layers}"))
    dk.Darknet(files[0]).save_weights(files[1])
    return files


def dataset(images: int, boxes: int = 3) -> Path:
    folder, random = Path(f"set{images}-{boxes}"), np.random.default_rng(0)
    folder.mkdir()
    for number in range(min(images, 20_000)):  # a longer list names these again
        shutil.copy(BASE / "images/shapes1.png", folder / f"{number}.png")
        write_labels(
            folder / f"{number}.txt",
            random.uniform([0, 0.1, 0.1, 0.05, 0.05], [0.4, 0.9, 0.9, 0.2, 0.2], (boxes, 5)),
        )
    (folder / "all.txt").write_text("".join(f"{number % 20_000}.png\n" for number in range(images)))
    (folder / "few.txt").write_text("0.png\n")
    (folder / "eval.data").write_text("classes=3\nvalid=all.txt\n")
    (folder / "train.data").write_text("classes=3\ntrain=all.txt\nvalid=few.txt\n")
    (folder / "boxes.list").write_text(
        "".join(f"{n}.png 5,5,40,40,0\n" for n in range(min(images, 20_000)))
    )
    return folder


def video(frames: int) -> str:
    image, name = cv2.imread(str(BASE / "scene.png")), f"clip{frames}.mp4"
    writer = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*"mp4v"), 25, image.shape[1::-1])
    for _ in range(frames):
        writer.write(image)
    writer.release()
    return name


def photo(width: int) -> str:
    cv2.imwrite(
        f"{width}.jpg",
        cv2.resize(cv2.imread(str(ROOT / "data/shapes.jpg")), (width, width * 2 // 3)),
    )
    return f"{width}.jpg"


def with_classes(count: int) -> list[Path]:
    dk.edit(MODEL[0], f"c{count}.cfg", weights=MODEL[1], classes=count)
    return [Path(f"c{count}.cfg"), Path(f"c{count}.weights")]


def jobs(scale: int) -> dict[str, list[object]]:
    """The large input where `scale` is 10."""
    deep, data, crowded = deep_cfg(150 * scale), dataset(2000 * scale), dataset(16, 200 * scale)
    # Deltas add up, so hundreds of boxes in each slot would diverge at the usual rate.
    dk.Cfg.read(MODEL[0]).with_values({0: {"learning_rate": "0.000001"}}).write("gentle.cfg")
    listed = dataset(100_000) if scale == 10 else data
    train, valid, scene = data / "train.data", data / "eval.data", BASE / "scene.png"
    large, clip = photo(round(2740 * scale**0.5)), video(9000 * scale)
    grown, pruning = f"e{scale}.cfg", ["--prune", 0.7, "--data", train, "-o", "p.cfg"]
    return {
        "`summary`, 150 and 1,500 layers": ["summary", deep[0]],
        "`summary --picture`, the same": ["summary", deep[0], "--picture", "deep.svg"],
        "`edit --add-head`, the same": [
            "edit",
            deep[0],
            "--weights",
            deep[1],
            "--add-head",
            4,
            "-o",
            grown,
        ],
        "`edit --prune`, the same": ["edit", deep[0], "--weights", deep[1], *pruning],
        "`transfer`, the same": ["transfer", *deep, grown, "-o", "t.weights"],
        "`detect`, the same": ["detect", *deep, scene],
        "`export`, the same": ["export", *deep, "-o", "deep.onnx"],
        "`export --nms`, the same": ["export", *deep, "--nms", "-o", "deep.onnx"],
        "`detect`, 100 and 1,000 classes": ["detect", *with_classes(100 * scale), scene],
        "`detect`, 5 and 50 megapixels": ["detect", *MODEL, large],
        "`detect --tile 400`, the same": ["detect", *MODEL, large, "--tile", 400],
        "`detect --json --out`, 6 and 60 minutes": [
            "detect",
            *MODEL,
            clip,
            "--json",
            "r.json",
            "--out",
            "out",
        ],
        "`check --data`, 2,000 and 20,000 images": ["check", MODEL[0], "--data", train],
        "`detect --labels`, the same": ["detect", *MODEL, data, "--labels", f"labels{scale}"],
        "`eval`, the same": ["eval", valid, *MODEL],
        "`eval --report`, the same": ["eval", valid, *MODEL, "--report", f"r{scale}"],
        "`detector recall`, the same": ["detector", "recall", valid, *MODEL],
        "`edit --fit-anchors`, the same": ["edit", MODEL[0], "--fit-anchors", train, "-o", "a.cfg"],
        "`convert`, the same": ["convert", data / "boxes.list", "-o", f"converted{scale}"],
        "`train --auto --epochs 1`, the same": ["train", train, *MODEL, "--auto", "--epochs", 1],
        "`train`, 2,000 and 100,000 images": ["train", listed / "train.data", MODEL[0]],
        "`train`, 200 and 2,000 boxes an image": ["train", crowded / "train.data", "gentle.cfg"],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["DARKNET_PY_CACHE"] = scratch
        dk.Detector(*MODEL)
        columns = {
            name: {
                job: "{:.1f} s, {:.0f} MB".format(*process([*COMMAND, *words]))
                for job, words in jobs(scale).items()
            }
            for name, scale in {"Usual": 1, "Large": 10}.items()
        }
        print_table("Command", columns)
        print(f"\nThe large report has {os.path.getsize('r10/index.html') / 1e6:.1f} MB")
