"""Runs a command, and turns whatever stops it into a short message and an exit status."""

import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, TextIO

from ..errors import DarknetError, UsageError, explaining_memory, log, printable
from ..extras import load_plugin
from ..workers import handling_interrupts
from . import parser
from .darknet import parser as darknet_parser


class _AboveTheBar(logging.Handler):
    """It gives each warning once, though a file may be read several times."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = printable(record.getMessage())
        bars = sys.modules.get("tqdm")
        if message not in self.warned:
            (bars.tqdm.write if bars else print)(message, file=sys.stderr)
        if record.levelno == logging.WARNING:
            self.warned.add(message)


class _Printable:
    """A stream on which a name or a path can neither command the terminal nor show a password."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        return self.stream.write(printable(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the program's own, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    _set_up_output()
    stderr: Any = _Printable(sys.stderr)
    with redirect_stderr(stderr):  # argparse repeats a word that it cannot place
        args = (darknet_parser if darknet_parser.recognises(words) else parser).parse(words)
    try:
        # SIGTERM acts as Ctrl-C does, so that drafts are removed and what is done is kept.
        interruptible = handling_interrupts(signal.default_int_handler)
        stdout: Any = _Printable(sys.stdout)
        with interruptible, explaining_memory(), redirect_stdout(stdout):
            for file in vars(args).pop("plugin", ()):
                load_plugin(file)
            status = args.run(args) or 0
        sys.stdout.flush()
    except DarknetError as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except OSError as error:  # files have their own messages, so this is as a rule stdout
        if not isinstance(error, BrokenPipeError):
            print(f"error: {error}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return 1
    return int(status)


def _set_up_output() -> None:
    log.handlers = [_AboveTheBar()]
    log.propagate = False
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a name that the console cannot show
    # The libraries' own complaints would only repeat ours.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    warnings.filterwarnings("ignore", module="PIL")
