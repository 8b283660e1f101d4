"""What is wrong with an input, where, and what to do about it."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

log = logging.getLogger("darknet_py")

# With a "training error" the model still predicts correctly. With a "prediction error" its layers
# still run, but their output cannot be decoded.
Severity = Literal["error", "training error", "prediction error", "warning"]

MOST_SHOWN = 50


@dataclass(frozen=True)
class Problem:
    file: str | Path | None
    line: int | None
    message: str
    hint: str = ""
    severity: Severity = "error"

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        text = ": ".join(part for part in (place, self.severity, self.message) if part)
        return f"{text}\n    {self.hint}" if self.hint else text


class DarknetError(Exception):
    """Bad input. `problems` lists every fault that was found, not only the first."""

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = tuple(
            Problem(None, None, problem) if isinstance(problem, str) else problem
            for problem in problems
        )
        super().__init__(*self.problems)

    def __str__(self) -> str:
        return describe(self.problems)


def describe(problems: tuple[Problem, ...]) -> str:
    lines = [str(problem) for problem in problems[:MOST_SHOWN]]
    if len(problems) > MOST_SHOWN:
        lines.append(f"... and {len(problems) - MOST_SHOWN} more")
    return "\n".join(lines)


def report(problems: Iterable[Problem], *also_fatal: Severity) -> None:
    """Raise the problems that stop this job, all together; log the others."""
    problems = tuple(problems)
    fatal = "error", *also_fatal
    errors = [problem for problem in problems if problem.severity in fatal]
    if errors:
        raise DarknetError(*errors)
    if problems:
        log.warning("%s", describe(problems))
