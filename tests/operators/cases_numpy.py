"""The operators of mx.np, held to NumPy."""

import numpy as np
import scipy.special
import scipy.stats
from operators.runner import case, integers, normal, refusal, uniform


def same(op, function, inputs, *rest, **attrs):
    """A case whose attributes are the keywords of NumPy's function."""
    case(op, inputs, attrs, lambda *xs: function(*xs, *rest, **attrs))


for name in """negative reciprocal absolute sign square rint floor ceil trunc sqrt cbrt exp expm1 log log1p log2 log10
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh degrees radians""".split():  # noqa: SIM905
    case(f"_npi_{name}", [uniform(3, 4, low=0.1, high=0.9)], {}, getattr(np, name), empty=[0])
case("digamma", [uniform(3, 4, low=0.5, high=3)], {}, scipy.special.digamma)
case("log_sigmoid", [[-800.0, -1, 0, 2, 800]], {}, scipy.special.log_expit)
case("mish", [[-800.0, -1, 0, 2, 800]], {}, lambda x: x * np.tanh(np.logaddexp(x, 0)))
case("_npi_arccosh", [uniform(3, low=1.5, high=3)], {}, np.arccosh)
case("_npi_rint", [[0.5, 1.5, 2.5, -0.5]], {}, np.rint, varied=())
case("_npi_sqrt", [[1, 2]], {}, np.sqrt, returns="float32")
for name in ["logical_not", "isnan", "isinf", "isposinf", "isneginf", "isfinite"]:
    for values in ([0, 1, np.nan, np.inf, -np.inf], [0, 2**63 - 1, -(2**63)]):
        case(f"_npi_{name}", [values], {}, getattr(np, name), varied=(), returns="bool")
case("_npi_bitwise_not", [[0, 5, -3]], {}, np.invert)
case("_npi_bitwise_not", [[True, False]], {}, np.invert)
refusal("_npi_bitwise_not", [[1.0]], {}, "takes integers")


def of_two(name, function, make, number, reversible=False, **options):
    case(f"_npi_{name}", [make(3, 1), make(4)], {}, function, empty=[0], **options)
    case(f"_npi_{name}_scalar", [make(3, 2)], {"scalar": number}, lambda x: function(x, number), **options)
    if reversible:
        case(f"_npi_r{name}_scalar", [make(3, 2)], {"scalar": number}, lambda x: function(number, x), **options)


def positive(*shape):
    return uniform(*shape, low=0.5, high=3)


for name in ["add", "multiply", "maximum", "minimum", "fmax", "fmin", "hypot", "logaddexp"]:
    of_two(name, getattr(np, name), positive, 1.5)
for name in ["subtract", "true_divide", "floor_divide", "mod", "fmod", "power", "arctan2", "copysign"]:
    of_two(name, getattr(np, name), positive, 1.5, reversible=True)
of_two("ldexp", lambda a, b: a * 2.0**b, positive, 2, reversible=True)
for name in "equal not_equal greater greater_equal less less_equal logical_and logical_or logical_xor".split():  # noqa: SIM905
    of_two(name, getattr(np, name), lambda *shape: integers(*shape, high=3), 1, returns="bool")
for name in ["bitwise_and", "bitwise_or", "bitwise_xor", "gcd", "lcm"]:
    of_two(name, getattr(np, name), lambda *shape: integers(*shape, low=-20, high=20), 6)
for name in ["left_shift", "right_shift"]:
    of_two(f"bitwise_{name}", getattr(np, name), integers, 3, reversible=True)
case("_npi_floor_divide", [[1.0, 3, -3], [0.1, -np.inf, 2]], {}, [9, -1, -2], varied=(), skip=["single"])
case("_npi_less_scalar", [[1, 2]], {"scalar": 1.5}, [True, False])
case("_npi_multiply_scalar", [[1, 2]], {"scalar": 0.5}, [0.5, 1], returns="float32")

mask = [[True], [False], [True]]
same("_npi_clip", np.clip, [normal(3, 4)], a_min=-0.5, a_max=0.5)
same("_npi_around", np.around, [normal(3, 4)], decimals=1)
same("_npi_around", np.around, [[15, 25, -149]], decimals=-1)
case("_npi_nan_to_num", [[np.nan, np.inf, -np.inf, 2]], {"nan": 1, "posinf": 3, "neginf": 4}, [1, 3, 4, 2], varied=())
case("_npi_clip_between", [normal(3, 4), normal(4) - 1, normal(3, 1) + 1], {}, np.clip)
case("_npi_where", [mask, normal(4), normal(3, 4)], {}, np.where)
case("_npi_where_lscalar", [mask, normal(4)], {"scalar": 2.5}, lambda mask, x: np.where(mask, 2.5, x))
case("_npi_where_rscalar", [mask, normal(4)], {"scalar": 2.5}, lambda mask, x: np.where(mask, x, 2.5))
case("_npi_where_scalar2", [mask], {"x": 2, "y": 3}, [[2], [3], [2]], returns="float32")

for op in ["_np_sum", "_np_prod", "_np_max", "_np_min", "_npi_mean", "_npi_var", "_npi_std"]:
    for attrs in ({}, {"axis": (0, -1), "keepdims": True}, {"axis": 1}):
        same(op, getattr(np, op.split("_")[-1]), [normal(2, 3, 4)], **attrs)
same("_np_sum", np.sum, [integers(3, 2, high=127, dtype="int8")], axis=0)
case("_np_max", [normal(2, 0)], {"axis": 1, "initial": 3}, [3, 3], varied=())
same("_npi_var", np.var, [normal(5)], ddof=1)
refusal("_np_max", [normal(2, 0)], {}, "no elements")
for op, function in {"_np_all": np.all, "_np_any": np.any, "_npi_argmax": np.argmax, "_npi_argmin": np.argmin}.items():
    same(op, function, [integers(4, 3, high=2)], axis=1)
    case(op, [[1, np.nan, 0]], {}, function, varied=())
case("_npi_average", [normal(2, 3), positive(3)], {"axis": 1}, lambda x, weights: np.average(x, 1, weights))
for how in ["linear", "lower", "higher", "midpoint", "nearest"]:
    attrs = {"axis": (0, 2), "interpolation": how}
    expected = lambda x, q, how=how: np.percentile(x, q, (0, 2), method=how)  # noqa: E731
    case("_npi_percentile", [normal(2, 3, 4), [0, 33, 100]], attrs, expected)
refusal("_npi_percentile", [normal(3)], {"q_scalar": 101}, "from 0 to 100")

case("_np_copy", [normal(2)], {}, np.copy)
case("_np_reshape", [normal(2, 6)], {"newshape": (3, -1), "order": "F"}, lambda x: x.reshape(3, 4, order="F"))
case("_npx_reshape", [normal(2, 1, 6, 2)], {"newshape": (-2, -3, -6, -1, 3, -4)}, lambda x: x.reshape(2, 2, 3, 2))
case("_npx_reshape", [normal(2, 3, 4)], {"newshape": (-1, -5), "reverse": True}, lambda x: x.reshape(2, 12))
refusal("_np_reshape", [normal(2, 3)], {"newshape": (4, -1)}, "cannot become")
case("_npi_broadcast_to", [normal(3, 1)], {"shape": (2, -2, 4)}, lambda x: np.broadcast_to(x, (2, 3, 4)))
same("_np_squeeze", np.squeeze, [normal(1, 3, 1)])
same("_npi_flip", np.flip, [normal(2, 3, 2)], axis=(0, 1))
same("_np_transpose", np.transpose, [normal(2, 3, 4)], axes=(1, -1, 0))
same("_np_moveaxis", np.moveaxis, [normal(2, 3, 4)], source=(0, 1), destination=(-1, 0))
same("_npi_rollaxis", np.rollaxis, [normal(2, 3, 4)], axis=0, start=-1)
same("_np_roll", np.roll, [normal(3, 4)], shift=(1, -5), axis=(0, 1))
same("_npi_rot90", np.rot90, [normal(2, 3, 4)], k=-1, axes=(2, 0))
same("_npi_resize", np.resize, [normal(2, 2)], new_shape=(3, 3))
same("_npi_repeats", np.repeat, [normal(2, 3)], repeats=(2, 0, 1), axis=1)

for name in ["concatenate", "stack", "vstack", "hstack", "dstack", "column_stack"]:
    case(f"_npi_{name}", [normal(2, 3), normal(2, 3)], {}, lambda *xs, name=name: getattr(np, name)(xs))
case("_npi_concatenate", [normal(2, 1), normal(2, 3)], {"dim": 1}, lambda *xs: np.concatenate(xs, 1))
for name in ["atleast_1d", "atleast_2d", "atleast_3d"]:
    case(f"_np_{name}", [normal(2), normal(2, 3)], {}, lambda *xs, name=name: tuple(getattr(np, name)(*xs)))
case("_npi_split", [normal(2, 5)], {"indices": (0, 3, 1)}, lambda x: tuple(np.split(x, [3, 1], 1)))
case("_npi_array_split", [normal(2, 5)], {"sections": 3}, lambda x: tuple(np.array_split(x, 3, 1)))
case("_npi_hsplit", [normal(4)], {"sections": 2}, lambda x: tuple(np.hsplit(x, 2)))
refusal("_npi_split", [normal(2, 5)], {"sections": 2}, "equal parts")

case("_npi_zeros", [], {"shape": (2, 3)}, np.zeros((2, 3)))
case("_npi_ones", [], {"shape": (2, 3), "dtype": "int8"}, np.ones((2, 3)), returns="int8")
case("_npi_full", [], {"shape": (2,), "value": (2**60 + 1, 3), "dtype": "int64"}, [2**60 + 1, 3])
case("_npi_full_like", [normal(2)], {"fill_value": 3}, [3, 3], varied=())
case("_npi_arange", [], {"start": 5, "stop": 1, "step": -1.5}, np.arange(5, 1, -1.5))
case("_npi_linspace", [], {"start": 1, "stop": 2, "num": 4}, np.linspace(1, 2, 4))
case("_npi_logspace", [], {"start": 1, "stop": 2, "num": 4, "endpoint": False}, np.logspace(1, 2, 4, False))
case("_npi_eye", [], {"N": 2, "M": 4, "k": 1}, np.eye(2, 4, 1))
case("_npi_tri", [], {"N": 2, "M": 4, "k": 1}, np.tri(2, 4, 1))
case("_npi_identity", [], {"shape": (3, 3)}, np.eye(3))
case("_npi_indices", [], {"dimensions": (2, 3)}, np.indices((2, 3)))
for name in ["hanning", "hamming", "blackman"]:
    case(f"_npi_{name}", [], {"M": 6}, getattr(np, name)(6))

for op in ["_np_diag", "_np_diagflat", "_npi_tril", "_npi_triu"]:
    same(op, getattr(np, op.split("_")[-1]), [normal(3, 4)], k=1)
    same(op, getattr(np, op.split("_")[-1]), [normal(3)], k=-1)
same("_np_diagonal", np.diagonal, [normal(3, 2, 4)], offset=-1, axis1=2, axis2=0)
same("_np_trace", np.trace, [normal(3, 4, 2)], offset=1)
case("_npi_diag_indices_from", [normal(2, 2)], {}, [[0, 1], [0, 1]], varied=())

for shapes in [((2, 3), (4, 3, 2)), ((3,), (2, 3, 2)), ((2, 1, 2, 3), (3,)), ((3,), (3,))]:
    case("_np_dot", [normal(*shape) for shape in shapes], {}, np.dot)
    case("_npi_matmul", [normal(*shape) for shape in shapes], {}, np.matmul)
case("_npi_matmul", [[[2**31 + 1, 1]], [[2**31 + 1], [1]]], {}, np.matmul)
summed = {"a_axes_summed": (2, 0), "b_axes_summed": (0, 1)}
case("_npi_tensordot", [normal(2, 3, 4), normal(4, 2)], summed, lambda a, b: np.tensordot(a, b, [*summed.values()]))
same("_npi_tensordot_int_axes", np.tensordot, [normal(2, 3, 4), normal(3, 4, 2)], axes=2)
case("_npi_kron", [normal(3), normal(2, 2)], {}, np.kron)
same("_npi_cross", np.cross, [normal(3, 2), normal(3)], axisa=0, axisc=0)
case("_npi_cross", [normal(2), normal(2)], {}, lambda a, b: a[0] * b[1] - a[1] * b[0])
refusal("_npi_cross", [normal(4), normal(4)], {}, "length 2 or 3")
for attrs in ({"left": 5}, {"period": 1.5}):
    expected = lambda xp, fp, x, attrs=attrs: np.interp(x, xp, fp, **attrs)  # noqa: E731
    case("_npi_interp", [[-0.4, 0.2, 1], normal(3), normal(2, 4)], attrs, expected, skip=["aliased"])
case("_npi_interp", [[0.0, 2], [1.0, 5]], {"x_scalar": 0.5, "x_is_scalar": True}, 2, varied=())
case("_npi_polyval", [normal(3), normal(2, 2)], {}, np.polyval)
for formula, *shapes in [("iij,...jk->...ik", (2, 2, 3), (2, 3, 4)), ("ab,bc,ca", (2, 3), (1, 4), (4, 2))]:
    inputs = [normal(*shape) for shape in shapes]
    case("_npi_einsum", inputs, {"subscripts": formula}, lambda *xs, formula=formula: np.einsum(formula, *xs))
refusal("_npi_einsum", [normal(2)], {"subscripts": "i->j"}, "letters that the inputs have")

case("_npi_delete", [normal(2, 5)], {"int_ind": (0, -2), "axis": 1}, lambda x: np.delete(x, [0, -2], 1))
case("_npi_delete", [normal(5), [1, 3]], {}, np.delete)
case("_npi_insert_scalar", [normal(2, 3), normal(2)], {"int_ind": 1, "axis": 1}, lambda x, v: np.insert(x, 1, v, 1))
case("_npi_insert_slice", [normal(4)], {"val": 7, "step": 2}, lambda x: np.insert(x, np.s_[::2], 7))
case("_npi_insert_tensor", [normal(4), normal(3), [4, -3, 1]], {}, lambda x, values, at: np.insert(x, at, values))
for mode in ["constant", "edge", "reflect", "symmetric", "wrap", "maximum", "minimum", "mean"]:
    same("_npi_pad", np.pad, [normal(2, 3)], pad_width=((1, 0), (2, 2)), mode=mode)
same("_npi_diff", np.diff, [normal(4, 2)], n=2, axis=0)
ends = {"to_begin_scalar": 2, "to_end_arr_given": True}
case("_npi_ediff1d", [normal(2, 2), normal(2)], ends, lambda x, end: np.ediff1d(x, end, 2))

case("_npx_constraint_check", [[True, True]], {}, True)
refusal("_npx_constraint_check", [[True, False]], {"msg": "not all"}, "not all")
case("_npi_unravel_index", [[0, 7, 11]], {"shape": (3, 4)}, lambda at: np.array(np.unravel_index(at, (3, 4))))
refusal("_npi_unravel_index", [[12]], {"shape": (3, 4)}, "below 12")
case("_npx_nonzero", [integers(3, 4, high=2)], {}, np.argwhere)
same("_npi_unique", np.unique, [integers(9, low=-2, high=3)], return_index=1, return_inverse=1, return_counts=1)
same("_npi_unique", np.unique, [integers(2, 9, high=2)], axis=1)
case("_npi_bincount", [integers(6), normal(6)], {"has_weights": True}, np.bincount)
case("_npi_subscript", [normal(3, 2, 4), [2, 0]], {"key": "(@, None, ..., 1:None:2)"}, lambda x, i: x[i, None, :, 1::2])
same("_npi_take_along_axis", np.take_along_axis, [normal(2, 3), [[2, 2], [0, -1]]], axis=1)
case("_npi_advanced_indexing_multiple", [normal(2, 3, 2), [[1, 0], [2, -1]]], {}, lambda x, at: x[tuple(at)])
case("_npx_index_add", [normal(3, 2), [[2, 2]], normal(2)], {}, lambda x, _, row: x + np.outer([0, 0, 2], row))
case("_npx_index_update", [normal(2, 2), [[0], [1]], normal(1)], {}, lambda x, _, y: np.where([[0, 1], [0, 0]], y, x))
refusal("_npx_index_add", [normal(3), [3], normal(1)], {}, "out of bounds")
refusal("_npi_share_memory", [normal(2), normal(2)], {}, "Call np.shares_memory")
kept = [[True, False, True], [False, False, False]]
weights = lambda x, kept: np.exp(x / 2) * kept / np.maximum((np.exp(x / 2) * kept).sum(1, keepdims=True), 1e-9)  # noqa: E731
case("masked_softmax", [normal(2, 3), kept], {"temperature": 2}, weights)
case("masked_log_softmax", [normal(2, 3), kept], {"temperature": 2}, lambda *xs: np.log(weights(*xs)), varied=())
chosen = [True, False, True]
case(
    "_npi_boolean_mask_assign_scalar",
    [normal(2, 3), chosen],
    {"value": 5, "start_axis": 1},
    lambda x, mask: np.where(mask, 5, x),
)
case(
    "_npi_boolean_mask_assign_tensor",
    [normal(3), chosen, normal(2)],
    {"start_axis": 0},
    lambda x, _, values: np.array([values[0], x[1], values[1]]),
)

for name, attrs, distribution in [
    ("uniform", {"low": 1, "high": 3}, scipy.stats.uniform(1, 2)),
    ("uniform_n", {"low": 1, "high": 3}, scipy.stats.uniform(1, 2)),
    ("normal", {"loc": 1, "scale": 3}, scipy.stats.norm(1, 3)),
    ("normal_n", {"loc": 1, "scale": 3}, scipy.stats.norm(1, 3)),
    ("logistic", {"loc": 1, "scale": 3}, scipy.stats.logistic(1, 3)),
    ("gumbel", {"loc": 1, "scale": 3}, scipy.stats.gumbel_r(1, 3)),
    ("laplace", {"loc": 1, "scale": 3}, scipy.stats.laplace(1, 3)),
    ("gamma", {"shape": 0.5, "scale": 3}, scipy.stats.gamma(0.5, scale=3)),
    ("exponential", {"scale": 3}, scipy.stats.expon(scale=3)),
    ("rayleigh", {"scale": 3}, scipy.stats.rayleigh(scale=3)),
    ("weibull", {"a": 3}, scipy.stats.weibull_min(3)),
    ("pareto", {"a": 3}, scipy.stats.lomax(3)),
    ("powerd", {"a": 3}, scipy.stats.powerlaw(3)),
    ("bernoulli", {"prob": 0.3, "is_logit": False}, scipy.stats.bernoulli(0.3)),
    ("choice", {"a": 7}, scipy.stats.randint(0, 7)),
]:
    case(f"_npi_{name}", [], attrs | {"size": 4000}, distribution=distribution)
case("_npi_random_randint", [], {"low": -2, "high": 5, "shape": 4000}, distribution=scipy.stats.randint(-2, 5))
attrs = {"loc": 1, "size": (2000, 2), "dtype": "float64"}
case("_npi_normal", [[1.0, 5.0]], attrs, distribution=scipy.stats.norm(1, [1, 5]))
TRIALS = {"n": 1000, "pvals": (0.2, 0.5, 0.3), "size": 2000}
second = lambda F: F.slice_axis(F._internal._npi_multinomial(**TRIALS), axis=1, begin=1, end=2)  # noqa: E731
case("_npi_multinomial", call=second, distribution=scipy.stats.binom(1000, 0.5))
refusal("_npi_normal", [], {"loc": 0, "scale": -1}, "scale is -1")
refusal("_npi_choice", [[0.0, 1.0]], {"a": 2, "size": 2, "replace": False, "weighted": True}, "2 entries")
