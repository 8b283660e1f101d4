"""All the kernels as one LLVM module, with the loop in which threads claim their tasks."""

from collections.abc import Callable, Iterator
from itertools import count, product
from typing import Any, get_origin

from llvmlite import ir

from . import calls, direct, kernels, toom_cook, winograd
from .language import ADDRESS, INT64, BytePointer, Code, Int, Matrix, Pointer, Variable
from .processor import Processor

PATIENCE = 20_000  # looks at a task that is not ready before a thread takes a nap: about 0.4 ms
FLUSH_DENORMALS = 0x8040  # in x86's control register. They would take a hundred times as long
POINTERS = {"M": Pointer, "B": BytePointer}  # for the two kinds of matrix in `calls`


def emit_module(processor: Processor) -> ir.Module:
    """Every kernel in every variant, and `work`."""
    module = ir.Module("kernels")
    module.triple = processor.triple
    for kind, kernel, variant in _variants(processor):
        code = Code(module, calls.kernel_name(kind, *variant), processor.lanes)
        words = (_word(code, code.function.args[0], number) for number in count())
        kernel(code, _read(kind, words), *variant)
        code.builder.ret_void()
    _emit_work(
        Code(module, "work", processor.lanes, addresses=5), processor.triple.startswith("x86")
    )
    return module


def _variants(processor: Processor) -> Iterator[tuple[type, Callable[..., None], tuple[int, ...]]]:
    for width in processor.widths:
        yield calls.Convolve, direct.convolve, (width, 1)
        yield calls.Convolve, direct.convolve, (width, calls.POOLED)
        yield calls.Pointwise, direct.pointwise, (width,)
        yield calls.Pool, kernels.pool, (width,)
    for width in processor.narrow_widths:
        yield calls.Total, kernels.sum_pixels, (width,)
    for width, slide in product(processor.narrow_widths, calls.SLIDES):
        yield calls.Depthwise, kernels.depthwise, (width, *slide)
    one_vector = (processor.lanes,)
    yield calls.Convolve, direct.convolve, (processor.lanes, calls.POOLED_IN_HALVES)
    for stride, pool in calls.IMAGE_VARIANTS:
        yield calls.ConvolveImage, direct.convolve_image, (processor.lanes, stride, pool)
    yield calls.Choose, kernels.choose, one_vector
    yield calls.Gather, kernels.gather, one_vector
    yield calls.Copy, kernels.copy, one_vector
    yield calls.Add, kernels.add, one_vector
    yield calls.Multiply, kernels.multiply, one_vector
    yield calls.Shuffle, kernels.shuffle, one_vector
    for together in 1, calls.COLOURS:
        yield calls.Resize, kernels.resize, (together,)
    for stride in toom_cook.STRIDES:
        yield calls.TransformTiles, winograd.transform_tiles, (processor.lanes, stride)
        yield calls.MultiplyTiles, winograd.multiply_tiles, (processor.winograd_width, stride)


def _read(kind: Any, words: Iterator[Int]) -> Any:
    """A call's arguments, from the words that `program` writes for them."""
    if kind.__name__ == "N":
        return next(words)
    if points_to := POINTERS.get(kind.__name__):
        start = next(words)
        pointer = points_to(start.code, start.code.builder.inttoptr(start.ir, ADDRESS))
        return Matrix(pointer, next(words), next(words), next(words))
    kind = get_origin(kind) or kind
    return kind(*(_read(field, words) for field in kind.__annotations__.values()))


def _address(code: Code, words: Any, number: Int | int) -> Any:
    return code.builder.gep(words, [code.number(number).ir], source_etype=INT64)


def _word(code: Code, words: Any, number: Int | int) -> Int:
    return Int(code, code.builder.load(_address(code, words, number), typ=INT64))


def _emit_work(code: Code, x86: bool) -> None:
    """work(header, progress, earlier, schedule, words). All threads have the same `progress`.

        count up the `earlier` run's progress, which ends the helpers' wait there
        for each task on this thread's schedule, as long as patience lasts:
            wait until the tasks that it needs are done
            if nobody has claimed it: claim it, make its calls, and count it as done

    A thread claims nothing that it cannot start, so one that is kept from running holds up little.
    `program` describes the arrays.
    """
    builder = code.builder
    own, progress, earlier, schedule, words = code.function.args
    patience = code.variable(code.number(PATIENCE))
    header = calls.Header(*(_word(code, own, n) for n in range(4)))
    step = code.variable(header.step)
    prepared = code.variable(code.number(-1))
    streak = code.variable(code.number(0))

    def read(address: Any) -> Int:
        return Int(code, builder.load_atomic(address, "acquire", 8, typ=INT64))

    builder.atomic_rmw("add", earlier, INT64(1), "acq_rel")
    control = code.variable(code.number(0))
    if x86:
        code.intrinsic("llvm.x86.sse.stmxcsr", control.slot)
        flushing = code.variable(Int(code, builder.or_(control.value.ir, INT64(FLUSH_DENORMALS))))
        code.intrinsic("llvm.x86.sse.ldmxcsr", flushing.slot)

    for _ in code.repeat(lambda: (header.steps - step.value).at_most(patience.value) >= 1):
        first, end, needs, flag = (_word(code, schedule, step.value * 4 + n) for n in range(4))
        with builder.if_else((read(progress) >= needs).ir) as (ready, waiting):
            with ready:
                claim = _address(code, progress, flag)
                with code.when(read(claim) < 1):  # reading first spares the other cores' caches
                    claimed = Int(code, builder.atomic_rmw("xchg", claim, INT64(1), "acq_rel"))
                    with code.when(claimed < 1):
                        _make_calls(code, words, first, end, prepared)
                        builder.atomic_rmw("add", progress, INT64(1), "acq_rel")
                        streak.value += 1
                        with code.when(streak.value >= header.longest_streak):
                            _call(code, header.give_way)
                            streak.value = code.number(0)
                step.value += 1
                patience.value = code.number(PATIENCE)
            with waiting:
                patience.value -= 1
                if x86:
                    code.intrinsic("llvm.x86.sse2.pause")
    builder.store(step.value.ir, own)

    if x86:
        code.intrinsic("llvm.x86.sse.ldmxcsr", control.slot)
    builder.ret_void()


def _make_calls(code: Code, words: Any, first: Int, end: Int, prepared: Variable[Int]) -> None:
    def make(place: Int) -> None:
        _call(code, _word(code, words, place), _address(code, words, place + 3))

    place = code.variable(first)
    for _ in code.repeat(lambda: place.value < end):
        preparation = _word(code, words, place.value + 2)
        with code.when(preparation >= 0), code.when(preparation.differs_from(prepared.value)):
            make(preparation)
            prepared.value = preparation
        make(place.value)
        place.value += _word(code, words, place.value + 1)


def _call(code: Code, function: Int, *addresses: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [ADDRESS] * len(addresses))
    code.builder.call(code.builder.inttoptr(function.ir, signature.as_pointer()), addresses)
