"""The other ways to run a cfg and its weights."""

import os
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from common import Timer, timer

from darknet_py import Darknet, Detections, Detector
from darknet_py.engines.openvino import core, settings
from darknet_py.extras import import_extra
from darknet_py.nn.deploy import drop_unused
from darknet_py.vision.sources import Origin
from darknet_py.workers import cores

HERE = Path(__file__).resolve().parent
OPENCV_4 = HERE / ".opencv4"  # OpenCV 5 has no Darknet importer


def opencv_command(
    cfg: Path, weights: Path, size: tuple[int, int]
) -> tuple[list[str], dict[str, str]]:
    if not OPENCV_4.exists():
        install = ["install", "--quiet", "--no-deps", "--target", str(OPENCV_4)]
        subprocess.run(
            [sys.executable, "-m", "pip", *install, "opencv-python-headless>=4.12,<5"], check=True
        )
    words = [sys.executable, HERE / "opencv_peer.py", cfg, weights, *size, cores()]
    return [str(word) for word in words], os.environ | {"PYTHONPATH": str(OPENCV_4)}


class OpenCv:
    def __init__(self, cfg: Path, weights: Path, size: tuple[int, int]) -> None:
        words, environment = opencv_command(cfg, weights, size)
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(words, env=environment, stdin=pipe, stdout=pipe, text=True)

    def timer(self, job: str, path: Path) -> Timer:
        def run() -> float:
            assert self.process.stdin and self.process.stdout
            print(job, path, file=self.process.stdin, flush=True)
            return float(self.process.stdout.readline())

        return run


class PlainTorch:
    """Eager, NCHW, batch norm unfused and an 8-bit resize, as the ports run it."""

    def __init__(self, cfg: Path, weights: Path, detector: Detector, device: str = "cpu") -> None:
        self.net, self.spec, self.device = Darknet(cfg, weights).to(device), detector.spec, device
        self.heads = self.net.heads
        drop_unused(self.net)
        self.example = torch.rand(1, *self.spec.input, device=device)

    @torch.inference_mode()
    def network(self) -> None:
        float(self.net(self.example)[-1][0, 0, 0, 0])  # waits for a GPU

    @torch.inference_mode()
    def boxes(self, image: np.ndarray) -> Detections:
        size = self.spec.input.size
        x = torch.from_numpy(cv2.dnn.blobFromImage(image, 1 / 255, size, swapRB=True))
        maps = zip(self.heads, self.net(x.to(self.device)), strict=True)
        rows = torch.cat([head.decode(each, size) for head, each in maps], 1)[0]
        passed = rows[rows[:, 4] > 0.25].cpu().numpy()
        return Detections.from_candidates(passed, self.spec, size, 0.25, 0.45, Origin())

    def in_stock_openvino(self) -> Timer:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            model = import_extra("openvino").convert_model(
                self.net, example_input=self.example, input=[self.example.shape]
            )
        infer: Callable[..., object] = (
            core().compile_model(model, "CPU", settings("float32")).create_infer_request().infer
        )
        return timer(lambda: infer([self.example.numpy()], share_inputs=True, share_outputs=True))
