"""The training loop."""

import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from ..errors import DarknetError, log
from ..nn.network import Network
from ..nn.settings import autotuned
from ..weights.file import read_weights, write_weights
from ..workers import cores, deferring_interrupts
from .feeder import batches_ahead
from .job import Job
from .learner import Diverged, Learner
from .loader import Batch, Loader, Request
from .memory import keeping_freed_memory
from .monitor import Monitor
from .run import History, Run, conditions_of
from .schedule import input_size, largest_size, learning_rate
from .server import PageServer
from .validation import Validation, validate

SAVE_SECONDS = 600  # on a slow machine, `save_every` iterations can be hours
MOST_WORKERS = 16


class Trained(NamedTuple):
    """A finished run's files, and the scores of its final and its best weights."""

    cfg: Path
    final: Path
    best: Path
    final_score: float  # mAP50, or a classifier's top-1
    best_score: float


class Step(NamedTuple):
    """What `on_step` is told after each iteration."""

    iteration: int
    loss: float
    average_loss: float
    rate: float
    seconds: float
    saved: bool
    validation: Validation | None  # if the iteration ended with one
    written: list[Path]  # the weights files that it saved


@dataclass(frozen=True)
class Options:
    """What few users need to change."""

    save_every: int = 100
    keep_every: int = 0  # also keep numbered weights, every this many iterations
    validate_every: int = 0  # iterations; 0 goes by `validate_epochs`
    validate_epochs: int = 4  # between validations, which stay at least 100 iterations apart
    iou: float = 0.5
    continue_from_seen: bool = False  # start at the iteration in the weights' header
    set_aside: bool = False  # move an earlier run out of the way, instead of refusing
    must_serve: bool = True  # stop if the page's port cannot be opened, instead of warning
    on_step: Callable[[Step], None] | None = None


class Loop:
    """Steps, validates and saves. Making one already saves the run's state."""

    def __init__(
        self,
        job: Job,
        run: Run,
        history: History,
        learner: Learner,
        options: Options,
        server: PageServer | None,
    ):
        self.job, self.run, self.history = job, run, history
        self.learner, self.options = learner, options
        self.keys, self.team = job.graph.net, learner.team
        self.loader = Loader(job.train, job.graph, history.seed)
        self.saved_at = time.monotonic()
        self.saved_iteration = history.iteration
        self.written: list[Path] = []  # the weights files that this iteration has saved
        learner.net.seen = learner.average.net.seen = history.iteration * self.keys.batch
        self.team.from_leader(self._begin)
        self.monitor = Monitor(job, run, history, options.iou, server) if self.team.leads else None

    def _begin(self) -> None:
        """Make the state true of this job, and save it: a kill at any moment can be resumed."""
        history, job = self.history, self.job
        conditions = conditions_of(job, self.options.iou)
        if conditions != history.conditions:
            if history.conditions:
                log.warning("the data or the input differ from before, so the scores start anew")
            self._score_best_again()
        history.cfg, history.names, history.conditions = job.graph.cfg.text, job.names, conditions
        self._save_state()

    def _score_best_again(self) -> None:
        """An old score cannot be compared with new ones, but the old best weights can."""
        best = self.run.weights("best")
        scores = []
        if best.is_file():
            net = self._read("best")
            scores = [[net.seen // self.keys.batch, self._score(net).score]]
            log.info("%s now scores %.2f %%", best, 100 * scores[0][1])
        unchanged = bool(scores) and abs(scores[0][1] - (self.history.best or 0)) < 1e-3
        if self.history.conditions or not unchanged:  # format 1 knew none: the score must tell
            self.history.scores = scores

    def finish(self) -> Trained:
        """Train until `max_batches`."""
        history, run = self.history, self.run
        if history.iteration >= self.keys.max_batches:
            log.warning(
                "the run has reached max_batches=%d: raise it to train on", self.keys.max_batches
            )
        elif self.team.leads:
            where = f"{self.team.device} in {self.learner.precision}"
            log.info(
                "training on %d images, on %s, into %s", len(self.job.train), where, run.folder
            )
        try:
            with keeping_freed_memory(self.team.device.type), autotuned():
                self._iterate()
        except Diverged as cause:
            message = (
                f"training diverged at iteration {history.iteration}: {cause} is NaN or infinite"
            )
            hint = (
                f"lower learning_rate, lengthen burn_in or set max_delta=5 in the heads; "
                f"{run.weights('last')} holds iteration {self.saved_iteration}"
            )
            if self.learner.precision == "float16":
                hint += ". Values over 65,504 overflow in float16: try --precision float32"
            raise DarknetError(
                self.job.graph.problem(None, "learning_rate", message, hint)
            ) from None
        finally:
            if self.monitor:
                self.monitor.close()
        scores = self.team.from_leader(lambda: [score for _, score in history.scores] or [0.0])
        final = self.team.from_leader(self._final_score)
        return Trained(
            run.file(".cfg"), run.weights("final"), run.weights("best"), final, max(scores)
        )

    def _final_score(self) -> float:
        """A finished run that is resumed on other data has only scored its best weights again."""
        scores = {iteration: score for iteration, score in self.history.scores}  # noqa: C416
        if self.history.iteration in scores:
            return scores[self.history.iteration]
        return self._score(self._read("final")).score

    def _iterate(self) -> None:
        history, keys = self.history, self.keys
        iterations = range(history.iteration + 1, keys.max_batches + 1)
        if not iterations and not self.team.from_leader(self.run.weights("final").is_file):
            self._checkpoint(force=True)  # max_batches was lowered, to end the run here
        parts = len(self._requests(1))
        batches = self._batches(each for number in iterations for each in self._requests(number))
        with deferring_interrupts() as interrupt, closing(batches):
            for iteration in iterations:
                started = time.monotonic()
                try:
                    batch = list(islice(batches, parts))
                except DarknetError:  # an image that is damaged past its header
                    if self.team.size == 1:
                        self._save(numbered=False)
                        log.warning("saved: repair or replace the image, then use --resume")
                    raise
                history.iteration = iteration
                self._step(batch, started, interrupt.is_set)

    def _batches(self, requests: Iterator[Request]) -> Generator[Batch]:
        workers = min(max(cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1), MOST_WORKERS)
        if self.team.device.type == "cpu":
            return self.loader.batches(requests, workers)
        most = -(-self.keys.batch // self.keys.subdivisions)
        return batches_ahead(
            self.loader, requests, workers, (range(most), largest_size(self.job.graph))
        )

    def _step(self, batch: list[Batch], started: float, interrupted: Callable[[], bool]) -> None:
        history = self.history
        terms = self.learner.step(history.iteration, batch)
        loss = sum(terms.values())
        rate = learning_rate(self.keys, history.iteration, history.seed)
        history.loss = 0.9 * history.loss + 0.1 * loss if history.loss else loss
        seconds = time.monotonic() - started
        if self.monitor:
            self.monitor.step(terms, rate)
        stop, late = self.team.any(interrupted(), time.monotonic() - self.saved_at > SAVE_SECONDS)
        self.written = []
        validation = self._checkpoint(force=stop or late)
        if self.options.on_step and self.team.leads:
            saved = self.saved_iteration == history.iteration
            figures = history.iteration, loss, history.loss, rate, seconds
            self.options.on_step(Step(*figures, saved, validation, self.written))
        if stop:
            log.warning("stopped after iteration %d: continue with --resume", history.iteration)
            raise KeyboardInterrupt

    def _requests(self, iteration: int) -> list[Request]:
        """This process's share of an iteration's samples, in mini-batches of near equal size."""
        share = self.keys.batch // self.team.size
        first = (iteration - 1) * self.keys.batch + self.team.rank * share
        parts = -(-self.keys.subdivisions // self.team.size)
        size = input_size(self.job.graph, iteration, self.history.seed)
        cuts = [first + share * part // parts for part in range(parts + 1)]
        return [(range(start, end), size) for start, end in pairwise(cuts)]

    def _checkpoint(self, force: bool) -> Validation | None:
        """Validate and save, as far as each is due. Only the leader gets the validation."""
        iteration, options = self.history.iteration, self.options
        by_epochs = options.validate_epochs * len(self.job.train) // self.keys.batch
        every = options.validate_every or max(100, by_epochs)
        last = iteration >= self.keys.max_batches
        scored = last or (iteration % every == 0 and iteration >= self.keys.burn_in)
        kept = bool(options.keep_every) and iteration % options.keep_every == 0
        if not (force or scored or kept or iteration % options.save_every == 0):
            return None
        self.learner.require_finite()
        results: list[Validation] = []  # too large to send to the rest of the team
        failure = None
        try:
            if scored:
                self.team.from_leader(lambda: results.append(self._validate(last)))
        except DarknetError as error:  # a damaged image must not cost the training so far
            failure = error
        self.team.from_leader(lambda: self._save(kept))
        self.saved_at = time.monotonic()
        self.saved_iteration = iteration
        if failure and last:
            raise failure
        if failure:
            log.warning("could not validate: %s", failure)
        return next(iter(results), None)

    def _validate(self, last: bool) -> Validation:
        history, net = self.history, self.learner.average.net
        if last:
            self.learner.refit_statistics(self.loader.batches(self._statistics_requests(), cores()))
            self._write(net, "final")
        result = self._score(net)
        if result.score >= (history.best or 0):
            self._write(net, "best")
        history.scores.append([history.iteration, result.score])
        assert self.monitor
        self.monitor.validated(result)
        return result

    def _score(self, net: Network) -> Validation:
        job = self.job
        return validate(net, job.valid, job.names, str(self.team.device), self.options.iou)

    def _statistics_requests(self) -> Iterator[Request]:
        """Fresh samples at the cfg's own size: a thirtieth of the run's, up to about a thousand."""
        first = self.keys.max_batches * self.keys.batch
        step = self.keys.batch // self.keys.subdivisions
        for start in range(first, first + max(min(first // 30, 1024), 4 * step), step):
            yield range(start, start + step), self.keys.shape.size

    def _save(self, numbered: bool) -> None:
        assert self.monitor
        self._save_state()
        if numbered:
            self._write(self.learner.net, self.history.iteration)
        self.monitor.save()

    def _save_state(self) -> None:
        self.run.save_state(self.history, self.learner.state())
        self._write(self.learner.net, "last")

    def _read(self, tag: str) -> Network:
        return Network(self.job.graph, read_weights(self.run.weights(tag), self.job.graph))

    def _write(self, net: Network, tag: str | int) -> None:
        write_weights(self.run.weights(tag), net.graph, net.weights())
        self.written.append(self.run.weights(tag))
