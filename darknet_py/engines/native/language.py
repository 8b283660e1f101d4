"""The small language that kernels are written in. Running a kernel's Python emits its LLVM IR.

An ordinary `for` or `if` acts while the code is emitted, so it unrolls or selects. Those that act
when the kernel runs are `code.range`, `code.cases` and `code.when`:

    total = code.variable(code.constant(0, width))
    for row in code.range(matrix.rows):
        total.value += matrix.at(row).load(width)

A `Vector` may be wider than a register. LLVM splits it into as many as it takes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Self

from llvmlite import ir

FLOAT = ir.FloatType()
INT8 = ir.IntType(8)
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
ADDRESS = ir.PointerType()


@dataclass(frozen=True, eq=False)
class Value:
    """One that exists when the kernel runs. Its operators emit the code that works it out."""

    code: Code
    ir: Any

    def where(self, condition: Value, otherwise: Self) -> Self:
        """This value if the condition holds, and else the other. Vectors choose lane by lane."""
        return type(self)(self.code, self.code.builder.select(condition.ir, self.ir, otherwise.ir))


class Int(Value):
    """64 bits."""

    def _apply(self, operation: str, other: Int | int) -> Int:
        return Int(
            self.code, getattr(self.code.builder, operation)(self.ir, self.code.number(other).ir)
        )

    def _compare(self, operator: str, other: Int | int) -> Value:
        return Value(
            self.code, self.code.builder.icmp_signed(operator, self.ir, self.code.number(other).ir)
        )

    def __add__(self, other: Int | int) -> Int:
        return self._apply("add", other)

    def __sub__(self, other: Int | int) -> Int:
        return self._apply("sub", other)

    def __mul__(self, other: Int | int) -> Int:
        return self._apply("mul", other)

    def __floordiv__(self, other: int) -> Int:
        return self._apply("udiv", other)

    def __mod__(self, other: int) -> Int:
        return self._apply("urem", other)

    def __lt__(self, other: Int | int) -> Value:
        return self._compare("<", other)

    def __ge__(self, other: Int | int) -> Value:
        return self._compare(">=", other)

    def differs_from(self, other: Int) -> Value:
        """As `!=`."""
        return self._compare("!=", other)

    def divided_up(self, other: Int | int) -> Int:
        """The quotient of two positive numbers, rounded up."""
        return (self + other - 1)._apply("udiv", other)

    def at_most(self, other: Int | int) -> Int:
        """The smaller of the two."""
        return self.where(self < other, self.code.number(other))


class Vector(Value):
    """Of float32. A product and a sum in a row become one fused multiply-add."""

    @property
    def width(self) -> int:
        """The number of floats."""
        return int(self.ir.type.count)

    def _like(self, other: Vector | float) -> Vector:
        return other if isinstance(other, Vector) else self.code.constant(other, self.width)

    def _apply(self, operation: str, other: Vector | float) -> Vector:
        emit = getattr(self.code.builder, operation)
        return Vector(self.code, emit(self.ir, self._like(other).ir, flags=["contract"]))

    def __add__(self, other: Vector | float) -> Vector:
        return self._apply("fadd", other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self._apply("fsub", other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self._apply("fmul", other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self._apply("fdiv", other)

    def compare(self, operator: str, other: Vector | float) -> Value:
        """Lane by lane. With a NaN it is false."""
        return Value(
            self.code, self.code.builder.fcmp_ordered(operator, self.ir, self._like(other).ir)
        )

    def at_least(self, other: Vector | float) -> Vector:
        """The larger, lane by lane."""
        return self.where(self.compare(">", other), self._like(other))

    def at_most(self, other: Vector | float) -> Vector:
        """The smaller, lane by lane."""
        return self.where(self.compare("<", other), self._like(other))

    def halves_swapped(self) -> Vector:
        """The upper lanes, and then the lower ones."""
        lanes = [(lane + self.width // 2) % self.width for lane in range(self.width)]
        return self._picked(lanes)

    def paired(self, other: Vector) -> Vector:
        """Twice as wide: each lane of this, beside the same lane of the other."""
        order = _order_of_pairs(self.width)
        return self._picked([each for lane in order for each in (lane, lane + self.width)], other)

    def pairs_added(self) -> Vector:
        """Half as wide again: the sum of each pair, in the lane that `paired` took it from."""
        order = _order_of_pairs(self.width // 2)
        firsts = [2 * order.index(lane) for lane in range(len(order))]
        return self._picked(firsts) + self._picked([first + 1 for first in firsts])

    def _picked(self, lanes: Sequence[int], other: Vector | None = None) -> Vector:
        """Those lanes of this vector, which the other's follow."""
        order = _constant(INT32, tuple(lanes))
        picked = self.code.builder.shuffle_vector(self.ir, (other or self).ir, order)
        return Vector(self.code, picked)

    def shifted_bits(self, places: int) -> Vector:
        """The floats whose bits are these, moved to the left."""
        builder = self.code.builder
        integers = ir.VectorType(INT32, self.width)
        shifted = builder.shl(builder.bitcast(self.ir, integers), integers([places] * self.width))
        return Vector(self.code, builder.bitcast(shifted, self.ir.type))

    def any_reaches(self, limit: Vector) -> Value:
        """NaN counts as reaching it."""
        builder = self.code.builder
        mask = ir.IntType(self.width)
        bits = builder.bitcast(builder.fcmp_unordered(">=", self.ir, limit.ir), mask)
        return Value(self.code, builder.icmp_unsigned("!=", bits, mask(0)))


@cache
def _constant(kind: Any, values: tuple[float, ...]) -> Any:
    """A vector. Each is made once, since llvmlite is slow to make it and to write it."""
    return ir.VectorType(kind, len(values))([kind(value) for value in values])


def _order_of_pairs(width: int) -> list[int]:
    """The lower half of each four lanes, and then the upper halves: x86 does that fastest."""
    return sorted(range(width), key=lambda lane: lane % 4 // 2)


class Pointer(Value):
    """To float32 or int32 values. Offsets count those values, not bytes."""

    unit = FLOAT

    def __add__(self, offset: Int | int) -> Self:
        places = [self.code.number(offset).ir]
        return type(self)(self.code, self.code.builder.gep(self.ir, places, source_etype=self.unit))

    def load(self, width: int) -> Vector:
        """So many floats from here on."""
        return Vector(
            self.code, self.code.builder.load(self.ir, align=4, typ=ir.VectorType(FLOAT, width))
        )

    def broadcast(self, width: int, count: int = 1) -> Vector:
        """So many floats, repeated over all the lanes."""
        return self.load(count)._picked([lane % count for lane in range(width)])

    def store(self, vector: Vector) -> None:
        """The vector's floats from here on."""
        self.code.builder.store(vector.ir, self.ir, align=4)

    def load_index(self) -> Int:
        """One int32."""
        builder = self.code.builder
        return Int(self.code, builder.sext(builder.load(self.ir, typ=INT32), INT64))

    def store_index(self, index: Int) -> None:
        """As one int32."""
        self.code.builder.store(self.code.builder.trunc(index.ir, INT32), self.ir)

    def prefetch(self, level: int) -> None:
        """Start to bring it into that cache. This reads nothing, so any address is safe."""
        for_reading = INT32(0)
        locality = INT32(4 - level)
        data = INT32(1)
        self.code.intrinsic("llvm.prefetch.p0", self.ir, for_reading, locality, data)


class BytePointer(Pointer):
    """To an image's 8-bit values, which are only read."""

    unit = INT8

    def load(self, width: int) -> Vector:
        """So many from here on, as floats."""
        values = self.code.builder.load(self.ir, align=1, typ=ir.VectorType(INT8, width))
        return Vector(self.code, self.code.builder.uitofp(values, ir.VectorType(FLOAT, width)))


class Matrix(NamedTuple):
    """What a kernel gets of a two-dimensional numpy array."""

    start: Pointer
    rows: Int
    columns: Int
    pitch: Int  # from one row to the next

    def at(self, row: Int | int, column: Int | int = 0) -> Pointer:
        """The place of one value."""
        return self.start + self.pitch * row + column


class Variable[V: Value]:
    """A value that a loop changes. LLVM keeps it in registers."""

    def __init__(self, first: V) -> None:
        self.code = first.code
        self.kind = type(first)
        self.type = first.ir.type
        with self.code.builder.goto_entry_block():
            self.slot = self.code.builder.alloca(self.type)
        self.value = first

    @property
    def value(self) -> V:
        """What it holds at this point of the code."""
        return self.kind(self.code, self.code.builder.load(self.slot, typ=self.type))

    @value.setter
    def value(self, new: V) -> None:
        self.code.builder.store(new.ir, self.slot)


class Code:
    """One function that is being emitted. It takes addresses, and returns nothing."""

    def __init__(self, module: ir.Module, name: str, lanes: int, addresses: int = 1) -> None:
        self.function = ir.Function(
            module, ir.FunctionType(ir.VoidType(), [ADDRESS] * addresses), name
        )
        self.function.attributes.add("nounwind")
        self.lanes = lanes
        self.builder = ir.IRBuilder(self.function.append_basic_block())  # for the variables
        self._continue_in(self._block())

    def number(self, value: Int | int) -> Int:
        """A Python int becomes a constant."""
        return value if isinstance(value, Int) else Int(self, INT64(value))

    def constant(self, value: float, width: int) -> Vector:
        """The same float in every lane."""
        return Vector(self, _constant(FLOAT, (float(value),) * width))

    def variable[V: Value](self, first: V) -> Variable[V]:
        """One that starts with this value."""
        return Variable(first)

    def buffer(self, floats: int) -> Pointer:
        """Room on the stack. Windows needs a call of its own for 4 KB or more."""
        with self.builder.goto_entry_block():
            room = self.builder.alloca(FLOAT, floats)
        room.align = 64
        room.type = ADDRESS
        return Pointer(self, room)

    def range(self, stop: Int, step: Int | int = 1) -> Iterator[Int]:
        """A loop from 0. Its body is emitted once."""
        counter = self.variable(self.number(0))
        for _ in self.repeat(lambda: counter.value < stop):
            yield counter.value
            counter.value += step

    def runs(self, stop: Int, length: int) -> Iterator[list[Int]]:
        """A loop from 0 that takes `length` numbers at a time, and the last few singly."""
        counter = self.variable(self.number(0))

        def has_left(count: int) -> Value:
            return stop - counter.value >= count

        for count in sorted({length, 1}, reverse=True):
            for _ in self.repeat(partial(has_left, count)):
                yield [counter.value + offset for offset in range(count)]
                counter.value += count

    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A `while` loop."""
        test, body, after = self._block(), self._block(), self._block()
        self._continue_in(test)
        self.builder.cbranch(condition().ir, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    def cases(self, value: Int, options: Iterable[int]) -> Iterator[int]:
        """The body is emitted for each option, and the one that equals `value` runs."""
        after = self._block()
        switch = self.builder.switch(value.ir, after)
        for option in options:
            switch.add_case(option, block := self._block())
            self.builder.position_at_end(block)
            yield option
            self.builder.branch(after)
        self.builder.position_at_end(after)

    def when(self, condition: Value) -> AbstractContextManager[Any]:
        """An `if`, whose body is that of the `with`."""
        return self.builder.if_then(condition.ir)

    def either(self, condition: Value) -> Iterator[bool]:
        """An `if` and its `else`: the body is emitted for True and for False."""
        with self.builder.if_else(condition.ir) as branches:
            for holds, branch in zip((True, False), branches, strict=True):
                with branch:
                    yield holds

    def intrinsic(self, name: str, *arguments: Any) -> None:
        """Call one of LLVM's own functions that return nothing."""
        signature = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        self.builder.call(self.builder.module.declare_intrinsic(name, fnty=signature), arguments)

    def _block(self) -> Any:
        return self.function.append_basic_block()

    def _continue_in(self, block: Any) -> None:
        self.builder.branch(block)
        self.builder.position_at_end(block)
