"""OpenCV 4's side of the benchmarks. It runs in its own process, with its own OpenCV.

`opencv_peer.py CFG WEIGHTS WIDTH HEIGHT THREADS` answers each line `JOB PATH` with its seconds.
"""

import sys
import time
from pathlib import Path

import cv2


def main(cfg: str, weights: str, width: str, height: str, threads: str) -> None:
    cv2.setNumThreads(int(threads))
    size, net = (int(width), int(height)), cv2.dnn.readNetFromDarknet(cfg, weights)
    model = cv2.dnn.DetectionModel(net)
    model.setInputParams(1 / 255, size, swapRB=True)
    for line in sys.stdin:
        job, path = line.rstrip("\n").split(" ", 1)
        if job in ("network", "boxes"):
            image = cv2.imread(path)
            blob = cv2.dnn.blobFromImage(image, 1 / 255, size, swapRB=True)
        started = time.perf_counter()
        if job == "network":
            net.setInput(blob)
            net.forward(net.getUnconnectedOutLayersNames())
        elif job == "boxes":
            model.detect(image, 0.25, 0.45)
        elif job == "folder":
            for file in sorted(Path(path).glob("*.jpg")):
                model.detect(cv2.imread(str(file)), 0.25, 0.45)
        else:
            video = cv2.VideoCapture(path)
            while (frame := video.read()[1]) is not None:
                model.detect(frame, 0.25, 0.45)
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
