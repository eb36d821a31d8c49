"""Eight numbers at a time, inside compiled kernels.

numba does not vectorise `exp`, `log` or short loops. A `Lanes` value is eight doubles in one SIMD register:
eight rows of a batch, or eight chains. It supports + − × ÷ and comparisons, with other lanes or with plain
numbers, so a kernel reads like scalar code. LLVM splits it to fit any processor. Lanes never affect each other.

    for row in range(0, theta.shape[1], WIDTH):
        store(out, row, exp(-load(theta, (0, row)) * time))
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

intrinsic: Callable[..., Any] = extending.intrinsic  # to a type checker, the result takes any arguments

WIDTH = 8
Lanes: TypeAlias = Any
Stream: TypeAlias = NDArray[np.uint64]

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
_FUSE = ("contract",)


class _VectorType(types.Type):
    def __init__(self, name: str) -> None:
        super().__init__(name)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        # Masks are integers, since a vector of single bits has no agreed layout in memory.
        super().__init__(manager, vector, _DOUBLES if vector.name == "lanes" else _INTEGERS)


_lanes, _mask = _VectorType("lanes"), _VectorType("mask")


def _real(value: float) -> ir.Constant:
    return ir.Constant(_DOUBLES, [value] * WIDTH)


def _whole(value: int) -> ir.Constant:
    return ir.Constant(_INTEGERS, [value] * WIDTH)


def _widen(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A plain number, copied into every lane."""
    if not isinstance(kind, types.Number | types.Boolean):
        return value
    first = ir.Constant(ir.IntType(32), 0)
    single = builder.insert_element(_real(0.0), context.cast(builder, value, kind, types.float64), first)
    return builder.shuffle_vector(single, single, ir.Constant(ir.VectorType(first.type, WIDTH), [0] * WIDTH))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_widen(context, builder, *pair) for pair in zip(signature.args, values, strict=True)))

    return lower


def _define(function: Any, emit: Callable[..., Any], result: Any, *signatures: tuple[Any, ...]) -> None:
    def accepts(kinds: tuple[Any, ...]) -> Any:
        general = tuple(types.Number if isinstance(kind, types.Number) else kind for kind in kinds)
        return result if general in signatures else None

    typers: dict[int, Any] = {1: lambda a: accepts((a,)), 2: lambda a, b: accepts((a, b))}
    type_callable(function)(lambda context: typers[len(signatures[0])])
    for signature in signatures:
        lower_builtin(function, *signature)(_lowering(emit))


def _instruction(name: str, **options: Any) -> Callable[..., Any]:
    return lambda builder, *values: getattr(builder, name)(*values, **options)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.sext(builder.fcmp_ordered(symbol, a, b), _INTEGERS)


_MIXED = ((_lanes, _lanes), (_lanes, types.Number), (types.Number, _lanes))
for _name, _opcode in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), _instruction(_opcode, flags=_FUSE), _lanes, *_MIXED)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _name), _comparison(_symbol), _mask, *_MIXED)
for _name, _opcode in {"and_": "and_", "iand": "and_", "or_": "or_", "ior": "or_"}.items():
    _define(getattr(operator, _name), _instruction(_opcode), _mask, (_mask, _mask))
_define(operator.invert, _instruction("not_"), _mask, (_mask,))
_define(operator.neg, lambda builder, a: builder.fsub(_real(-0.0), a), _lanes, (_lanes,))


def _call(builder: Any, name: str, value: Any) -> Any:
    declared = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_DOUBLES, [_DOUBLES]), f"llvm.{name}.v{WIDTH}f64"
    )
    return builder.call(declared, [value])


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=_FUSE), c, flags=_FUSE)


def _polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    """Σ coefficients[k] · x^k, summed in pairs (Estrin), which keeps the chain of dependent steps short."""
    terms = [_real(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [_multiply_add(builder, high, x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], builder.fmul(x, x)
    return terms[0]


def _replace(builder: Any, x: Any, symbol: str, bound: float, by: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(symbol, x, _real(bound)), by, otherwise)


_ROUNDER = 1.5 * 2**52  # adding this leaves the nearest integer in a double's low bits


def _exp(builder: Any, x: Any) -> Any:
    """exp x = 2^n · exp r, with |r| ≤ ½ log 2."""
    shifted = _multiply_add(builder, x, _real(1 / math.log(2)), _real(_ROUNDER))
    n = builder.fsub(shifted, _real(_ROUNDER))
    r = _multiply_add(builder, n, _real(-math.log(2)), x)
    power = builder.shl(builder.add(builder.bitcast(shifted, _INTEGERS), _whole(1023)), _whole(52))
    value = builder.fmul(
        _polynomial(builder, r, [1 / math.factorial(k) for k in range(12)]), builder.bitcast(power, _DOUBLES)
    )
    return _replace(builder, x, "<", -708.0, _real(0.0), _replace(builder, x, ">", 709.0, _real(math.inf), value))


def _log(builder: Any, x: Any) -> Any:
    """log x = n log 2 + 2 artanh((m − 1) / (m + 1)), with m between √½ and √2. Subnormal x counts as zero."""
    bits = builder.bitcast(x, _INTEGERS)
    n = builder.ashr(builder.sub(bits, _whole(int(np.float64(0.5**0.5).view(np.int64)))), _whole(52))
    m = builder.bitcast(builder.sub(bits, builder.shl(n, _whole(52))), _DOUBLES)
    s = builder.fdiv(builder.fsub(m, _real(1.0)), builder.fadd(m, _real(1.0)))
    series = builder.fmul(s, _polynomial(builder, builder.fmul(s, s), [2 / (2 * k + 1) for k in range(9)]))
    exponent = builder.sitofp(builder.trunc(n, ir.VectorType(ir.IntType(32), WIDTH)), _DOUBLES)
    value = _replace(builder, x, "<", math.inf, _multiply_add(builder, exponent, _real(math.log(2)), series), x)
    value = _replace(builder, x, "<", float(np.finfo(float).tiny), _real(-math.inf), value)
    return _replace(builder, x, "<", 0.0, _real(math.nan), value)


def _unary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, a: (_lanes(a), _lowering(emit)))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, a, b: (_lanes(a, b), _lowering(emit)))


full = _unary(lambda builder, a: a)
exp = _unary(_exp)
log = _unary(_log)
sqrt = _unary(lambda builder, a: _call(builder, "sqrt", a))
absolute = _unary(lambda builder, a: _call(builder, "fabs", a))
# Both return their first argument where either is NaN.
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))


def _flags(builder: Any, mask: Any) -> Any:
    return builder.icmp_signed("<", mask, _whole(0))


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """a where the comparison `mask` holds, b elsewhere. Any comparison with NaN is false."""
    return _lanes(_mask, a, b), _lowering(lambda builder, mask, a, b: builder.select(_flags(builder, mask), a, b))


@intrinsic
def any_lane(typing: Any, mask: Any) -> Any:
    """Whether a comparison holds in some lane."""

    def emit(builder: Any, mask: Any) -> Any:
        packed = builder.bitcast(_flags(builder, mask), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", packed, packed.type(0))

    return types.boolean(_mask), _lowering(emit)


@intrinsic
def total(typing: Any, a: Any) -> Any:
    """The sum of the lanes, as a plain number."""

    def emit(builder: Any, a: Any) -> Any:
        parts = [builder.extract_element(a, ir.IntType(32)(lane)) for lane in range(WIDTH)]
        while len(parts) > 1:
            parts = [builder.fadd(*pair) for pair in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    return types.float64(_lanes), _lowering(emit)


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """A vector pointer to array[index]. Indices left out at the end are zero."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    several = isinstance(kinds[1], types.BaseTuple)
    pairs = zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True) if several else [(values[1], kinds[1])]
    index = [context.cast(builder, value, kind, types.intp) for value, kind in pairs]
    index += [context.get_constant(types.intp, 0)] * (kinds[0].ndim - len(index))
    pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    return builder.bitcast(pointer, ir.VectorType(context.get_data_type(kinds[0].dtype), WIDTH).as_pointer())


def _is_contiguous(array: Any, *dtypes: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and array.dtype in dtypes


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Eight neighbours from a C-contiguous array, from array[index] on. Bounds are not checked."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = builder.load(_address(context, builder, signature.args, values), align=4)
        return value if array.dtype == types.float64 else builder.fpext(value, _DOUBLES)

    return (_lanes(array, index), lower) if _is_contiguous(array, types.float64, types.float32) else None


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """The reverse of `load`, for arrays of doubles."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(
            _widen(context, builder, value, values[2]), _address(context, builder, signature.args, values), align=8
        )
        return context.get_dummy_value()

    return (types.void(array, index, value), lower) if _is_contiguous(array, types.float64) else None


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start bringing array[index] into the processor's cache."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, word = (
            builder.bitcast(_address(context, builder, signature.args, values), cgutils.voidptr_t),
            ir.IntType(32),
        )
        declared = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word]), "llvm.prefetch.p0"
        )
        builder.call(declared, [pointer, word(0), word(3), word(1)])  # for reading; keep it close; it is data
        return context.get_dummy_value()

    return types.void(array, index), lower


def empty(*shape: int) -> NDArray[np.float64]:
    """An array that starts on a cache line, so that no load straddles two."""
    size = math.prod(shape)
    buffer = np.empty(size + WIDTH)
    start = -buffer.ctypes.data % (8 * WIDTH) // 8
    return buffer[start : start + size].reshape(shape)


def filled(value: Any, *shape: int) -> NDArray[np.float64]:
    """Like `empty`, holding `value`."""
    array = empty(*shape)
    array[...] = value
    return array


def copied(array: NDArray[Any]) -> NDArray[np.float64]:
    return filled(array, *array.shape)


def new_stream(rng: np.random.Generator) -> Stream:
    """The state of eight independent xoshiro256+ generators, for `uniform` and `normal`."""
    return rng.integers(1, 2**64, size=(4, WIDTH), dtype=np.uint64)


def _uniform(context: Any, builder: Any, kind: Any, stream: Any) -> Any:
    words = [
        _address(context, builder, (kind, types.intp), (stream, context.get_constant(types.intp, k))) for k in range(4)
    ]
    a, b, c, d = (builder.load(word, align=8) for word in words)
    bits = builder.or_(builder.lshr(builder.add(a, d), _whole(12)), _whole(1023 << 52))
    c, d = builder.xor(c, a), builder.xor(d, b)
    rotated = builder.or_(builder.shl(d, _whole(45)), builder.lshr(d, _whole(19)))
    state = (builder.xor(a, d), builder.xor(b, c), builder.xor(c, builder.shl(b, _whole(17))), rotated)
    for word, value in zip(words, state, strict=True):
        builder.store(value, word, align=8)
    return builder.fsub(builder.bitcast(bits, _DOUBLES), _real(1 - 2.0**-53))


@intrinsic
def uniform(typing: Any, stream: Any) -> Any:
    """Uniform draws, strictly between 0 and 1."""
    return _lanes(stream), lambda context, builder, signature, values: _uniform(context, builder, stream, values[0])


@intrinsic
def normal(typing: Any, stream: Any) -> Any:
    """Standard normal draws, by Box–Muller: √(−2 log u) · sin(π (v − ½))."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        u, v = (_uniform(context, builder, stream, values[0]) for _ in range(2))
        angle = _multiply_add(builder, v, _real(math.pi), _real(-math.pi / 2))
        series = _polynomial(
            builder, builder.fmul(angle, angle), [(-1) ** k / math.factorial(2 * k + 1) for k in range(8)]
        )
        return builder.fmul(
            _call(builder, "sqrt", builder.fmul(_real(-2.0), _log(builder, u))), builder.fmul(angle, series)
        )

    return _lanes(stream), lower
