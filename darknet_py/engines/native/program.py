"""A network as tasks of calls, and the memory and threads that run them.

A task is a few calls that one thread makes in order. The tasks of a stage write different places,
so any thread may take any of them. A stage starts when all earlier ones are done.
"""

import ctypes
import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from ...pools import lasting_threads
from . import cores
from .calls import Array, Header, Output, kernel_name, require
from .compiler import Kernels
from .memory import Space, address_of, allocate

NAP_SECONDS = 1e-4
TURN_SECONDS = 1e-3  # less than the system lets a thread run on a busy core
FLAG_SPACING = 8  # gives each flag a cache line of its own

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Call(NamedTuple):
    """One run of one kernel."""

    arguments: Any  # one of the tuples in `calls`
    variant: tuple[int, ...]
    # A call to make first, unless it is the last preparation that this thread made. Several tasks
    # can so share work whose result each thread needs in its own memory.
    preparation: Call | None = None

    def address(self, kernels: Kernels) -> int:
        """That of its kernel."""
        return kernels.address(kernel_name(type(self.arguments), *self.variant))


Task = Sequence[Call]
Stage = Iterable[Task]


class Program:
    """What the `work` kernel reads.

    `words` holds each call: its kernel's address, its length, the place of its preparation or -1,
    and its arguments, of which a matrix is four words: address, rows, columns and pitch. A run's
    `progress` counts the tasks that are done, and then has a flag for each that is claimed. The
    start of the next run counts as one more.
    """

    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels
        self.words: list[int] = []
        self.tasks: list[tuple[int, int, int, int]] = []  # first word, end, tasks needed, flag
        self.prepared: tuple[Call | None, int] = None, -1  # the last preparation, and its word
        self.stages: list[range] = []
        self.constants: list[Array] = []  # kept, since the words hold their addresses
        self.spaces: dict[Space, list[int]] = {}  # each with the words that hold offsets in it
        self.image = self.new_space()  # the memory for this one is the caller's

    def new_space(self, per_thread: bool = False) -> Space:
        """Memory that each session will get, or each of its threads."""
        self.spaces[space := Space(per_thread)] = []
        return space

    def locate(self, matrix: Array) -> tuple[Space | None, int]:
        """Its space and its offset there in bytes; or for a constant, None and its address."""
        owner = id(matrix.base)
        for space in self.spaces:
            if owner in space.starts:
                return space, address_of(matrix) - space.starts[owner]
        return None, address_of(matrix)

    def add_stage(self, tasks: Stage) -> None:
        """Check each call, and write it to `words`."""
        needs = len(self.tasks)
        for task in tasks:
            for preparation in (call.preparation for call in task if call.preparation):
                if preparation is not self.prepared[0]:
                    self.prepared = preparation, len(self.words)
                    self._add_call(preparation)
            first = len(self.words)
            for call in task:
                self._add_call(call)
            self.tasks.append((first, len(self.words), needs, FLAG_SPACING * (len(self.tasks) + 1)))
        self.stages.append(range(needs, len(self.tasks)))

    def schedule(self, thread: int, threads: int) -> Array:
        """The tasks in the order in which a thread tries them.

        In each stage it starts with its own share, which lies where its share of the last stage
        did, and so is in its cache. Then it helps the others, from the far end of their shares.
        """
        order: list[int] = []
        for stage in self.stages:
            first, end = (len(stage) * each // threads for each in (thread, thread + 1))
            order += [*stage[first:end], *reversed(stage[:first]), *reversed(stage[end:])]
        # If a helper went back to Python at the end, the caller would have to sleep for the
        # interpreter's lock. So it waits for the next run, as long as its patience lasts.
        needs = len(self.tasks) if thread == 0 else len(self.tasks) + 1
        finished = 0, 0, needs, FLAG_SPACING * (len(self.tasks) + 1)
        return np.array([*(self.tasks[task] for task in order), finished], np.int64)

    def _add_call(self, call: Call) -> None:
        call.arguments.check(*call.variant)
        first = len(self.words)
        self.words += [call.address(self.kernels), 0]
        self.words.append(self.prepared[1] if call.preparation else -1)
        self._add_arguments(call.arguments)
        self.words[first + 1] = len(self.words) - first

    def _add_arguments(self, arguments: Iterable[Any]) -> None:
        for argument in arguments:
            if isinstance(argument, Output):
                require(self.locate(argument[0])[0], "an output lies in a session's memory")
            if isinstance(argument, tuple):
                self._add_arguments(argument)
            elif isinstance(argument, np.ndarray):
                self._add_matrix(argument)
            else:
                self.words.append(argument)

    def _add_matrix(self, matrix: Array) -> None:
        require(matrix.itemsize == 4, "a matrix holds 4-byte values")
        space, start = self.locate(matrix)
        if space:
            self.spaces[space].append(len(self.words))
        else:
            self.constants.append(matrix)
        self.words += [start, *_extent(matrix)]


def call_now(kernels: Kernels, call: Call) -> None:
    """Check a call whose arguments are all matrices of real memory, and make it on this thread."""
    call.arguments.check(*call.variant)
    words = _words_of(call.arguments)
    _KERNEL(call.address(kernels))((ctypes.c_int64 * len(words))(*words))


def _words_of(argument: Array | tuple[Any, ...]) -> list[int]:
    if isinstance(argument, tuple):
        return [word for each in argument for word in _words_of(each)]
    return [address_of(argument), *_extent(argument)]


def _extent(matrix: Array) -> tuple[int, int, int]:
    """Its rows, columns and pitch."""
    (rows, columns), (pitch, step) = matrix.shape, matrix.strides
    dense = step == matrix.itemsize or columns == 1
    require(matrix.size and dense and pitch >= 0, "a matrix has rows of neighbouring values")
    return rows, columns, pitch // matrix.itemsize


class Session:
    """The memory for one image at a time, on a number of threads."""

    def __init__(self, program: Program, threads: int) -> None:
        self.program = program
        self.task_seconds = math.inf  # the mean, in the fastest run so far
        self.schedules = np.array([program.schedule(thread, threads) for thread in range(threads)])
        self.words = np.tile(np.array(program.words, np.int64), (threads, 1))
        self.memory: dict[Space, list[Array]] = {}
        for space, places in program.spaces.items():
            if space is not program.image:
                copies = [allocate(space.size) for _ in range(threads if space.per_thread else 1)]
                for words, copy in zip(self.words, cycle(copies)):
                    words[places] += address_of(copy)
                self.memory[space] = copies
        # A run finds the caches emptied by the last, so that each call of numpy costs much.
        pairs = zip(self.schedules, self.words, strict=True)
        self.addresses = [(address_of(schedule), address_of(words)) for schedule, words in pairs]
        self.image_places = np.array(program.spaces[program.image])
        self.image_offsets = self.words[0, self.image_places]
        self.progress = (ctypes.c_int64 * (FLAG_SPACING * (len(program.tasks) + 2)))()

    def own(self, planned: Array) -> Array:
        """This session's memory, for a view of a stand-in."""
        space, offset = self.program.locate(planned)
        assert space
        return np.ndarray(
            planned.shape, planned.dtype, self.memory[space][0], offset, planned.strides
        )

    def run(self, image: Array) -> None:
        """A helper that starts late finds nothing left to claim, so nobody waits for it."""
        program, threads = self.program, len(self.words)
        dense = image.flags.c_contiguous and image.dtype == np.float32
        require(dense and image.size == program.image.size, "the image fills its space")
        self.words[:, self.image_places] = self.image_offsets + address_of(image)
        earlier, self.progress = self.progress, type(self.progress)()
        self.progress[-FLAG_SPACING] = 1  # the last step of a schedule only waits: it has no task
        work = partial(self._work, self.progress, earlier)
        core = cores.current_core()
        for helper in range(1, threads):
            pool = lasting_threads("native", threads - 1)
            pool.submit(partial(_help, partial(work, helper), image, core))
        started = time.perf_counter()
        work(0)
        task_seconds = (time.perf_counter() - started) * threads / len(program.tasks)
        self.task_seconds = min(self.task_seconds, task_seconds)

    def _work(self, progress: Any, earlier: Any, thread: int) -> None:
        threads, steps, _ = self.schedules.shape
        longest_streak = steps if threads == 1 else int(TURN_SECONDS / self.task_seconds)
        header = (ctypes.c_int64 * 4)(*Header(0, steps, cores.give_way(), longest_streak))
        arguments = header, progress, earlier, *self.addresses[thread]
        self.program.kernels.work(*arguments)
        while progress[0] < len(self.program.tasks):
            time.sleep(NAP_SECONDS)  # frees this core for a thread that was kept from running
            self.program.kernels.work(*arguments)


def _help(work: Callable[[], None], image: Array, callers_core: int | None) -> None:
    """It holds on to the image, which the caller drops if it is interrupted."""
    cores.leave(callers_core)
    work()
