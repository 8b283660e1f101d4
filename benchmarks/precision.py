"""What bfloat16 and int8 cost in mAP50, on the COCO sample.

int8 scores each half of the sample with a model that was calibrated on the other half.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from common import EXTERNAL, print_table

from darknet_py import DarknetError, Detector, evaluate

SAMPLE = EXTERNAL / "datasets/coco-sample"


class CrossCalibrated(Detector):
    def __init__(self, cfg: Path, weights: Path) -> None:
        super().__init__(cfg, weights)
        images = sorted((SAMPLE / "images").glob("*.jpg"))
        self.even = {image.name for image in images[::2]}
        self.detectors = [
            Detector(cfg, weights, precision="int8", calibration=images[n::2]) for n in (0, 1)
        ]

    def stream(self, images: Iterable[Path], *thresholds: float, **_: Any) -> Iterator[Any]:
        return (
            (None, self.detectors[image.name in self.even](image, *thresholds)) for image in images
        )


def scores(name: str) -> dict[str, str]:
    cfg, weights = (EXTERNAL / "models" / name / f"{name}.{kind}" for kind in ("cfg", "weights"))
    detectors: dict[str, Any] = {"float32": Detector(cfg, weights)}
    with suppress(DarknetError):  # this processor lacks it
        detectors["bfloat16"] = Detector(cfg, weights, precision="bfloat16")
    detectors["int8"] = CrossCalibrated(cfg, weights)
    return {p: f"{evaluate(SAMPLE / 'coco.data', each).map50:.2%}" for p, each in detectors.items()}


if __name__ == "__main__":
    print_table(
        "mAP50", {name: scores(name) for name in ("yolo-fastest-1.1", "yolo-fastest-1.1-xl")}
    )
