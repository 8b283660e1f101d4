"""The `darknet-py` program. It sets its own process up before it imports anything."""

import gc
import os
import sys


def run() -> None:
    """Searching the imports for garbage would take a tenth of a short job."""
    gc.set_threshold(100_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle threads would spin for 0.1 s

    from .cli.main import main
    from .training import memory

    memory.own_process = True
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
