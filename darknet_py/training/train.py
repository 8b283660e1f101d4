"""`train`: sets up a new run or resumes one, and hands it to the loop."""

from pathlib import Path

import torch

from .. import zoo
from ..cfg.syntax import Cfg
from ..errors import DarknetError, Problem, log
from ..files import StrPath
from ..nn.network import Darknet
from .job import Job
from .learner import Learner
from .loop import Loop, Options, Trained
from .run import History, Run
from .start import starting_weights
from .team import Team, join_team


def train(
    data: StrPath,
    cfg: StrPath | Cfg,
    weights: StrPath | None = None,
    *,
    out: StrPath | None = None,
    resume: bool = False,
    seed: int = 0,
    old_cfg: StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    options: Options | None = None,
) -> Trained:
    """Train `cfg` on the lists in `data`, from `weights` or from nothing.

    `old_cfg` is the cfg that the weights belong to, if it was edited by hand since.
    """
    job, options = Job.read(data, cfg), options or Options()
    if seed < 0:
        raise DarknetError("the seed must not be negative")
    if old_cfg and not weights:
        raise DarknetError("an old cfg is of no use without its weights")
    with join_team(str(device)) as team, torch.random.fork_rng([]):
        if job.graph.net.batch % team.size:
            message = f"batch={job.graph.net.batch} cannot be shared among {team.size} processes"
            raise DarknetError(job.graph.problem(None, "batch", message))
        run = (
            Run(Path(out), job.graph.cfg.stem)
            if out
            else team.from_leader(lambda: Run.numbered(job.graph.cfg.stem, resume=resume))
        )
        if resume and team.from_leader(run.state.is_file):
            history, learner = _resume(job, run, team, precision)
            team.from_leader(lambda: run.describe(job.graph.cfg, job.names, overwrite=True))
        else:
            if resume:
                log.warning("%s holds nothing to resume, so the run starts anew", run.folder)
            path = team.from_leader(lambda: zoo.named_weights(weights) if weights else None)
            torch.manual_seed(seed)
            net = Darknet(job.graph, starting_weights(job.graph, path, old_cfg, job.names, seed))
            done = net.seen // job.graph.net.batch if options.continue_from_seen else 0
            history, learner = History(seed, done), Learner(net, team, precision, seed)
            team.from_leader(lambda: _begin(job, run, history, learner, options))
        return Loop(job, run, history, learner, options).finish()


def _resume(job: Job, run: Run, team: Team, precision: str) -> tuple[History, Learner]:
    history, state = run.load_state()
    learner = Learner(Darknet(job.graph), team, precision, history.seed)
    try:
        learner.restore(state)
    except (RuntimeError, ValueError):
        hint = f"start a new run from {run.weights('last')} with --old-cfg {run.file('.cfg')}"
        raise DarknetError(
            Problem(run.state, None, "it belongs to other layers than this cfg's", hint)
        ) from None
    learner.net.seen = learner.average.net.seen = history.iteration * job.graph.net.batch
    log.info("resuming %s after iteration %d", run.folder, history.iteration)
    return history, learner


def _begin(job: Job, run: Run, history: History, learner: Learner, options: Options) -> None:
    earlier = options.set_aside and bool(run.results())
    if earlier:
        log.info("moved the earlier run to %s", run.set_aside(after=history.iteration))
    else:
        run.require_unused()
    run.describe(job.graph.cfg, job.names, overwrite=earlier)
    learner.net.seen = history.iteration * job.graph.net.batch
    run.save_state(history, learner.state())  # first, so that a kill at any moment can be resumed
    learner.net.save_weights(run.weights("last"))
