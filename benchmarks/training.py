"""Training benchmarks: `speed` (on BCCD), or `finer-head`."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import torch
from common import EXTERNAL, interleaved, print_table, timer

import darknet_py as dk
from darknet_py.datasets.shapes import generate
from darknet_py.training import memory
from darknet_py.training.job import Job
from darknet_py.training.learner import Learner
from darknet_py.training.loader import Loader
from darknet_py.training.team import Team

BCCD = EXTERNAL / "datasets/bccd"
DATA, TINY_CFG = BCCD / "bccd.data", BCCD / "yolov3-tiny-bccd.cfg"


def speed(scratch: Path, seed: int) -> dict[str, str]:
    """Our whole iteration, against a float32 NCHW step with no data and no real loss."""
    job = Job.read(DATA, TINY_CFG)
    keys, plain = job.graph.net, dk.Darknet(job.graph)
    for head in job.graph.heads:  # the ports return each head's input
        plain.layers[head.index] = torch.nn.Identity()
    optimizer, x = (
        torch.optim.SGD(plain.parameters(), 1e-5, 0.9),
        torch.rand(keys.batch, *keys.shape),
    )

    def plain_step() -> None:
        torch.stack([each.square().mean() for each in plain(x)]).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    requests = (
        (range(n * keys.batch, (n + 1) * keys.batch), keys.shape.size) for n in range(10**6)
    )
    batches, shares = Loader(job.train, job.graph, seed).batches(requests, 2), []

    def ours(learner: Learner) -> float:
        with memory.keeping_freed_memory("cpu"):
            learner.step(1, [next(batches)])  # takes the memory that a run would have by now
            started = time.perf_counter()
            for _ in range(3):
                learner.step(1, [batch := next(batches)])
            seconds = (time.perf_counter() - started) / 3
            maps = [each.detach().requires_grad_() for each in learner.net(x)]
            loss = timer(
                lambda: sum(
                    learner.net.loss(maps, torch.from_numpy(batch.targets)).values()
                ).backward()
            )
            shares.append((learner.precision, (loss() + timer(lambda: next(batches))()) / seconds))
        return seconds

    learners = [
        Learner(dk.Darknet(job.graph), Team(torch.device("cpu")), p, seed)
        for p in ("auto", "float32")
    ]
    plain_step()
    timers = {each.precision: lambda each=each: ours(each) for each in learners}
    times = interleaved(
        {"plain step": lambda: min(timer(plain_step)() for _ in range(2)), **timers}, 4
    )
    column = {
        n: f"{keys.batch / t:.1f} images/s, {times['plain step'] / t:.2f}x"
        for n, t in times.items()
    }
    share = statistics.median(
        value for precision, value in shares if precision == learners[0].precision
    )
    return column | {"loss and data, of an iteration": f"{share:.0%}"}


def trained(data: Path, cfg: Path, weights: Path | None, scratch: Path, seed: int) -> str:
    started = time.monotonic()
    result = dk.train(data, cfg, weights, out=tempfile.mkdtemp(dir=scratch), seed=seed)
    return f"{result.final_score:.1%} in {time.monotonic() - started:.0f} s"


def finer_head(scratch: Path, seed: int) -> dict[str, str]:
    """The bundled model, fine-tuned for 400 iterations on shapes 5 to 12 input pixels across."""
    data, column = generate(scratch / "tiny-shapes", 1000, 200, sides=(7.5, 18), seed=1), {}
    for name, strides in {"fine-tuned": [], "with a head at stride 4": [4]}.items():
        cfg = scratch / f"heads{len(strides)}.cfg"
        dk.edit("shapes", cfg, weights="shapes", add_head=strides, schedule=400)
        column[name] = trained(data, cfg, cfg.with_suffix(".weights"), scratch, seed)
    return column


if __name__ == "__main__":
    memory.own_process = True  # as the command has it
    jobs = {job.__name__.replace("_", "-"): job for job in (speed, finer_head)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("seeds", nargs="*", type=int, default=[0])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            args.job, {f"seed {seed}": jobs[args.job](Path(folder), seed) for seed in args.seeds}
        )
