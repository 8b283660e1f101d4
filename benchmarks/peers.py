"""The other ways to run a cfg and its weights."""

import os
import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from common import Timer, timer

from darknet_py import Darknet, Detections, Detector
from darknet_py.engines.openvino import core, settings
from darknet_py.extras import import_extra
from darknet_py.predict.detector import Sieve, to_detections
from darknet_py.vision.origin import Origin
from darknet_py.workers import threads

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
    words = [sys.executable, HERE / "opencv_peer.py", cfg, weights, *size, threads()]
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
        self.name = Path(cfg).stem.replace("-", "_").replace(".", "_")
        for head in self.net.graph.heads:  # the ports return each head's input
            self.net.layers[head.index] = torch.nn.Identity()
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
        return to_detections(passed, self.spec, size, Sieve(), Origin())

    @cached_property
    def exported(self) -> str:
        """An ONNX file, from which both runtimes are converted."""
        file = f"{self.name}.onnx"
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            torch.onnx.export(self.net, (self.example,), file, dynamo=False)
        return file

    def in_stock_openvino(self) -> Timer:
        model = import_extra("openvino").convert_model(self.exported)
        infer: Callable[..., object] = (
            core().compile_model(model, "CPU", settings("float32")).create_infer_request().infer
        )
        return timer(lambda: infer([self.example.numpy()], share_inputs=True, share_outputs=True))

    def in_ncnn(self) -> Timer:
        """Converted by pnnx, in true float32, and otherwise as it comes."""
        import ncnn
        import pnnx

        if not os.path.exists(f"{self.name}.ncnn.bin"):
            outputs = [f"ncnn{kind}={self.name}.ncnn.{kind}" for kind in ("param", "bin")]
            words = [self.exported, f"inputshape={list(self.example.shape)}".replace(" ", "")]
            converter = Path(pnnx.__file__).with_name("pnnx")
            subprocess.run([converter, *words, *outputs, "fp16=0"], check=True, capture_output=True)
        net = ncnn.Net()
        net.opt.num_threads = threads()
        for lower in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
            setattr(net.opt, f"use_{lower}", False)
        net.load_param(f"{self.name}.ncnn.param")
        net.load_model(f"{self.name}.ncnn.bin")
        image = ncnn.Mat(self.example[0].numpy()).clone()

        def run() -> list[Any]:
            with net.create_extractor() as extractor:
                extractor.input("in0", image)
                return [extractor.extract(f"out{n}")[1] for n in range(len(self.heads))]

        with torch.no_grad():  # a conversion that lost a layer would be fast, and no peer
            for theirs, ours in zip(run(), self.net(self.example), strict=True):
                np.testing.assert_allclose(np.array(theirs), ours[0], rtol=0.01, atol=0.01)
        return timer(run)
