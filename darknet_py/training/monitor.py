"""Shows a run's progress: a bar, TensorBoard, a chart and a table. None can stop the run."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from ..errors import DarknetError, log
from ..files import blaming, write_text
from ..vision import plot
from ..vision.images import Image, write_image
from .run import History, Run
from .validation import Validation

CHART_POINTS = 2000
PICTURE_SIDE = 640


class Monitor:
    def __init__(self, run: Run, history: History, iterations: int) -> None:
        self.run, self.history, self.iterations = run, history, iterations
        self.measure = "score"
        self.unwritten: set[str] = set()
        self.board: SummaryWriter | None = None
        with self._writing("_events"):
            self.board = SummaryWriter(run.file("_events"), purge_step=history.iteration + 1)
        self.bar = tqdm(
            None, "training", iterations, initial=history.iteration, disable=None, smoothing=0.05
        )

    def step(self, terms: dict[str, float], rate: float) -> None:
        history = self.history
        if not history.losses or history.iteration % -(-self.iterations // CHART_POINTS) == 0:
            history.losses.append([history.iteration, history.loss, rate])
        self._record({f"loss/{name}": value for name, value in terms.items()} | {"rate": rate}, [])
        status = f"loss {history.loss:.4g}, rate {rate:.2g}"
        self.bar.set_postfix_str(status, refresh=False)
        self.bar.update()
        if self.bar.disable and history.iteration % 100 == 0:  # a log file, not a terminal
            log.info("iteration %d of %d: %s", history.iteration, self.iterations, status)

    def validated(self, result: Validation) -> None:
        iteration, self.measure = self.history.iteration, result.measure
        self._record({result.measure: result.score, **result.details}, result.pictures)
        log.info("iteration %d: %s %.2f %%", iteration, result.measure, 100 * result.score)

    def save(self) -> None:
        history = self.history
        scores = {iteration: f"{score:.4f}" for iteration, score in history.scores}
        losses = {iteration: f"{loss:.6g},{rate:.6g}" for iteration, loss, rate in history.losses}
        rows = [
            f"{i},{losses.get(i, ',')},{scores.get(i, '')}\n" for i in sorted({*losses, *scores})
        ]
        with self._writing("_log.csv"):
            write_text(self.run.file("_log.csv"), "".join(["iteration,loss,rate,score\n", *rows]))
        if not history.losses:
            return
        curve = np.array(history.losses)[:, :2]
        top = plot.Plot(
            "Loss per image, by iteration",
            (self.iterations, min(curve[:, 1].max(), 3 * np.median(curve[:, 1]))),
        )
        top.line(curve, plot.BLUE)
        top.legend(f"now {history.loss:.4g}", plot.BLUE)
        bottom = plot.Plot(f"Validation {self.measure}", (self.iterations, 1))
        if history.scores:
            bottom.line(np.array(history.scores), plot.RED)
            bottom.dots(np.array(history.scores), plot.RED, 4)
            bottom.legend(f"now {history.scores[-1][1]:.3f}, best {history.best:.3f}", plot.RED)
        with self._writing("_chart.png"):
            write_image(self.run.file("_chart.png"), np.vstack([top.image, bottom.image]))

    def close(self) -> None:
        self.bar.close()
        with self._writing("_events"):
            if self.board:
                self.board.close()

    def _record(self, values: dict[str, float], pictures: list[Image]) -> None:
        if self.board is None or "_events" in self.unwritten:
            return
        step = self.history.iteration
        with self._writing("_events"):
            for name, value in values.items():
                self.board.add_scalar(name, value, step)
            for number, picture in enumerate(pictures):
                shrink = min(PICTURE_SIDE / max(picture.shape), 1)
                small = cv2.resize(
                    picture, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA
                )
                self.board.add_image(
                    f"detections/{number}", small[..., ::-1], step, dataformats="HWC"
                )

    @contextmanager
    def _writing(self, ending: str) -> Iterator[None]:
        """A file that cannot be written, such as a CSV that is open in Excel, draws one warning."""
        try:
            with blaming(self.run.file(ending), "write"):
                yield
        except DarknetError as error:
            if ending not in self.unwritten:
                log.warning(
                    "%s: %s; training goes on", self.run.file(ending), error.problems[0].message
                )
            self.unwritten.add(ending)
