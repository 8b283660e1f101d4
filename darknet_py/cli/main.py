"""Runs a command, and turns whatever stops it into a short message and an exit status."""

import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence

from ..errors import DarknetError, log
from . import darknet_parser, parser


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        bars = sys.modules.get("tqdm")
        (bars.tqdm.write if bars else print)(record.getMessage(), file=sys.stderr)


def run() -> None:
    """The program. Searching the imports for garbage would take a tenth of a short job."""
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    _set_up_output()
    args = (darknet_parser if darknet_parser.recognises(words) else parser).parse(words)
    try:
        status = args.run(args) or 0
        sys.stdout.flush()
    except DarknetError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except MemoryError:
        print("error: out of memory", file=sys.stderr)
        return 1
    except OSError as error:  # files have their own messages, so this is as a rule stdout
        if not isinstance(error, BrokenPipeError):
            print(f"error: {error}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return 1
    return int(status)


def _set_up_output() -> None:
    log.handlers, log.propagate = [_AboveTheBar()], False
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a name that the console cannot show
    # The libraries' own complaints would only repeat ours.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    warnings.filterwarnings("ignore", module="PIL")
