"""Shows a run's progress: a bar, TensorBoard, a table, a chart and a page. None can stop it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from ..errors import DarknetError, log
from ..evaluation.figures import Evaluation
from ..files import blaming, replacing, write_text
from ..vision.pixels import Image
from .job import Job
from .page import RunPage
from .run import History, Run
from .server import REFRESH_SECONDS, PageServer
from .validation import Validation

CHART_POINTS = 2000
PICTURE_SIDE = 640
FIRST_SECONDS = 3  # until the page is first written


class Monitor:
    """Only the team's leader has one."""

    def __init__(
        self, job: Job, run: Run, history: History, iou: float, server: PageServer | None
    ) -> None:
        self.run, self.history, self.server = run, history, server
        self.iterations = iterations = job.graph.net.max_batches
        self.measure = f"mAP{100 * iou:g}" if job.graph.detects else "top-1"
        self.page = RunPage(job, run, history, self.measure)
        self.final: Evaluation | None = None
        self.due = time.monotonic() + FIRST_SECONDS  # when to draw next
        self.idle = history.iteration >= iterations and run.file("_report.html").exists()
        self.unwritten: set[str] = set()
        self.board: SummaryWriter | None = None
        with self._writing("_events"):
            self.board = SummaryWriter(run.file("_events"), purge_step=history.iteration + 1)
        self.bar = tqdm(
            None, "training", iterations, initial=history.iteration, disable=None, smoothing=0.05
        )

    def step(self, terms: dict[str, float], rate: float) -> None:
        """Note one iteration's loss terms and rate."""
        history = self.history
        if not history.losses or history.iteration % -(-self.iterations // CHART_POINTS) == 0:
            history.losses.append([history.iteration, history.loss, rate])
        self._record({f"loss/{name}": value for name, value in terms.items()} | {"rate": rate}, [])
        status = f"loss {history.loss:.4g}, rate {rate:.2g}"
        self.bar.set_postfix_str(status, refresh=False)
        self.bar.update()
        if self.bar.disable and history.iteration % 100 == 0:  # a log file, not a terminal
            log.info("iteration %d of %d: %s", history.iteration, self.iterations, status)
        if time.monotonic() > self.due:
            self.draw()

    def validated(self, result: Validation) -> None:
        """Note one validation."""
        iteration = self.history.iteration
        self._record({self.measure: result.score, **result.details}, result.pictures)
        log.info("iteration %d: %s %.2f %%", iteration, self.measure, 100 * result.score)
        self.final = result.result if iteration >= self.iterations else None

    def save(self) -> None:
        """Write the table of losses and scores."""
        history = self.history
        scores = {iteration: f"{score:.4f}" for iteration, score in history.scores}
        losses = {iteration: f"{loss:.6g},{rate:.6g}" for iteration, loss, rate in history.losses}
        rows = [
            f"{i},{losses.get(i, ',')},{scores.get(i, '')}\n" for i in sorted({*losses, *scores})
        ]
        with self._writing("_log.csv"):
            write_text(self.run.file("_log.csv"), "".join(["iteration,loss,rate,score\n", *rows]))

    def draw(self, running: bool = True) -> None:
        """Write the chart and the page."""
        chart = self.page.chart()
        page = self.page.html(chart, running, self.final)
        for ending, contents in ("_chart.png", chart), ("_report.html", page):
            with self._writing(ending), replacing(self.run.file(ending)) as draft:
                draft.write_bytes(contents)
        if self.server:
            self.server.show(page)
        self.due = time.monotonic() + REFRESH_SECONDS * (1 if self.server else 2)

    def close(self) -> None:
        """A finished run that is resumed keeps the report that it has."""
        if self.final or not self.idle:
            self.draw(running=False)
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
