"""What is wrong with an input, where, and what to do about it."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

log = logging.getLogger("darknet_py")

# With a "training error" the model still predicts correctly. With a "prediction error" its layers
# still run, but their output cannot be decoded.
Severity = Literal["error", "training error", "prediction error", "warning"]

MOST_SHOWN = 50
# What a terminal obeys instead of showing, and the marks that reverse the order of letters.
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# How torch, OpenCV, the runtimes and the system report a lack of memory.
NO_MEMORY = re.compile(
    "allocate|bad_alloc|out of memory|insufficient memory|start new thread|map segment", re.I
)

ADDRESS = re.compile(r"[a-z][a-z0-9+]+://\S+", re.I)
SHOWN_ADDRESS = re.compile(
    r"\b(rt[sm]ps?|https?|\w+(?=://))://?(\S+)", re.I
)  # a Path loses a slash
# People type passwords with @ and / in them, so the login runs to the last @. But host:80/ is none.
LOGIN = re.compile(r"(?<=://)(?:[^/:]*:(?!\d{2,5}/).*|[^/]*)@")
SECRET = re.compile(
    r"((?:user|usr|login|pass|pw|token|key|secret|auth|sig|credential)[\w-]*=|[?&][up]=)"
    r"""(?:"[^"]*"|'[^']*'|[^&\s]+)""",
    re.I,
)


def without_credentials(address: str) -> str:
    """A stream's address or pipeline, without its login and with *** for each secret value."""
    return SECRET.sub(r"\1***", LOGIN.sub("", address))


def printable(text: str) -> str:
    """The text with its control characters spelt out, as in \\x1b, and no credentials."""
    if ":/" in text:
        text = SHOWN_ADDRESS.sub(
            lambda found: without_credentials(f"{found[1]}://{found[2]}"), text
        )
    return CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


@dataclass(frozen=True)
class Problem:
    """One fault: its place (`line` counts from 1), what is wrong, and in `hint` what to do.

    >>> [(each.line, each.message) for each in check("my.cfg") if each.severity != "warning"]
    """

    file: str | Path | None
    line: int | None
    message: str
    hint: str = ""
    severity: Severity = "error"

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        text = ": ".join(part for part in (place, self.severity, self.message) if part)
        return printable(f"{text}\n    {self.hint}" if self.hint else text)


class DarknetError(Exception):
    """Bad input. `problems` lists every fault that was found, not only the first.

    >>> try:
    ...     Detector("my.cfg", "my.weights")
    ... except DarknetError as error:
    ...     print(error.problems[0].hint)
    """

    def __init__(self, *problems: Problem | str, hint: str = "") -> None:
        """A problem may be only a message, which then gets the `hint`."""
        self.problems = tuple(
            Problem(None, None, problem, hint) if isinstance(problem, str) else problem
            for problem in problems
        )
        super().__init__(*self.problems)

    @classmethod
    def at(
        cls, file: str | Path | None, message: str, hint: str = "", line: int | None = None
    ) -> Self:
        """The error of one problem in a file."""
        return cls(Problem(file, line, message, hint))

    def __str__(self) -> str:
        return describe(self.problems)


class UsageError(DarknetError):
    """Options that do not go together. The command's status is then 2."""


def warn(file: str | Path | None, message: str, hint: str = "", line: int | None = None) -> None:
    """Log a problem that stops nothing."""
    log.warning("%s", Problem(file, line, message, hint, "warning"))


def some_of(words: Iterable[object], most: int = 10) -> str:
    """A list for a message, cut short if it is long."""
    listed = [str(word) for word in words]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if listed[most:] else "")


def refuse_unused(reason: str, **options: object) -> None:
    """Refuse the options that were given, since the job would ignore them."""
    given = [name for name, value in options.items() if value is not None and value is not False]
    if given:
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in given)
        raise UsageError(f"{flags} would have no effect {reason}")


@contextmanager
def explaining_memory(hint: str = "lower width and height in the cfg") -> Iterator[None]:
    """Turn a lack of memory, which each library raises in its own way, into a DarknetError."""
    try:
        yield
    except Exception as error:
        said = not isinstance(error, DarknetError) and NO_MEMORY.search(str(error))
        if said or isinstance(error, MemoryError):
            raise DarknetError("out of memory", hint=hint) from error
        raise


def describe(problems: tuple[Problem, ...]) -> str:
    """Each problem with its hint, up to `MOST_SHOWN` of them."""
    lines = [str(problem) for problem in problems[:MOST_SHOWN]]
    if len(problems) > MOST_SHOWN:
        lines.append(f"... and {len(problems) - MOST_SHOWN} more")
    return "\n".join(lines)


def folded(problems: Iterable[Problem], most: int = 3) -> list[Problem]:
    """More than `most` problems with one hint become their first, with a count."""
    kinds: dict[tuple[str, str], list[Problem]] = {}
    for problem in problems:
        kinds.setdefault((problem.severity, problem.hint or problem.message), []).append(problem)
    for kind, (first, *rest) in kinds.items():
        if len(rest) >= most:
            kinds[kind] = [
                replace(first, message=f"{first.message} (and {len(rest):,} more like it)")
            ]
    return [problem for alike in kinds.values() for problem in alike]


def report(problems: Iterable[Problem], *also_fatal: Severity) -> None:
    """Raise the problems that stop this job, all together; log the others."""
    problems = tuple(problems)
    fatal = "error", *also_fatal
    errors = [problem for problem in problems if problem.severity in fatal]
    if errors:
        raise DarknetError(*errors)
    if problems:
        log.warning("%s", describe(problems))
