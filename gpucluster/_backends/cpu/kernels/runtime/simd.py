"""16-lane SIMD intrinsics for Numba, which LLVM lowers to AVX-512, AVX2 or NEON.

Offsets are flat element indices into a C-contiguous array of any shape, and are not bounds-checked.
A mask is an integer with one bit per lane. An array of uint16 holds float16 bit patterns, and one
of int16 holds bfloat16. A pair is two int16 packed into one float32 word. Arithmetic broadcasts
scalar operands.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
HAS_FLOAT16 = "+f16c" in _FEATURES or _TRIPLE.startswith(("aarch64", "arm64"))
# Accumulators per tile: enough to hide the multiply-add latency without spilling registers.
TILE_ROWS = 8 if "+avx512f" in _FEATURES else 6

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_INTS = ir.VectorType(_I32, LANES)
_MASK = ir.VectorType(ir.IntType(1), LANES)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, type_: Vector) -> None:
        element = manager.lookup(type_.dtype).get_value_type()
        super().__init__(manager, type_, ir.VectorType(element, LANES))


class _Emitter:
    """An IR builder for one intrinsic call. A `position` is the index of a call argument."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.ir = context, builder
        self.types, self.values = signature.args, values
        self.result_type = context.get_value_type(signature.return_type)

    def get_array(self, position: int) -> Any:
        type_ = self.types[position]
        if type_.layout != "C":
            raise TypeError(f"Vector operations need C-contiguous arrays, got {type_}.")
        return self.context.make_array(type_)(self.context, self.ir, self.values[position])

    def get_int64(self, position: int) -> Any:
        return self.context.cast(self.ir, self.values[position], self.types[position], types.int64)

    def make_mask(self, bits: Any) -> Any:
        return self.ir.bitcast(self.ir.trunc(bits, ir.IntType(LANES)), _MASK)

    def get_address(self, position: int) -> Any:
        """Return a pointer into the array at `position`, offset by the next argument."""
        return self.ir.gep(self.get_array(position).data, [self.get_int64(position + 1)])

    def load(self, address: Any, element: Any) -> Any:
        pointer = self.ir.bitcast(address, ir.VectorType(element, LANES).as_pointer())
        return self.ir.load(pointer, align=1)

    def store(self, address: Any, vector: Any) -> None:
        self.ir.store(vector, self.ir.bitcast(address, vector.type.as_pointer()), align=1)

    def shuffle(self, a: Any, b: Any, lanes: list[int]) -> Any:
        return self.ir.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, LANES), lanes))

    def splat(self, scalar: Any) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, LANES), None)
        return self.shuffle(self.ir.insert_element(empty, scalar, _I32(0)), empty, [0] * LANES)

    def call_llvm(self, name: str, *operands: Any) -> Any:
        type_ = operands[0].type
        lanes = f"v{LANES}" if isinstance(type_, ir.VectorType) else ""
        suffix = "f32" if getattr(type_, "element", type_) == ir.FloatType() else "f64"
        signature = ir.FunctionType(type_, [type_] * len(operands))
        function = cgutils.get_or_insert_function(
            self.ir.module, signature, f"llvm.{name}.{lanes}{suffix}"
        )
        return self.ir.call(function, operands)

    def add_pair_products(self, sums: Any, a: Any, b: Any) -> Any:
        """Add to each int32 lane the dot product of two pairs: one instruction on x86."""
        shorts, ints = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
        products = self.ir.mul(*(self.ir.sext(self.ir.bitcast(v, shorts), ints) for v in (a, b)))
        even, odd = (self.shuffle(products, products, [*range(i, 2 * LANES, 2)]) for i in (0, 1))
        return self.ir.add(sums, self.ir.add(even, odd))

    def select_if(self, relation: str, a: Any, b: Any) -> Any:
        return self.ir.select(self.ir.fcmp_ordered(relation, a, b), a, b)

    def convert(self, value: Any, source: Any) -> Any:
        """Convert a scalar or vector of stored data to the intrinsic's result type."""

        def match_shape(element: Any) -> Any:
            is_vector = isinstance(value.type, ir.VectorType)
            return ir.VectorType(element, LANES) if is_vector else element

        if source == types.uint16:
            return self.ir.fpext(
                self.ir.bitcast(value, match_shape(ir.HalfType())), self.result_type
            )
        if source == types.int16:  # bfloat16 is the high half of a float32
            word = match_shape(_I32)
            bits = self.ir.shl(self.ir.zext(value, word), ir.Constant(word, 16))
            single = self.ir.bitcast(bits, match_shape(ir.FloatType()))
            return self.convert(single, types.float32)
        if isinstance(source, types.Integer):
            return (self.ir.sitofp if source.signed else self.ir.uitofp)(value, self.result_type)
        if value.type == self.result_type:
            return value
        return (self.ir.fpext if source.bitwidth == 32 else self.ir.fptrunc)(
            value, self.result_type
        )


def _lower(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """Return the signature and the code generator that `intrinsic` expects."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = emit(_Emitter(context, builder, signature, values), *values)
        return context.get_dummy_value() if result == types.none else value

    return result(*arguments), generate


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(e: _Emitter, *_: Any) -> Any:
        return e.load(e.get_address(0), e.result_type.element)

    return _lower(Vector(array.dtype), (array, offset), emit)


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    if vector.dtype != array.dtype:
        return None
    return _lower(
        types.none, (array, offset, vector), lambda e, *v: e.store(e.get_address(0), v[2])
    )


@intrinsic
def add_to_array(_: Any, array: Any, offset: Any, vector: Any, count: Any) -> Any:
    """Add the first `count` lanes to a float64 array. The other lanes access no memory."""

    def emit(e: _Emitter, *values: Any) -> None:
        type_, address, count = values[2].type, e.get_address(0), e.get_int64(3)

        def call_masked(name: str, result: Any, *operands: Any) -> Any:
            signature = ir.FunctionType(result, [operand.type for operand in operands])
            name = f"llvm.masked.{name}.v{LANES}f64.p0"
            return e.ir.call(cgutils.get_or_insert_function(e.ir.module, signature, name), operands)

        with e.ir.if_else(e.ir.icmp_signed("<", count, _I64(LANES))) as (tail, full):
            with tail:
                pointer = e.ir.bitcast(address, type_.as_pointer())
                mask = e.make_mask(e.ir.sub(e.ir.shl(_I64(1), count), _I64(1)))
                target = pointer, _I32(8), mask
                old = call_masked("load", type_, *target, ir.Constant(type_, None))
                call_masked("store", ir.VoidType(), e.ir.fadd(old, values[2]), *target)
            with full:
                e.store(address, e.ir.fadd(e.load(address, type_.element), values[2]))

    return _lower(types.none, (array, offset, vector, count), emit)


@intrinsic
def load_as(_: Any, array: Any, offset: Any, like: Any) -> Any:
    """Load stored data as the type of the scalar `like`. Lanes past the array's end are zero."""

    def emit(e: _Emitter, *_: Any) -> Any:
        element = e.context.get_data_type(array.dtype)
        address = e.get_address(0)
        remaining = e.ir.sub(e.get_array(0).nitems, e.get_int64(1))
        source = cgutils.alloca_once_value(e.ir, address)
        with cgutils.if_unlikely(e.ir, e.ir.icmp_signed("<", remaining, _I64(LANES))):
            padded = cgutils.alloca_once(e.ir, element, size=LANES)
            e.store(padded, ir.Constant(ir.VectorType(element, LANES), None))
            cgutils.raw_memcpy(e.ir, padded, address, remaining, array.dtype.bitwidth // 8)
            e.ir.store(padded, source)
        return e.convert(e.load(e.ir.load(source), element), array.dtype)

    return _lower(Vector(like), (array, offset, like), emit)


@intrinsic
def to_float64(_: Any, value: Any) -> Any:
    """Convert one stored value to float64."""
    return _lower(types.float64, (value,), lambda e, v: e.convert(v, value))


@intrinsic
def to_float32(_: Any, vector: Any) -> Any:
    """Round a vector to float32."""
    return _lower(Vector(types.float32), (vector,), lambda e, v: e.convert(v, vector.dtype))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    return _lower(Vector(value), (value,), lambda e, v: e.splat(v))


@intrinsic
def get_lane(_: Any, vector: Any, index: Any) -> Any:
    return _lower(vector.dtype, (vector, index), lambda e, v, i: e.ir.extract_element(v, i))


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    def emit(e: _Emitter, *_: Any) -> None:
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(e.ir.module, signature, "llvm.prefetch.p0")
        address = e.ir.bitcast(e.get_address(0), cgutils.voidptr_t)
        e.ir.call(function, [address, _I32(0), _I32(3), _I32(1)])

    return _lower(types.none, (array, offset), emit)


def _lower_elementwise(emit: Callable[..., Any], *operands: Any, result: Any = None) -> Any:
    """Type an operation on vectors and scalars of one dtype. Scalars are broadcast."""
    vectors = [type_ for type_ in operands if isinstance(type_, Vector)]
    if len({getattr(type_, "dtype", type_) for type_ in operands}) > 1:
        return None

    def emit_broadcast(e: _Emitter, *values: Any) -> Any:
        pairs = zip(values, operands, strict=True)
        return emit(
            e, *(e.splat(v) if vectors and type_ not in vectors else v for v, type_ in pairs)
        )

    return _lower(result or (vectors or operands)[0], operands, emit_broadcast)


def _define_unary(name: str) -> Any:
    return intrinsic(lambda _, a: _lower_elementwise(lambda e, v: e.call_llvm(name, v), a))


def _define_binary(emit: Callable[..., Any], result: Any = None) -> Any:
    return intrinsic(lambda _, a, b: _lower_elementwise(emit, a, b, result=result))


def _define_comparison(relation: str) -> Any:
    def emit(e: _Emitter, a: Any, b: Any) -> Any:
        bits = e.ir.bitcast(e.ir.fcmp_ordered(relation, a, b), ir.IntType(LANES))
        return e.ir.zext(bits, _I64)

    return _define_binary(emit, types.int64)


def _define_operator(symbol: Any, instruction: str) -> None:
    def emit(e: _Emitter, a: Any, b: Any) -> Any:
        return getattr(e.ir, instruction)(a, b)

    @type_callable(symbol)
    def make_typer(context: Any) -> Any:
        def infer_type(a: Any, b: Any) -> Any:
            typed = _lower_elementwise(emit, a, b) if Vector in (type(a), type(b)) else None
            return typed and typed[0].return_type

        return infer_type

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _lower_elementwise(emit, *signature.args)[1](context, builder, signature, values)

    for operands in ((Vector, Vector), (Vector, types.Float), (types.Float, Vector)):
        lower_builtin(symbol, *operands)(lower)


sqrt, rint = _define_unary("sqrt"), _define_unary("rint")
minimum = _define_binary(lambda e, a, b: e.select_if("<", a, b))
maximum = _define_binary(lambda e, a, b: e.select_if(">", a, b))
less = _define_comparison("<")
less_equal = _define_comparison("<=")
_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _lower_elementwise(lambda e, *operands: e.call_llvm("fmuladd", *operands), a, b, c)


@intrinsic
def select(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    def emit(e: _Emitter, _: Any, a: Any, b: Any) -> Any:
        return e.ir.select(e.make_mask(e.get_int64(0)), a, b)

    return _lower(if_true, (mask, if_true, if_false), emit)


@intrinsic
def find_first_lane(_: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit of a non-zero mask."""
    return _lower(types.int64, (mask,), lambda e, _: e.ir.cttz(e.get_int64(0), cgutils.true_bit))


@intrinsic
def store_lane_indices(_: Any, array: Any, offset: Any, mask: Any, base: Any) -> Any:
    """Store `base` + the index of each set lane in a uint32 array, and return their count.

    The array must have room for 16 values.
    """

    def emit(e: _Emitter, *_: Any) -> Any:
        indices = e.ir.add(e.splat(e.ir.trunc(e.get_int64(3), _I32)), _INTS([*range(LANES)]))
        signature = ir.FunctionType(_INTS, [_INTS, _MASK, _INTS])
        name = f"llvm.experimental.vector.compress.v{LANES}i32"
        function = cgutils.get_or_insert_function(e.ir.module, signature, name)
        operands = indices, e.make_mask(e.get_int64(2)), _INTS(ir.Undefined)
        e.store(e.get_address(0), e.ir.call(function, operands))
        return e.ir.ctpop(e.get_int64(2))

    return _lower(types.int64, (array, offset, mask, base), emit)


def _define_reduction(combine: Callable[..., Any]) -> Any:
    def emit(e: _Emitter, vector: Any) -> Any:
        for half in (8, 4, 2, 1):
            vector = combine(e, vector, e.shuffle(vector, vector, [i ^ half for i in range(LANES)]))
        return e.ir.extract_element(vector, _I32(0))

    @intrinsic
    def reduce(_: Any, vector: Any) -> Any:
        return _lower(vector.dtype, (vector,), emit)

    return reduce


reduce_min = _define_reduction(lambda e, a, b: e.select_if("<", a, b))
reduce_sum = _define_reduction(lambda e, a, b: e.ir.fadd(a, b))


def _exchange_lanes(e: _Emitter, a: Any, b: Any, step: int) -> tuple[Any, Any]:
    """Swap the lanes of `a` whose index has the bit `step` with those of `b` that lack it."""
    low = [LANES + j - step if j & step else j for j in range(LANES)]
    high = [LANES + j if j & step else j + step for j in range(LANES)]
    return e.shuffle(a, b, low), e.shuffle(a, b, high)


@intrinsic
def reduce_row_minima(_: Any, array: Any, offset: Any, subtrahend: Any) -> Any:
    """Return, in lane i, the minimum of the i-th vector from `offset` minus `subtrahend`."""

    def emit(e: _Emitter, *values: Any) -> Any:
        addresses = (e.ir.gep(e.get_address(0), [_I64(LANES * i)]) for i in range(LANES))
        rows = [e.ir.fsub(e.load(row, e.result_type.element), values[2]) for row in addresses]
        for step in (8, 4, 2, 1):
            pairs = [_exchange_lanes(e, rows[i], rows[i + step], step) for i in range(step)]
            rows = [e.select_if("<", *pair) for pair in pairs]
        return rows[0]

    return _lower(subtrahend, (array, offset, subtrahend), emit)


@intrinsic
def transpose_tile(
    _: Any, out: Any, offset: Any, rows: Any, indices: Any, first: Any, column: Any
) -> Any:
    """Store the transpose of the 16 x 16 tile `rows[indices[first:], column:]` at `offset`."""

    def emit(e: _Emitter, *_: Any) -> None:
        matrix, vectors = e.get_array(2), []
        stride = e.ir.extract_value(matrix.shape, 1)
        for i in range(LANES):
            row = e.ir.load(e.ir.gep(e.get_address(3), [_I64(i)]))
            start = e.ir.add(e.ir.mul(e.ir.zext(row, _I64), stride), e.get_int64(5))
            vectors.append(e.load(e.ir.gep(matrix.data, [start]), ir.FloatType()))
        for step in (8, 4, 2, 1):
            for i in (i for i in range(LANES) if not i & step):
                a, b = vectors[i], vectors[i + step]
                vectors[i], vectors[i + step] = _exchange_lanes(e, a, b, step)
        for i, vector in enumerate(vectors):
            e.store(e.ir.gep(e.get_address(0), [_I64(LANES * i)]), vector)

    return _lower(types.none, (out, offset, rows, indices, first, column), emit)


@intrinsic
def store_pairs(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Store 16 integer-valued lanes as 8 pairs, or as many as fit before the array's end."""

    def emit(e: _Emitter, *values: Any) -> None:
        address, ints = e.get_address(0), e.ir.fptosi(values[2], _INTS)
        shorts = e.ir.trunc(ints, ir.VectorType(ir.IntType(16), LANES))
        remaining = e.ir.sub(e.get_array(0).nitems, e.get_int64(1))
        is_tail = e.ir.icmp_signed("<", remaining, _I64(LANES // 2))
        with e.ir.if_else(is_tail, False) as (tail, full):
            with tail:
                source = e.ir.bitcast(cgutils.alloca_once_value(e.ir, shorts), address.type)
                cgutils.raw_memcpy(e.ir, address, source, remaining, 4)
            with full:
                e.store(address, shorts)

    return _lower(types.none, (array, offset, vector), emit)


@intrinsic
def multiply_tile(
    _: Any, panel: Any, offset: Any, rows: Any, indices: Any, first: Any, words: Any
) -> Any:
    """Return the dot products of a panel's 16 columns with TILE_ROWS rows, one vector per row.

    The panel starts at `offset`. Row r is `rows[indices[first + r]]`, or `rows[first + r]` if
    `indices` is None. The pairs in `range(*words)` are multiplied exactly, in int32.
    """

    def emit(e: _Emitter, *values: Any) -> Any:
        matrix, columns = e.get_array(2), e.get_address(0)
        stride = e.ir.extract_value(matrix.shape, 1)
        starts = []
        for r in range(TILE_ROWS):
            row = e.ir.add(e.get_int64(4), _I64(r))
            if indices != types.none:
                row = e.ir.zext(e.ir.load(e.ir.gep(e.get_array(3).data, [row])), _I64)
            starts.append(e.ir.gep(matrix.data, [e.ir.mul(row, stride)]))
        sums = [cgutils.alloca_once_value(e.ir, ir.Constant(_INTS, None)) for _ in range(TILE_ROWS)]
        start, stop = cgutils.unpack_tuple(e.ir, values[5])
        with cgutils.for_range(e.ir, stop, start) as loop:
            column = e.load(e.ir.gep(columns, [e.ir.mul(loop.index, _I64(LANES))]), _I32)
            for row, accumulator in zip(starts, sums, strict=True):
                pair = e.ir.bitcast(e.ir.gep(row, [loop.index]), _I32.as_pointer())
                factor = e.splat(e.ir.load(pair))
                e.ir.store(e.add_pair_products(e.ir.load(accumulator), column, factor), accumulator)
        floats = [e.ir.sitofp(e.ir.load(total), e.result_type.element) for total in sums]
        return cgutils.pack_array(e.ir, floats)

    arguments = (panel, offset, rows, indices, first, words)
    return _lower(types.UniTuple(Vector(panel.dtype), TILE_ROWS), arguments, emit)
