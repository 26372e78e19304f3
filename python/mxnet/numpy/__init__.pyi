# Written by `make stubs`. Do not edit.
# fmt: off
# ruff: noqa
# mypy: ignore-errors
from . import creation as creation, fallback as fallback, linalg as linalg, manipulation as manipulation, multiarray as multiarray, products as products, random as random, statistics as statistics, ufuncs as ufuncs
from builtins import bool as bool
from collections.abc import Callable, Sequence
from mxnet.context import Context
from mxnet.ndarray.ndarray import NDArray
from mxnet.numpy.statistics import UniqueAll, UniqueInverse
from numpy import bool as bool, dtype as dtype, e as e, euler_gamma as euler_gamma, finfo as finfo, float16 as float16, float32 as float32, float64 as float64, iinfo as iinfo, inf as inf, int16 as int16, int32 as int32, int64 as int64, int8 as int8, pi as pi, ufunc as _np_ufunc, uint16 as uint16, uint32 as uint32, uint64 as uint64, uint8 as uint8
from typing import Any
NAN: float
NINF: float
NZERO: float
NaN: float
PINF: float
PZERO: float
def abs(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The absolute value, element by element."""
def absolute(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The absolute value, element by element."""
def acos(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The inverse cosine, element by element."""
def acosh(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The inverse hyperbolic cosine, element by element."""
def add(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The sum, with broadcasting."""
def all(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> ndarray: """Whether no element along the axes is zero."""
alltrue = all
def amax(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None) -> ndarray: """The largest element along the given axes, or of all."""
def amin(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None) -> ndarray: """The smallest element along the given axes, or of all."""
def any(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> ndarray: """Whether some element along the axes is not zero."""
def append(arr: Any, values: Any, axis: int | None = None) -> ndarray: """Joins two arrays along an axis. Without one they are flattened first."""
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, ctx: Context | None = None, *, device: Any = None) -> ndarray: """Evenly spaced numbers from `start` up to `stop`, or from 0 up to `start`."""
def arccos(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The inverse cosine, element by element."""
def arccosh(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The inverse hyperbolic cosine, element by element."""
def arcsin(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The inverse sine, element by element."""
def arcsinh(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The inverse hyperbolic sine, element by element."""
def arctan(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The inverse tangent, element by element."""
def arctan2(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The angle of the point `(second, first)`, with broadcasting."""
def arctanh(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The inverse hyperbolic tangent, element by element."""
def argmax(a: Any, axis: int | None = None, out: Any = None, keepdims: bool = False) -> ndarray: """The first position of the largest element along an axis, or in row-major order."""
def argmin(a: Any, axis: int | None = None, out: Any = None, keepdims: bool = False) -> ndarray: """The first position of the smallest element along an axis, or in row-major order."""
def argsort(a: Any, axis: int | None = -1, kind: str | None = None, order: Any = None, *, descending: bool = False, stable: bool = True) -> ndarray: """The positions that sort an axis. Every `kind` of sort is stable."""
def argwhere(a: Any) -> ndarray: """The coordinates of the elements that are not zero, with a row for each."""
def around(x: Any, decimals: int = 0, out: Any = None) -> ndarray: """Rounds to a number of digits after the point. Halves go to the even neighbour."""
def array(object: Any, dtype: Any = None, ctx: Context | None = None, *, device: Any = None) -> ndarray: """A copy of an array or of nested lists. An array keeps its type, and all else becomes float32 by default."""
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list: """`split`, in which the first parts may be longer by one."""
def asarray(obj: Any, dtype: Any = None, device: Context | None = None, copy: bool | None = None) -> ndarray: """`array`, except that an array which already fits is not copied without `copy`. `copy=False` forbids a copy."""
def asin(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The inverse sine, element by element."""
def asinh(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The inverse hyperbolic sine, element by element."""
def atan(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The inverse tangent, element by element."""
def atan2(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The angle of the point `(second, first)`, with broadcasting."""
def atanh(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The inverse hyperbolic tangent, element by element."""
def atleast_1d(*arys: Any) -> Any: """Each array with at least 1 axes. Several come as a list."""
def atleast_2d(*arys: Any) -> Any: """Each array with at least 2 axes. Several come as a list."""
def atleast_3d(*arys: Any) -> Any: """Each array with at least 3 axes. Several come as a list."""
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, out: Any = None) -> ndarray: """The weighted average along the axes, and if `returned` the sum of the weights too."""
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> ndarray: """How often each integer from 0 occurs, or the sum of the weights where it does."""
def bitwise_and(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The bits that both have, with broadcasting."""
def bitwise_invert(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """Every bit inverted, element by element."""
def bitwise_left_shift(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The first shifted left by the second, with broadcasting."""
def bitwise_not(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """Every bit inverted, element by element."""
def bitwise_or(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The bits that either has, with broadcasting."""
def bitwise_right_shift(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The first shifted right by the second, with broadcasting."""
def bitwise_xor(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The bits that differ, with broadcasting."""
def blackman(M: int, dtype: Any = None, ctx: Context | None = None, *, device: Any = None) -> ndarray: """The Blackman window of `M` points."""
bool_ = bool
boolean_dtypes: Any
def broadcast_arrays(*args: Any) -> list: """Each array, broadcast to the shape that they all have together."""
def broadcast_to(array: Any, shape: Any) -> ndarray: """Repeats the elements along new leading axes, and along axes of length one."""
def cbrt(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The cube root, element by element."""
def ceil(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The integer above, element by element."""
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None) -> ndarray: """Limits each element to a range. Either limit may be an array, or `None`."""
def column_stack(tup: Sequence) -> ndarray: """Joins arrays along their second axis, with vectors as columns."""
def concat(seq: Sequence, axis: int | None = 0, out: Any = None) -> ndarray: """Joins arrays along an axis. With `axis=None` they are flattened first."""
concatenate = concat
def copy(a: Any, out: Any = None) -> ndarray: """A copy."""
def copysign(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The first with the sign of the second, with broadcasting."""
def cos(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The cosine, element by element."""
def cosh(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The hyperbolic cosine, element by element."""
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> ndarray: """The number of elements along the axes that are not zero."""
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> ndarray: """The cross product of vectors of length 2 or 3. They lie along these axes, or all along `axis`."""
def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> ndarray: """Running sums along an axis, or in row-major order."""
def deg2rad(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """Degrees as radians, element by element."""
def degrees(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """Radians as degrees, element by element."""
def delete(arr: Any, obj: Any, axis: int | None = None) -> ndarray: """Removes a position, a slice or several positions along an axis."""
def diag(v: Any, k: int = 0) -> ndarray: """Diagonal `k` of a matrix, or the matrix that has a vector there."""
def diag_indices_from(arr: Any) -> Any: """For each axis, the coordinates of the main diagonal."""
def diagflat(v: Any, k: int = 0) -> ndarray: """The matrix that has all the elements on diagonal `k`."""
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ndarray: """Replaces two axes with a last one, which runs along a diagonal."""
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> ndarray: """The differences between neighbours along an axis, taken `n` times."""
def divide(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The quotient, with broadcasting."""
def dot(a: Any, b: Any, out: Any = None) -> ndarray: """Sums products over the last axis of `a` and the second last of `b`, or its only one."""
def dsplit(ary: Any, indices_or_sections: Any) -> list: """`split` along the third axis."""
def dstack(arrays: Sequence) -> ndarray: """Joins arrays along their third axis."""
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> ndarray: """The differences between neighbours in row-major order, with other values after and before them."""
def einsum(subscripts: str, *operands: Any, out: Any = None, optimize: Any = False) -> ndarray: """Sums products as a formula such as `'ij,jk->ik'` says. The order of the products is always optimised."""
def empty(shape: Any, dtype: Any = None, order: str = 'C', ctx: Context | None = None, *, device: Any = None) -> ndarray: """An array of zeros."""
def empty_like(prototype: Any, dtype: Any = None, order: str = 'C', subok: bool = False, shape: Any = None, ctx: Context | None = None, *, device: Any = None) -> ndarray: """An array to be written to, with the shape of another and by default its type. It holds zeros."""
def equal(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether they are equal, with broadcasting."""
def exp(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """`e` to the power `x`, element by element."""
def expand_dims(a: Any, axis: Any) -> ndarray: """Inserts axes of length one at these positions of the result."""
def expm1(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """`exp(x) - 1`, element by element."""
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, ctx: Context | None = None, *, device: Any = None) -> ndarray: """A matrix of `N` rows and `M` columns, with ones on diagonal `k`."""
def fabs(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The absolute value, element by element."""
def fix(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The integer towards zero, element by element."""
def flatnonzero(a: Any) -> ndarray: """The row-major positions of the elements that are not zero."""
def flip(m: Any, axis: Any = None, out: Any = None) -> ndarray: """Reverses the order of the elements along the given axes, or along all."""
def fliplr(m: Any) -> ndarray: """Reverses the second axis."""
def flipud(m: Any) -> ndarray: """Reverses the first axis."""
floating_dtypes: Any
def floor(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The integer below, element by element."""
def floor_divide(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The quotient, rounded down, with broadcasting."""
def fmax(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The larger, passing over NaN, with broadcasting."""
def fmin(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The smaller, passing over NaN, with broadcasting."""
def fmod(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The remainder, with the sign of the first, with broadcasting."""
def from_dlpack(x: Any) -> ndarray: """An array that shares the memory of another library's, or of a DLPack capsule."""
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = 'C', ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """An array filled with a number, or with another array that broadcasts."""
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: str = 'C', ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """One number, with the shape of `a` and by default its type."""
def gcd(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The greatest common divisor, with broadcasting."""
def genfromtxt(*args: Any, ctx: Context | None = None, device: Context | None = None, **kwargs: Any) -> ndarray: """Reads a table from text, with the arguments of NumPy's function."""
def greater(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether the first is greater, with broadcasting."""
def greater_equal(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether the first is greater or equal, with broadcasting."""
def hamming(M: int, dtype: Any = None, ctx: Context | None = None, *, device: Any = None) -> ndarray: """The Hamming window of `M` points."""
def hanning(M: int, dtype: Any = None, ctx: Context | None = None, *, device: Any = None) -> ndarray: """The Hanning window of `M` points."""
def histogram(a: Any, bins: Any = 10, range: Any = None, normed: Any = None, weights: Any = None, density: Any = None) -> tuple: """The counts in a number of equal bins, or between given edges; and the edges."""
def hsplit(ary: Any, indices_or_sections: Any) -> list: """`split` along the second axis, or the only one."""
def hstack(arrays: Sequence) -> ndarray: """Joins arrays along their second axis, or vectors end to end."""
def hypot(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The root of the sum of the squares, with broadcasting."""
def identity(n: int, dtype: Any = None, ctx: Context | None = None, *, device: Any = None) -> ndarray: """A square matrix with ones on the main diagonal."""
def indices(dimensions: Any, dtype: Any = None, ctx: Context | None = None, *, device: Any = None) -> ndarray: """The coordinates of every point of a grid, along a new first axis. They are int32, or in MXNet 2.0 int64."""
def inner(a: Any, b: Any) -> ndarray: """Sums products over the last axis of each."""
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> ndarray: """Inserts values along an axis, before a position, those of a slice, or several."""
integer_dtypes: Any
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> ndarray: """The value at each `x` of the straight lines between the points `(xp, fp)`."""
def invert(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """Every bit inverted, element by element."""
def isfinite(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether it is neither infinite nor NaN, element by element."""
def isinf(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether it is infinite, element by element."""
def isnan(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether it is NaN, element by element."""
def isneginf(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether it is negative infinity, element by element."""
def isposinf(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether it is positive infinity, element by element."""
def kron(a: Any, b: Any) -> ndarray: """A copy of `b` for each element of `a`, scaled by it."""
def lcm(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The least common multiple, with broadcasting."""
def ldexp(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The first times 2 to the power of the second, with broadcasting."""
def left_shift(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The first shifted left by the second, with broadcasting."""
def less(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether the first is less, with broadcasting."""
def less_equal(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether the first is less or equal, with broadcasting."""
def linspace(start: float, stop: float, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0, ctx: Context | None = None, *, device: Any = None) -> ndarray: """`num` evenly spaced numbers, and with `retstep` their spacing too."""
def log(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The natural logarithm, element by element."""
def log10(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The logarithm to base 10, element by element."""
def log1p(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """`log(1 + x)`, element by element."""
def log2(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The logarithm to base 2, element by element."""
def logaddexp(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """`log(exp(first) + exp(second))`, with broadcasting."""
def logical_and(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether neither is zero, with broadcasting."""
def logical_not(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether it is zero, element by element."""
def logical_or(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether either is not zero, with broadcasting."""
def logical_xor(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether exactly one is zero, with broadcasting."""
def logspace(start: float, stop: float, num: int = 50, endpoint: bool = True, base: float = 10.0, dtype: Any = None, axis: int = 0, ctx: Context | None = None, *, device: Any = None) -> ndarray: """`num` powers of `base` whose exponents are evenly spaced."""
def matmul(a: Any, b: Any, out: Any = None, **kwargs: Any) -> ndarray: """Multiplies the matrices in the last two axes. The axes before them broadcast."""
def matrix_transpose(a: Any) -> ndarray: """Exchanges the last two axes."""
max = amax
def maximum(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The larger, with broadcasting."""
def may_share_memory(a: Any, b: Any, max_work: Any = None) -> bool: """Whether two arrays are views that have an element in common."""
def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> ndarray: """The average along the given axes, or of all the elements."""
def median(a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = None, keepdims: bool = False) -> ndarray: """The middle value along the axes."""
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = 'xy') -> list: """For each vector, its values along one axis of the grid that they all span."""
min = amin
def minimum(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The smaller, with broadcasting."""
def mod(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The remainder, with the sign of the second, with broadcasting."""
def moveaxis(a: Any, source: Any, destination: Any) -> ndarray: """Moves axes to new positions, and keeps the order of the others."""
def multiply(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The product, with broadcasting."""
nan: float
def nan_to_num(x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> ndarray: """Replaces NaN and the infinities with finite numbers. Without `copy`, an array is changed in place."""
class ndarray(NDArray):
    @property
    def T(self) -> ndarray: """A copy with the axes reversed."""
    def __abs__(self, out: Any = None, **kwargs: Any) -> ndarray: """The absolute value, element by element."""
    def __add__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The sum, with broadcasting."""
    def __and__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The bits that both have, with broadcasting."""
    def __array_function__(self, function: Callable, types: Any, args: tuple, kwargs: dict[str, Any]) -> ndarray: ...
    def __array_namespace__(self, api_version: str | None = None) -> ndarray: ...
    def __array_ufunc__(self, ufunc: _np_ufunc, method: str, *inputs: Any, **kwargs: Any) -> ndarray: ...
    def __ceil__(self, out: Any = None, **kwargs: Any) -> ndarray: """The integer above, element by element."""
    def __contains__(self, value: Any) -> bool: ...
    def __divmod__(self, other: Any) -> tuple: ...
    def __eq__(self, other: object) -> ndarray: ...
    def __floor__(self, out: Any = None, **kwargs: Any) -> ndarray: """The integer below, element by element."""
    def __floordiv__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The quotient, rounded down, with broadcasting."""
    def __format__(self, spec: str) -> str: ...
    def __ge__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether the first is greater or equal, with broadcasting."""
    def __getitem__(self, key: Any) -> ndarray: ...
    def __getstate__(self) -> dict[str, Any]: ...
    def __gt__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether the first is greater, with broadcasting."""
    def __iadd__(self, other: Any) -> ndarray: ...
    def __iand__(self, other: Any) -> ndarray: ...
    def __ifloordiv__(self, other: Any) -> ndarray: ...
    def __ilshift__(self, other: Any) -> ndarray: ...
    def __imatmul__(self, other: Any) -> ndarray: ...
    def __imod__(self, other: Any) -> ndarray: ...
    def __imul__(self, other: Any) -> ndarray: ...
    def __index__(self) -> int: ...
    def __invert__(self, out: Any = None, **kwargs: Any) -> ndarray: """Every bit inverted, element by element."""
    def __ior__(self, other: Any) -> ndarray: ...
    def __ipow__(self, other: Any) -> ndarray: ...
    def __irshift__(self, other: Any) -> ndarray: ...
    def __isub__(self, other: Any) -> ndarray: ...
    def __iter__(self) -> Any: ...
    def __itruediv__(self, other: Any) -> ndarray: ...
    def __ixor__(self, other: Any) -> ndarray: ...
    def __le__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether the first is less or equal, with broadcasting."""
    def __lshift__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The first shifted left by the second, with broadcasting."""
    def __lt__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether the first is less, with broadcasting."""
    def __matmul__(self, b: Any, out: Any = None, **kwargs: Any) -> ndarray: """Multiplies the matrices in the last two axes. The axes before them broadcast."""
    def __mod__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The remainder, with the sign of the second, with broadcasting."""
    def __mul__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The product, with broadcasting."""
    def __ne__(self, other: object) -> ndarray: ...
    def __neg__(self, out: Any = None, **kwargs: Any) -> ndarray: """The other sign, element by element."""
    def __or__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The bits that either has, with broadcasting."""
    def __pos__(self, out: Any = None, **kwargs: Any) -> ndarray: """A copy."""
    def __pow__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The first to the power of the second, with broadcasting."""
    def __radd__(self, other: Any) -> ndarray: ...
    def __rand__(self, other: Any) -> ndarray: ...
    def __repr__(self) -> str: ...
    def __rfloordiv__(self, other: Any) -> ndarray: ...
    def __rlshift__(self, other: Any) -> ndarray: ...
    def __rmatmul__(self, other: Any) -> ndarray: ...
    def __rmod__(self, other: Any) -> ndarray: ...
    def __rmul__(self, other: Any) -> ndarray: ...
    def __ror__(self, other: Any) -> ndarray: ...
    def __round__(self, ndigits: int = 0) -> ndarray: ...
    def __rpow__(self, other: Any) -> ndarray: ...
    def __rrshift__(self, other: Any) -> ndarray: ...
    def __rshift__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The first shifted right by the second, with broadcasting."""
    def __rsub__(self, other: Any) -> ndarray: ...
    def __rtruediv__(self, other: Any) -> ndarray: ...
    def __rxor__(self, other: Any) -> ndarray: ...
    def __setitem__(self, key: Any, value: Any) -> None: ...
    def __str__(self) -> str: ...
    def __sub__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The difference, with broadcasting."""
    def __truediv__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The quotient, with broadcasting."""
    def __trunc__(self, out: Any = None, **kwargs: Any) -> ndarray: """The integer towards zero, element by element."""
    def __xor__(self, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The bits that differ, with broadcasting."""
    def all(self, axis: Any = None, out: Any = None, keepdims: bool = False) -> ndarray: """Whether no element along the axes is zero."""
    def any(self, axis: Any = None, out: Any = None, keepdims: bool = False) -> ndarray: """Whether some element along the axes is not zero."""
    def argmax(self, axis: int | None = None, out: Any = None, keepdims: bool = False) -> ndarray: """The first position of the largest element along an axis, or in row-major order."""
    def argmin(self, axis: int | None = None, out: Any = None, keepdims: bool = False) -> ndarray: """The first position of the smallest element along an axis, or in row-major order."""
    def argsort(self, axis: int | None = -1, kind: str | None = None, order: Any = None, *, descending: bool = False, stable: bool = True) -> ndarray: """The positions that sort an axis. Every `kind` of sort is stable."""
    def as_in_ctx(self, ctx: Context) -> ndarray: """The array itself if it lives in `ctx`, and otherwise a copy there."""
    def as_nd_ndarray(self) -> NDArray: """The same array as an older `NDArray`. The two share their elements and their history."""
    def as_np_ndarray(self) -> ndarray: """This very object."""
    def astype(self, dtype: Any, order: str = 'K', casting: str = 'unsafe', subok: bool = True, copy: bool = True) -> ndarray: """A copy with elements of another type; or without `copy`, the array itself if it has that type."""
    def broadcast_to(self, shape: Any) -> ndarray: """Repeats the elements along new leading axes, and along axes of length one."""
    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> ndarray: """Limits each element to a range."""
    def copy(self, order: str = 'C') -> ndarray: """A copy."""
    def copyto(self, other: Any) -> ndarray: """Copies into an array of the same shape, converting the elements, or to a context. Returns the copy."""
    def cumsum(self, axis: int | None = None, dtype: Any = None, out: Any = None) -> ndarray: """Running sums along an axis, or in row-major order."""
    def detach(self) -> ndarray: """A view through which no gradient flows."""
    @property
    def device(self) -> Context: """Where the array lives."""
    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ndarray: """Replaces two axes with a last one, which runs along a diagonal."""
    def dot(self, b: Any, out: Any = None) -> ndarray: """Sums products over the last axis of `a` and the second last of `b`, or its only one."""
    @property
    def dtype(self) -> Any: """The type of the elements, as a `numpy.dtype`."""
    def fill(self, value: Any) -> None: """Sets every element."""
    def flatten(self, order: str = 'C') -> ndarray: """The elements along one axis."""
    @property
    def grad(self) -> ndarray: """The gradient of a variable, or `None`."""
    @property
    def itemsize(self) -> int: """The bytes of one element."""
    @property
    def mT(self) -> ndarray: """A copy with the last two axes exchanged."""
    def max(self, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None) -> ndarray: """The largest element along the given axes, or of all."""
    def mean(self, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> ndarray: """The average along the given axes, or of all the elements."""
    def min(self, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None) -> ndarray: """The smallest element along the given axes, or of all."""
    def nonzero(self) -> Any: """For each axis, the coordinates of the elements that are not zero."""
    def prod(self, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None) -> ndarray: """The product along the given axes, or of all the elements."""
    def ravel(self, order: str = 'C') -> ndarray: """The elements along one axis."""
    def repeat(self, repeats: Any, axis: int | None = None) -> ndarray: """Repeats each position along an axis, all equally often or each its own number of times."""
    def reshape(self, *shape: Any, order: str = 'C') -> ndarray: """A copy under another shape, of which one length may be -1."""
    def reshape_view(self, *shape: Any) -> ndarray: """`reshape`, as a view."""
    def round(self, decimals: int = 0, out: Any = None) -> ndarray: """Rounds to a number of digits after the point. Halves go to the even neighbour."""
    def sort(self, axis: int = -1, kind: str | None = None, order: Any = None, *, descending: bool = False, stable: bool = True) -> None: """Sorts an axis in place. Every `kind` of sort is stable."""
    def squeeze(self, axis: Any = None, out: Any = None) -> ndarray: """Removes the given axes, which have length one, or all such axes."""
    def std(self, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False, *, correction: float = 0) -> ndarray: """The root of `var`."""
    def sum(self, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = None) -> ndarray: """The sum along the given axes, or of all the elements. `where` says which of them count."""
    def swapaxes(self, axis1: int, axis2: int) -> ndarray: """Exchanges two axes."""
    def take(self, indices: Any, axis: int | None = None, mode: str = 'raise', out: Any = None) -> ndarray: """The elements at positions along an axis. Those outside it are refused, or with `mode` clipped or wrapped."""
    def to_device(self, device: Context) -> ndarray: """`as_in_ctx`."""
    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1, out: Any = None) -> ndarray: """The sum along a diagonal."""
    def transpose(self, *axes: Any) -> ndarray: """Puts the axes in the given order, or reverses them."""
    def var(self, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False, *, correction: float = 0) -> ndarray: """The variance along the axes. The divisor is the number of elements less `ddof`, or less `correction`."""
def ndim(a: Any) -> int: """The number of axes."""
def negative(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The other sign, element by element."""
newaxis: None
def nonzero(a: Any) -> Any: """For each axis, the coordinates of the elements that are not zero."""
def not_equal(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """Whether they differ, with broadcasting."""
numeric_dtypes: Any
def ones(shape: Any, dtype: Any = None, order: str = 'C', ctx: Context | None = None, *, device: Any = None) -> ndarray: """An array of ones."""
def ones_like(a: Any, dtype: Any = None, order: str = 'C', ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Ones, with the shape of `a` and by default its type."""
def outer(a: Any, b: Any) -> ndarray: """The matrix of the products of each element of `a` with each of `b`."""
def pad(x: Any, pad_width: Any, mode: str = 'constant', **kwargs: Any) -> ndarray: """Adds elements before and after each axis."""
def percentile(a: Any, q: Any, axis: Any = None, out: Any = None, overwrite_input: Any = None, interpolation: str = 'linear', keepdims: bool = False, *, method: str | None = None) -> ndarray: """The values below which `q` percent of the elements along the axes lie. `method` is `interpolation`."""
def permute_dims(a: Any, axes: Any = None, out: Any = None) -> ndarray: """Puts the axes in the given order, or reverses them."""
def polyval(p: Any, x: Any) -> ndarray: """The value at each `x` of the polynomial with the coefficients `p`, highest power first."""
def positive(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """A copy."""
def pow(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The first to the power of the second, with broadcasting."""
def power(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The first to the power of the second, with broadcasting."""
def prod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None) -> ndarray: """The product along the given axes, or of all the elements."""
product = prod
def quantile(a: Any, q: Any, *args: Any, **kwargs: Any) -> ndarray: """`percentile`, with `q` from 0 to 1."""
def rad2deg(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """Radians as degrees, element by element."""
def radians(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """Degrees as radians, element by element."""
def ravel(x: Any, order: str = 'C') -> ndarray: """The elements along one axis."""
def reciprocal(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """`1 / x`, element by element."""
def remainder(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The remainder, with the sign of the second, with broadcasting."""
def repeat(a: Any, repeats: Any, axis: int | None = None) -> ndarray: """Repeats each position along an axis, all equally often or each its own number of times."""
def reshape(a: Any, newshape: Any, order: str = 'C', out: Any = None) -> ndarray: """The elements under another shape, of which one length may be -1."""
def resize(a: Any, new_shape: Any) -> ndarray: """Fills a shape with the elements in row-major order, again and again."""
def right_shift(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The first shifted right by the second, with broadcasting."""
def rint(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The nearest integer, or the even one of two, element by element."""
def roll(a: Any, shift: Any, axis: Any = None) -> ndarray: """Moves the elements along axes. Those that leave at one end come back at the other."""
def rollaxis(a: Any, axis: int, start: int = 0) -> ndarray: """Moves an axis in front of the one at `start`."""
def rot90(m: Any, k: int = 1, axes: Any = ...) -> ndarray: """Turns an array by `k` quarter turns, from the first of two axes towards the second."""
round = around
round_ = around
def row_stack(arrays: Sequence, out: Any = None) -> ndarray: """Joins arrays along their first axis, with vectors as rows."""
def shape(a: Any) -> tuple[int, ...]: """The length of each axis."""
shares_memory = may_share_memory
def sign(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """-1, 0 or 1, element by element."""
def sin(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The sine, element by element."""
def sinh(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The hyperbolic sine, element by element."""
def size(a: Any, axis: int | None = None) -> int: """The number of elements, or the length of one axis."""
sometrue = any
def sort(a: Any, axis: int | None = -1, kind: str | None = None, order: Any = None, *, descending: bool = False, stable: bool = True) -> ndarray: """A sorted copy. Every `kind` of sort is stable."""
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list: """Cuts an axis into a number of equal parts, or at given positions."""
def sqrt(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The square root, element by element."""
def square(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """`x · x`, element by element."""
def squeeze(a: Any, axis: Any = None, out: Any = None) -> ndarray: """Removes the given axes, which have length one, or all such axes."""
def stack(arrays: Sequence, axis: int = 0, out: Any = None) -> ndarray: """Joins arrays of one shape along a new axis."""
def std(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False, *, correction: float = 0) -> ndarray: """The root of `var`."""
def subtract(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The difference, with broadcasting."""
def sum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = None) -> ndarray: """The sum along the given axes, or of all the elements. `where` says which of them count."""
def swapaxes(a: Any, axis1: int, axis2: int) -> ndarray: """Exchanges two axes."""
def take(a: Any, indices: Any, axis: int | None = None, mode: str = 'raise', out: Any = None) -> ndarray: """The elements at positions along an axis. Those outside it are refused, or with `mode` clipped or wrapped."""
def take_along_axis(arr: Any, indices: Any, axis: int | None) -> ndarray: """Takes its own positions from each line along an axis."""
def tan(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The tangent, element by element."""
def tanh(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The hyperbolic tangent, element by element."""
def tensordot(a: Any, b: Any, axes: Any = 2) -> ndarray: """Sums products over two lists of axes, or over a number of the last axes of `a` and the first of `b`."""
def tile(A: Any, reps: Any) -> ndarray: """Repeats the whole array a number of times along each axis."""
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, out: Any = None) -> ndarray: """The sum along a diagonal."""
transpose = permute_dims
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None, ctx: Context | None = None, *, device: Any = None) -> ndarray: """A matrix with ones on and below diagonal `k`."""
def tril(m: Any, k: int = 0) -> ndarray: """Sets the elements above diagonal `k` to zero."""
def triu(m: Any, k: int = 0) -> ndarray: """Sets the elements below diagonal `k` to zero."""
def true_divide(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> ndarray: """The quotient, with broadcasting."""
def trunc(x: Any, out: Any = None, **kwargs: Any) -> ndarray: """The integer towards zero, element by element."""
def unique(ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False, axis: int | None = None) -> Any: """The distinct elements or slices in order; and if asked, their first positions, the inverse, and their counts."""
def unique_all(x: Any) -> UniqueAll: """`unique`, with all that it can tell."""
def unique_inverse(x: Any) -> UniqueInverse: """`unique`, with the inverse."""
def unique_values(x: Any) -> ndarray: """The distinct elements, in order."""
def unravel_index(indices: Any, shape: Any, order: str = 'C') -> Any: """For each axis of a shape, the coordinates of row-major positions."""
def var(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False, *, correction: float = 0) -> ndarray: """The variance along the axes. The divisor is the number of elements less `ddof`, or less `correction`."""
def vdot(a: Any, b: Any) -> ndarray: """The sum of the products of the elements in row-major order."""
def vsplit(ary: Any, indices_or_sections: Any) -> list: """`split` along the first of at least two axes."""
vstack = row_stack
def where(condition: Any, x: Any = None, y: Any = None) -> ndarray: """Takes `x` where the condition holds and `y` elsewhere. With neither, it is `nonzero`."""
zeros = empty
def zeros_like(a: Any, dtype: Any = None, order: str = 'C', ctx: Context | None = None, out: Any = None, *, device: Any = None) -> ndarray: """Zeros, with the shape of `a` and by default its type."""
def __getattr__(name: str) -> Any: """A name that is left to NumPy."""
