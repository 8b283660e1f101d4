"""`train`: sets up a new run or resumes one, and hands it to the loop."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..cfg.syntax import Cfg
from ..datasets.dataset import AnyData, Dataset
from ..errors import DarknetError, UsageError, explaining_memory, log, refuse_unused
from ..files import StrPath
from ..models import zoo
from ..models.model import AnyCfg, AnyWeights, HoldsModel, Model
from ..nn.network import Network
from ..weights.file import Weights, read_header
from .auto import read_job, with_length
from .job import Job
from .learner import Learner
from .loop import Loop, Options, Trained
from .run import History, Run, conditions_of, numbered_folder
from .server import PageServer
from .team import join_team


def train(
    data: AnyData,
    cfg: AnyCfg,
    weights: AnyWeights = None,
    *,
    auto: bool = False,
    epochs: int | None = None,
    out: StrPath | None = None,
    resume: bool = False,
    seed: int | None = None,
    old_cfg: AnyCfg | None = None,
    device: str = "auto",
    precision: str = "auto",
    overwrite: bool = False,
    serve: str | int | None = None,
    options: Options | None = None,
) -> Trained:
    """Train `cfg` on a dataset, from `weights` or from nothing.

    `auto` fits the classes, anchors and length (`epochs`) to the data, and uses a fast recipe. A
    name in the zoo then starts from its weights.
    `old_cfg` is the cfg that the weights belong to, if it was edited by hand since. With
    `overwrite`, an earlier run in `out` is moved to a subfolder. `serve` is a port, or
    "ADDRESS:PORT", at which to serve the run's page.

    >>> run = train("my-export", "yolov4-tiny", auto=True, out="run")
    >>> Detector(run.cfg, run.best)
    """
    options = options or Options()
    if not auto:
        refuse_unused("without --auto: set max_batches in the cfg", epochs=epochs)
    start = (Model.trained if auto and zoo.is_model_name(cfg) else Model.of)(cfg, weights)
    dataset = Dataset.of(data)
    job = read_job(dataset, start, auto, epochs)
    if seed is not None and seed < 0:
        raise UsageError("the seed must not be negative")
    if old_cfg is not None and weights is None:
        raise UsageError("an old cfg is of no use without its weights")
    if old_cfg is not None:
        start = Model.of(old_cfg, weights)
    elif isinstance(weights, HoldsModel):
        start = weights.as_model()

    with ExitStack() as stack:
        stack.enter_context(explaining_memory("raise subdivisions in the cfg"))
        stack.enter_context(torch.random.fork_rng([]))
        team = stack.enter_context(join_team(str(device)))
        if job.graph.net.batch % team.size:
            message = f"batch={job.graph.net.batch} cannot be shared among {team.size} processes"
            raise DarknetError(job.graph.problem(None, "batch", message))
        servers: list[PageServer] = []
        if serve is not None:
            team.from_leader(lambda: servers.extend(_serve(stack, serve, options.must_serve)))
        stem = job.graph.cfg.stem
        folder = Path(out) if out else team.from_leader(lambda: numbered_folder(stem, resume))
        run = Run(folder, stem)
        team.from_leader(lambda: stack.enter_context(run.held()))
        if options.continue_from_seen:
            resume = team.from_leader(lambda: _continues(run, job, start))
        if resume and not team.from_leader(run.state.is_file):
            log.warning("%s holds nothing to resume, so the run starts anew", folder)
            resume = False

        if resume and auto:  # the run keeps its anchors and recipe, whatever the data is now
            job = _with_cfg_of(run, job, epochs)
        if resume:
            history, state = _resumable_state(run, job, seed)
            names = job.classes.names or history.names
            job = replace(job, classes=job.classes._replace(names=names))
            learner = Learner(Network(job.graph, Weights({})), team, precision, history.seed)
            learner.restore(state)
        else:
            team.from_leader(lambda: start.weights_file)  # only the leader downloads
            history, net = _new_start(job, start, seed or 0, options)
            learner = Learner(net, team, precision, history.seed)
        source = None if resume else start
        set_aside = options.set_aside
        team.from_leader(lambda: _make_room(run, job, history, source, overwrite, set_aside))
        return Loop(job, run, history, learner, options, next(iter(servers), None)).finish()


def _serve(stack: ExitStack, where: str | int, must: bool) -> list[PageServer]:
    """The page's server; or none, if its port cannot be opened and the run may do without."""
    try:
        return [stack.enter_context(PageServer(where))]
    except DarknetError as error:
        if must or isinstance(error, UsageError):
            raise
        log.warning("warning: %s; training goes on", error.problems[0].message)
        return []


def _with_cfg_of(run: Run, job: Job, epochs: int | None) -> Job:
    cfg = replace(Cfg.read(run.file(".cfg")), path=job.graph.cfg.path, edited=True)
    if epochs:
        cfg = with_length(cfg, len(job.train), epochs)
    if cfg.text == job.graph.cfg.text:
        return job
    graph = Model.of(cfg).checked("training error").graph
    if graph.classes != job.graph.classes:
        message = f"it has learnt {graph.classes} classes, and the dataset has {job.graph.classes}"
        raise DarknetError.at(run.state, message, "start a new run")
    return replace(job, graph=graph)


def _new_start(job: Job, start: Model, seed: int, options: Options) -> tuple[History, Network]:
    torch.manual_seed(seed)
    net = Network(job.graph, job.starting_weights(start, seed))
    done = net.seen // job.graph.net.batch if options.continue_from_seen else 0
    return History(seed, job.graph.cfg.text, job.names, conditions_of(job, options.iou), done), net


def _continues(run: Run, job: Job, start: Model) -> bool:
    """Darknet's way to resume is to start from the run's own _last.weights."""
    file = start.weights_file
    if not (file and file.resolve() == run.weights("last").resolve() and run.state.is_file()):
        return False
    history, _ = run.load_state()
    in_step = history.iteration * job.graph.net.batch == read_header(file).seen
    return in_step and not run.mismatch(history, job)


def _resumable_state(run: Run, job: Job, seed: int | None) -> tuple[History, dict[str, Any]]:
    history, state = run.load_state()
    if problem := run.mismatch(history, job):
        raise DarknetError(problem)
    if seed != history.seed:
        refuse_unused(f"on this run, which has the seed {history.seed}", seed=seed)
    log.info("resuming %s after iteration %d", run.folder, history.iteration)
    return history, state


def _make_room(
    run: Run, job: Job, history: History, start: Model | None, overwrite: bool, set_aside: bool
) -> None:
    """Write the run's cfg and names. What was there is moved aside, and only with `overwrite`."""
    strangers = run.strangers([history.cfg, job.graph.cfg.text], history.names)
    earlier = run.results() if start else []  # a resumed run has no `start`
    overwrite |= set_aside and bool(earlier) and not (strangers and run.file(".weights").exists())
    if earlier and not overwrite:
        hint = "continue it with --resume, choose another --out, or add --overwrite"
        raise DarknetError.at(run.folder, f"it already holds a run of {run.stem}", hint)
    if strangers and not overwrite:
        hint = "choose another --out, or add --overwrite"
        raise DarknetError.at(strangers[0], "the run would overwrite it", hint)
    # A run that goes on from the earlier one's weights keeps them, and the numbered ones before.
    source = start.weights_file if start and run.holds_network_of(job) else None
    kept = [file for file in earlier if source and file.samefile(source)]
    earlier = run.results(after=history.iteration) if kept else earlier
    if earlier or strangers:
        log.info("moved the earlier files to %s", run.set_aside(earlier, kept))
    run.describe(job)
