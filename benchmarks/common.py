"""What the benchmarks share."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Third-party models and datasets, laid out as docs/architecture.md describes.
EXTERNAL = Path(os.environ.get("DARKNET_PY_TEST_DATA", ROOT.parent / "shared")).resolve()
COMMAND = [str(Path(sys.executable).with_name("darknet-py"))]

Timer = Callable[[], float]  # does the work once, and returns its seconds


def timer(work: Callable[[], object]) -> Timer:
    def run() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return run


def interleaved(timers: Mapping[str, Timer], rounds: int, repeats: int = 1) -> dict[str, float]:
    """Median seconds. The contenders take turns, so that a noisy machine slows them alike."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, run in timers.items():
            time.sleep(0.03)  # the last contender's threads stop spinning
            if repeats > 1:
                run()  # and this one's wake up
            times[name] += [run() for _ in range(repeats)]
    return {name: statistics.median(each) for name, each in times.items()}


def print_table(title: str, columns: Mapping[str, Mapping[str, str]]) -> None:
    rows = list(dict.fromkeys(row for column in columns.values() for row in column))
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for row in rows:
        print(f"| {row} | {' | '.join(column.get(row, '') for column in columns.values())} |")
    sys.stdout.flush()


def process(
    words: list[object], stdin: str = "", env: dict[str, str] | None = None
) -> tuple[float, float]:
    """Seconds and peak megabytes. A small process starts it, as a child inherits its peak."""
    script = (
        "import resource, subprocess, sys, time; started = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss;"
        "print(time.perf_counter() - started, peak / 1024)"
    )
    command = [sys.executable, "-c", script, *map(str, words)]
    printed = subprocess.run(
        command, input=stdin, env=env, text=True, stdout=subprocess.PIPE, check=True
    )
    seconds, megabytes = map(float, printed.stdout.split())
    return seconds, megabytes
