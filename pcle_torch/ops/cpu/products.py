"""A few rows times a table of words, inside a compiled loop: in float32, or exactly in int16.

For int16, each 32-bit lane holds two neighbouring numbers. x86 multiplies such pairs and adds both
products in one instruction, at twice float32's rate. Nothing here checks bounds.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pcle_torch.ops.cpu.lanes import INT, INTS, WIDTH, call, repeated
from pcle_torch.ops.cpu.running import Array, aligned

ROWS = 4

_X86 = [("avx512bw", "avx512.pmaddw.d.512", 16), ("avx2", "avx2.pmadd.wd", 8)]


def as_table(words: Array, bias: Array, beyond: float) -> tuple[Array, Array]:
    """(K, length) words as (groups, length, WIDTH), and their bias, filled up with `beyond`."""
    (count, length), spare = words.shape, -len(words) % WIDTH
    padded = np.zeros((count + spare, length), words.dtype)
    padded[:count] = words
    table = aligned(padded.reshape(-1, WIDTH, length).transpose(0, 2, 1))
    return table, np.concatenate([bias, np.full(spare, beyond, bias.dtype)])


def _has(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def _picked(builder: Any, a: Any, b: Any, places: Any) -> Any:
    places = list(places)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(INT, len(places)), places))


def _add_products(context: Any, builder: Any, total: Any, a: Any, b: Any) -> Any:
    """total + a·b. In whole numbers, that is the low halves' product and the high halves'."""
    if total.type != INTS:
        return call(builder, f"fmuladd.v{WIDTH}f32", total.type, a, b, total)
    if _has(context, "avx512vnni"):  # as assembly, or LLVM splits it in two and halves the speed
        binding.initialize_native_asmparser()
        kind = ir.FunctionType(INTS, [INTS] * 3)
        return builder.asm(kind, "vpdpwssd $3, $2, $0", "=v,0,v,v", [total, a, b], False)
    for feature, name, width in _X86:
        if _has(context, feature):
            halves, sums = ir.VectorType(ir.IntType(16), 2 * width), ir.VectorType(INT, width)
            parts = []
            for start in range(0, WIDTH, width):
                own = (_picked(builder, x, x, range(start, start + width)) for x in (a, b))
                pairs = (builder.bitcast(x, halves) for x in own)
                parts.append(call(builder, f"x86.{name}", sums, *pairs))
            return builder.add(total, _picked(builder, parts[0], parts[-1], range(WIDTH)))
    shift = ir.Constant(INTS, [16] * WIDTH)
    low = (builder.ashr(builder.shl(x, shift), shift) for x in (a, b))
    high = (builder.ashr(x, shift) for x in (a, b))
    return builder.add(total, builder.add(builder.mul(*low), builder.mul(*high)))


def _opened(context: Any, builder: Any, kind: Any, array: Any) -> tuple[Any, list[Any]]:
    """An array's data and shape."""
    opened = context.make_array(kind)(context, builder, array)
    return opened.data, cgutils.unpack_tuple(builder, opened.shape)


def _tile(context: Any, builder: Any, arrays: Any, count: Any, first: Any, groups: int) -> None:
    """All rows against `groups` groups from `first` on, with ROWS × `groups` sums in registers."""
    (rows, _), (table, (every, length, _)), (bias, _), (out, _) = arrays
    index = length.type
    kind = ir.VectorType(builder.load(bias).type, WIDTH)

    def lanes(data: Any, row: Any, width: Any, column: Any) -> Any:
        offset = builder.mul(builder.add(builder.mul(row, width), column), index(WIDTH))
        return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())

    def read(*place: Any) -> Any:
        return builder.load(lanes(*place), align=1, typ=kind)

    own = [builder.add(first, index(group)) for group in range(groups)]
    with cgutils.for_range_slice(builder, index(0), count, index(ROWS)) as (top, _):
        numbers = [builder.add(top, index(row)) for row in range(ROWS)]
        starts = [read(bias, group, index(1), index(0)) for group in own]
        sums = [[cgutils.alloca_once_value(builder, start) for start in starts] for _ in numbers]
        with cgutils.for_range(builder, length) as loop:
            columns = [read(table, group, length, loop.index) for group in own]
            for row, totals in zip(numbers, sums, strict=True):
                place = builder.add(builder.mul(row, length), loop.index)
                value = repeated(builder, builder.load(builder.gep(rows, [place])))
                for column, total in zip(columns, totals, strict=True):
                    added = _add_products(context, builder, builder.load(total), value, column)
                    builder.store(added, total)
        for row, totals in zip(numbers, sums, strict=True):
            for group, total in zip(own, totals, strict=True):
                builder.store(builder.load(total), lanes(out, row, every, group), align=1)


def _products(_: Any, rows: Any, table: Any, bias: Any, out: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        arrays = [_opened(context, builder, signature.args[i], args[i]) for i in range(4)]
        groups, most = arrays[1][1][0], 4 if _has(context, "avx512f") else 1  # by its registers
        index = groups.type
        rest = builder.urem(groups, index(most))
        whole = builder.sub(groups, rest)
        with cgutils.for_range_slice(builder, index(0), whole, index(most)) as (first, _):
            _tile(context, builder, arrays, args[4], first, most)
        for size in range(1, most):
            with builder.if_then(builder.icmp_signed("==", rest, index(size))):
                _tile(context, builder, arrays, args[4], whole, size)

    kinds = {(array.dtype, array.layout) for array in (rows, table, bias, out)}
    if kinds in ({(types.float32, "C")}, {(types.int32, "C")}):
        return types.none(rows, table, bias, out, types.intp), emit
    return None


def _first_smallest(_: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, (size,) = _opened(context, builder, values, args[0])
        most, lanes = ir.Constant(INTS, [2**31 - 1] * WIDTH), ir.Constant(INTS, [*range(WIDTH)])
        least, where = (cgutils.alloca_once_value(builder, x) for x in (most, lanes))
        with cgutils.for_range_slice(builder, size.type(0), size, size.type(WIDTH)) as (start, _):
            address = builder.bitcast(builder.gep(data, [start]), INTS.as_pointer())
            value = builder.load(address, align=1, typ=INTS)
            first = builder.trunc(start, INT)
            less = builder.icmp_signed("<", value, builder.load(least))
            for kept, new in (least, value), (where, builder.add(lanes, repeated(builder, first))):
                builder.store(builder.select(less, new, builder.load(kept)), kept)
        name = f"vector.reduce.smin.v{WIDTH}i32"
        smallest = repeated(builder, call(builder, name, INT, builder.load(least)))
        ties = builder.icmp_signed("==", builder.load(least), smallest)
        return call(builder, name, INT, builder.select(ties, builder.load(where), most))

    return (types.int32(values), emit) if values == types.int32[::1] else None


products = intrinsic(_products)
"""`products(rows, table, bias, out, count)`: out = rows·wordsᵀ + bias, with `as_table`'s arrays.

It reads and writes `count` rows, rounded up to a multiple of ROWS."""
first_smallest = intrinsic(_first_smallest)
"""Where the least of some int32 values first stands. Their number is a multiple of WIDTH."""
