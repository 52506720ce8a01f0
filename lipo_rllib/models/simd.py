"""A Numba type for 64 float32 values, which LLVM keeps in the vector registers of any CPU.

Numba alone would keep an accumulator of this size in memory. Every `array` here is `[row, column]` float32,
with adjacent columns, and no index is checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANE_COUNT = 64
_FLOATS = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INDEX = ir.IntType(32)
_INDICES = ir.VectorType(_INDEX, LANE_COUNT)
_BITS = ir.IntType(LANE_COUNT)
_ZEROS = ir.Constant(_FLOATS, None)

# Callers omit `typing_context`, which Numba's annotations do not express.
_define_intrinsic: Callable[..., Any] = intrinsic
Overload = tuple[Any, Callable[..., Any]]


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: LanesType) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_LANES = LanesType()


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return the address of `array[row, column]`, which are the first three `arguments`."""
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, arguments[0])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, list(arguments[1:3]))
    return builder.bitcast(pointer, _FLOATS.as_pointer())


def _broadcast_scalar(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, LANE_COUNT)(None), value, _INDEX(0))
    return builder.shuffle_vector(vector, vector, _INDICES(None))


@_define_intrinsic
def fill_lanes(typing_context: Any, value: Any) -> Overload:
    """Return `value` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _broadcast_scalar(builder, arguments[0])

    return _LANES(types.float32), generate_code


@_define_intrinsic
def load_lanes(typing_context: Any, array: Any, row: Any, column: Any) -> Overload:
    """Return the LANE_COUNT values from `array[row, column]` on."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, arguments), align=4)

    return _LANES(array, types.intp, types.intp), generate_code


@_define_intrinsic
def load_first_lanes(typing_context: Any, array: Any, row: Any, column: Any, count: Any) -> Overload:
    """Return `count` values from `array[row, column]` on, and then zeros. No other memory is read."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_pointer(context, builder, signature, arguments)
        mask = builder.icmp_signed(
            "<", _INDICES(list(range(LANE_COUNT))), _broadcast_scalar(builder, arguments[3])
        )
        operands = [pointer, _INDEX(4), mask, _ZEROS]  # 4 is the alignment
        function_type = ir.FunctionType(_FLOATS, [operand.type for operand in operands])
        name = f"llvm.masked.load.v{LANE_COUNT}f32.p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), operands)

    return _LANES(array, types.intp, types.intp, types.int32), generate_code


@_define_intrinsic
def store_lanes(typing_context: Any, array: Any, row: Any, column: Any, lanes: Any) -> Overload:
    """Write `lanes` from `array[row, column]` on."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[3], _get_pointer(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, _LANES), generate_code


@_define_intrinsic
def multiply_add(typing_context: Any, first: Any, second: Any, addends: Any) -> Overload:
    """Return `first * second + addends`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        products = builder.fmul(arguments[0], arguments[1], flags=["contract"])
        return builder.fadd(arguments[2], products, flags=["contract"])

    return _LANES(_LANES, _LANES, _LANES), generate_code


@_define_intrinsic
def sum_lanes(typing_context: Any, lanes: Any) -> Overload:
    """Return the sum of all lanes, by adding halves."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = arguments[0]
        while size := values.type.count // 2:
            halves = [ir.VectorType(_INDEX, size)(list(range(start, start + size))) for start in (0, size)]
            values = builder.fadd(*(builder.shuffle_vector(values, values, half) for half in halves))
        return builder.extract_element(values, _INDEX(0))

    return types.float32(_LANES), generate_code


@_define_intrinsic
def select_where_positive(typing_context: Any, conditions: Any, lanes: Any, others: Any) -> Overload:
    """Return `lanes`, with `others` where `conditions` is at most 0. A condition of NaN keeps its lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", arguments[0], _ZEROS), arguments[2], arguments[1])

    return _LANES(_LANES, _LANES, _LANES), generate_code


@_define_intrinsic
def get_nonzero_bits(typing_context: Any, lanes: Any) -> Overload:
    """Return a uint64 whose bit i is set unless lane i is 0."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fcmp_unordered("!=", arguments[0], _ZEROS), _BITS)

    return types.uint64(_LANES), generate_code


@_define_intrinsic
def find_lowest_bit(typing_context: Any, bits: Any) -> Overload:
    """Return the index of the lowest set bit of a uint64 that is not 0."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.intp(types.uint64), generate_code
