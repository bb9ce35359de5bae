"""Sixteen float32 numbers as one value in a compiled loop, so that it need not hope for SIMD.

LLVM splits them to suit the processor. They take + − * / with each other and with numbers, and
`lanes[i]` reads one. Nothing here checks bounds, and offsets count through a C-ordered array.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from pcle_torch.ops.cpu.running import Array, inlined

WIDTH = 16

INT = ir.IntType(32)
_REALS, INTS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(INT, WIDTH)


class _Lanes(types.Type):  # type: ignore[misc]
    pass


_LANES = _Lanes("Lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _REALS)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Build a call of one of LLVM's own functions."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), args)


def repeated(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, WIDTH), ir.Undefined)
    first = builder.insert_element(empty, value, INT(0))
    return builder.shuffle_vector(first, empty, ir.Constant(INTS, None))


def _as_lanes(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    return [
        x if kind == _LANES else repeated(builder, context.cast(builder, x, kind, types.float32))
        for x, kind in zip(args, signature.args, strict=True)
    ]


def _lanewise(build: Callable[..., Any], count: int, result: Any = _LANES) -> Any:
    """A function of `count` lanes or numbers, from one that builds its instructions."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, *_as_lanes(context, builder, signature, args))

    typers = {
        1: lambda _, a: (result(a), emit),
        2: lambda _, a, b: (result(a, b), emit),
        4: lambda _, a, b, c, d: (result(a, b, c, d), emit),
    }
    return intrinsic(typers[count])


def _llvm(name: str) -> Callable[..., Any]:
    return lambda builder, value: call(builder, f"{name}.v{WIDTH}f32", _REALS, value)


def _if_less(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), yes, no)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return _if_less(builder, a, b, a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return _if_less(builder, b, a, a, b)


def _folded(combine: Callable[..., Any]) -> Callable[..., Any]:
    def build(builder: Any, value: Any) -> Any:
        for half in (8, 4, 2, 1):
            partners = ir.Constant(INTS, [lane ^ half for lane in range(WIDTH)])
            value = combine(builder, value, builder.shuffle_vector(value, value, partners))
        return builder.extract_element(value, INT(0))

    return build


def _power_of_two(builder: Any, whole: Any) -> Any:
    exponent = builder.add(builder.fptosi(whole, INTS), ir.Constant(INTS, [127] * WIDTH))
    return builder.bitcast(builder.shl(exponent, ir.Constant(INTS, [23] * WIDTH)), _REALS)


splat = _lanewise(lambda _, value: value, 1)
"""A number in every lane."""
absolute = _lanewise(_llvm("fabs"), 1)
floor = _lanewise(_llvm("floor"), 1)
sqrt = _lanewise(_llvm("sqrt"), 1)
power_of_two = _lanewise(_power_of_two, 1)
"""2ⁿ for whole n from −126 to 127."""
if_less = _lanewise(_if_less, 4)
"""`if_less(a, b, yes, no)` is `yes` where a < b, and `no` elsewhere, also where either is NaN."""
minimum = _lanewise(_smaller, 2)
"""Where either is NaN, this and `maximum` give the second."""
maximum = _lanewise(_larger, 2)
total = _lanewise(_folded(lambda builder, a, b: builder.fadd(a, b)), 1, types.float32)
smallest = _lanewise(_folded(_smaller), 1, types.float32)
largest = _lanewise(_folded(_larger), 1, types.float32)


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), WIDTH)
        address = _address(context, builder, signature, args, stored)
        value = builder.load(address, align=1, typ=stored)
        return value if array.dtype == types.float32 else builder.uitofp(value, _REALS)

    if array.layout == "C" and array.dtype in (types.float32, types.uint8, types.boolean):
        return _LANES(array, offset), emit
    return None


def _store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        whole = array.dtype == types.int32
        value = builder.fptosi(args[2], INTS) if whole else args[2]
        builder.store(value, _address(context, builder, signature, args, value.type), align=1)

    if array.layout == "C" and array.dtype in (types.float32, types.int32) and value == _LANES:
        return types.none(array, offset, value), emit
    return None


def _lane(_: Any, lanes: Any, index: Any) -> Any:
    return types.float32(lanes, index), lambda _, builder, __, args: builder.extract_element(*args)


load = intrinsic(_load)
"""`load(array, offset)`: sixteen elements of a float32, uint8 or bool array."""
store = intrinsic(_store)
"""`store(array, offset, lanes)`, into float32 or, rounding towards 0, into int32."""
_read_lane = intrinsic(_lane)


@inlined
def store_narrowed(array: Array, offset: int, rows: Array, count: int, width: int) -> None:
    """Store the first `width` lanes, 8 or 16, of each of `count` rows, one after the other."""
    for row in range(count - 1):  # the next row overwrites the spare lanes
        store(array, offset + row * width, load(rows, row * WIDTH))
    flat = array.reshape(-1)
    for lane in range(width if count else 0):
        flat[offset + (count - 1) * width + lane] = rows[(count - 1) * WIDTH + lane]


def _add_operator(instruction: str, *operators: Any) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FUSE), 2)
    for each in operators:
        overload(each, jit_options=_INLINE)(
            lambda a, b: (lambda a, b: apply(a, b)) if _LANES in (a, b) else None
        )


_FUSE, _INLINE = ("contract",), {"forceinline": True}
_add_operator("fadd", operator.add, operator.iadd)
_add_operator("fsub", operator.sub, operator.isub)
_add_operator("fmul", operator.mul, operator.imul)
_add_operator("fdiv", operator.truediv, operator.itruediv)
overload(operator.getitem, jit_options=_INLINE)(
    lambda a, b: (lambda a, b: _read_lane(a, b)) if a == _LANES else None
)


def _transpose(_: Any, source: Any, offset: Any, stride: Any, target: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def address(array: Any, start: Any, step: Any, row: int) -> Any:
            data = context.make_array(source)(context, builder, array).data
            at = builder.add(start, builder.mul(step, step.type(row)))
            return builder.bitcast(builder.gep(data, [at]), _REALS.as_pointer())

        rows = [
            builder.load(address(args[0], args[1], args[2], row), align=1, typ=_REALS)
            for row in range(WIDTH)
        ]
        half = WIDTH // 2
        zips = [[start + i // 2 + i % 2 * WIDTH for i in range(WIDTH)] for start in (0, half)]
        for _ in range(4):  # each round zips the upper rows with the lower
            rows = [
                builder.shuffle_vector(rows[i], rows[i + half], ir.Constant(INTS, order))
                for i in range(half)
                for order in zips
            ]
        for row, value in enumerate(rows):
            builder.store(value, address(args[3], args[4], args[4].type(WIDTH), row), align=1)

    if source == target and source.layout == "C" and source.dtype == types.float32:
        return types.none(source, types.intp, types.intp, target, types.intp), emit
    return None


def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        call(builder, "prefetch.p0", ir.VoidType(), address, INT(0), INT(2), INT(1))

    return types.none(array, offset), emit


transpose = intrinsic(_transpose)
"""`transpose(source, offset, stride, target, place)`: the columns of a 16×16 block, end to end."""
prefetch = intrinsic(_prefetch)
"""`prefetch(array, offset)` asks for an element's cache line. The offset may be out of bounds."""


def _gather(_: Any, array: Any, offsets: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        long, flags = ir.IntType(64), ir.VectorType(ir.IntType(1), WIDTH)
        steps = builder.sext(builder.fptosi(args[1], INTS), ir.VectorType(long, WIDTH))
        first = repeated(builder, data)
        places = builder.gep(first, [steps], source_etype=ir.FloatType())
        places.type = first.type  # llvmlite does not know that a vector of pointers gives one
        name, every = f"masked.gather.v{WIDTH}f32.v{WIDTH}p0", ir.Constant(flags, [1] * WIDTH)
        return call(builder, name, _REALS, places, INT(4), every, ir.Constant(_REALS, None))

    if array.layout == "C" and array.dtype == types.float32 and offsets == _LANES:
        return _LANES(array, offsets), emit
    return None


gather = intrinsic(_gather)
"""`gather(array, offsets)`: the elements of a float32 array at sixteen whole offsets, up to 2²⁴."""
