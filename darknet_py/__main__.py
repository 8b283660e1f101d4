"""The `darknet-py` program. It sets its own process up before it imports anything."""

import atexit
import gc
import os
import sys

_succeeded = False


def run() -> None:
    """Searching the imports for garbage would take a tenth of a short job."""
    global _succeeded
    gc.set_threshold(100_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle threads would spin for 0.1 s
    if not atexit._ncallbacks():  # only the first handler runs after all the others
        atexit.register(_leave_at_once)

    from .cli.main import main
    from .training import memory

    memory.own_process = True
    status = main()
    _succeeded = status == 0
    gc.freeze()
    sys.exit(status)


def _leave_at_once() -> None:
    """Python would spend a twentieth of a short job on taking its modules apart.

    A plug-in or torch may have left a file open, and then needs Python to close it.
    """
    from .extras import plugin_files

    if _succeeded and not plugin_files and "torch" not in sys.modules:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


if __name__ == "__main__":
    run()
