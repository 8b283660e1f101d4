"""The `darknet-py` program. It sets its own process up before it imports anything."""

import atexit
import gc
import os
import sys


def run() -> None:
    """Searching the imports for garbage would take a tenth of a short job."""
    gc.set_threshold(100_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle threads would spin for 0.1 s
    status = None

    @atexit.register  # the first to be registered is the last to run
    def leave_at_once() -> None:
        """Python would spend a twentieth of a short job on taking its modules apart.

        That also closes the files that were left open, which only plug-ins and torch may have.
        """
        if status == 0 and not plugin_files and "torch" not in sys.modules:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    from .cli.main import main
    from .extras import plugin_files
    from .training import memory

    memory.own_process = True
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
