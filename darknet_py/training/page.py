"""A run's page: its curves and the time left, and in the end the report on its final weights."""

import time
from typing import Any

import numpy as np

from ..errors import DarknetError, log
from ..evaluation.advice import Subject
from ..evaluation.figures import Evaluation
from ..evaluation.pages import embedded, render
from ..evaluation.report import findings
from ..models.loaded import Spec
from ..vision.charts import training_chart
from .job import Job
from .run import History, Run
from .schedule import work_between
from .server import REFRESH_SECONDS


class RunPage:
    """It makes the contents, and the monitor writes them."""

    def __init__(self, job: Job, run: Run, history: History, measure: str) -> None:
        self.job, self.run, self.history, self.measure = job, run, history, measure
        self.iterations = job.graph.net.max_batches
        self.started = time.monotonic()
        self.first = history.iteration

    def chart(self) -> bytes:
        """The loss and the scores so far, as a PNG."""
        losses = np.array(self.history.losses).reshape(-1, 3)[:, :2]
        scores = np.array(self.history.scores).reshape(-1, 2)
        return training_chart(losses, scores, self.iterations, self.measure)

    def html(self, chart: bytes, running: bool, final: Evaluation | None) -> bytes:
        """`final` is the evaluation of the final weights, once there is one."""
        done = self.history.iteration >= self.iterations
        status = self._time_left() if running else "finished" if done else "stopped"
        return render(
            "training.html",
            name=self.run.stem,
            iteration=self.history.iteration,
            iterations=self.iterations,
            status=status,
            running=running,
            refresh=REFRESH_SECONDS,
            now=time.strftime("%H:%M:%S on %d %B %Y"),
            chart=embedded(chart),
            **(self._findings(final) if final else {}),
        )

    def _findings(self, final: Evaluation) -> dict[str, Any]:
        job, run = self.job, self.run
        subject = Subject(
            job.data, str(run.file(".cfg")), str(run.weights("final")), job.graph, job.warnings
        )
        try:
            return findings(final, Spec.of(job.graph, job.names), subject)
        except DarknetError as error:  # an image has gone since it was scored
            log.warning("could not make the report: %s", error)
            return {}

    def _time_left(self) -> str:
        keys, now = self.job.graph.net, self.history.iteration
        if now == self.first:
            return "starting"
        pace = (time.monotonic() - self.started) / work_between(keys, self.first, now)
        hours, minutes = divmod(round(pace * work_between(keys, now, self.iterations) / 60), 60)
        if not hours and not minutes:
            return "under a minute left"
        return f"about {hours} h {minutes} min left" if hours else f"about {minutes} min left"
