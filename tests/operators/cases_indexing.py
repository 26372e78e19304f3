"""Operators whose positions are data."""

import numpy as np
from operators.runner import case, integers, refusal, uniform

for mode in ("clip", "wrap"):
    for axis in (0, -1):
        case(
            "take",
            [uniform(4, 2, 3), integers(2, 3, low=-6, high=6)],
            {"axis": axis, "mode": mode},
            lambda x, at, axis=axis, mode=mode: x.take(at, axis, mode=mode),
            empty=[1],
        )
    for axis in (0, -1):
        case(
            "pick",
            [uniform(3, 3), np.array([5.0, -1, 1])],
            {"axis": axis, "mode": mode},
            lambda x, at, axis=axis, mode=mode: x.take(at.astype(int), axis, mode=mode).diagonal(),
            varied=[0],
        )
case("take", [uniform(4, 2), [3, 0]], {"mode": "raise"}, lambda x, at: x[at])
refusal("take", [uniform(4, 2), [-1]], {"mode": "raise"}, "index -1 is out of bounds")
refusal("take", [uniform(4, 2), [4]], {"mode": "raise"}, "index 4 is out of bounds")
case("pick", [uniform(2, 3), [2, 0]], {"keepdims": True}, lambda x, at: np.take_along_axis(x, at[:, None], 1))
refusal("pick", [uniform(2, 3), [2, 0, 1]], {}, "one entry for each line")


def written(x, key, values):
    x[key] = values
    return x


ROWS = np.arange(3)
case("batch_take", [uniform(3, 4), np.array([3, 0, 9], "int32")], expect=lambda x, at: x[ROWS, at.clip(0, 3)])
case(
    "batch_take",
    [uniform(2, 3, 4), np.zeros((2, 3), "int32")],
    expect=lambda x, at: x[..., 0],
    differs="MXNet reads the wrong rows",
)
case(
    "fill_element_0index",
    [uniform(3, 4, dtype="float32"), uniform(3, dtype="float32"), integers(3, high=4, dtype="float32")],
    expect=lambda x, values, at: written(x, (ROWS, at.astype(int)), values),
)
case("_onehot_encode", [np.array([2, 0], "float32"), uniform(2, 3, dtype="float32")], expect=[[0, 0, 1], [1, 0, 0]])

for low, differs in [(0, ""), (-3, "MXNet's gradient misplaces negative indices")]:
    inputs = [uniform(3, 4, 2), integers(2, 2, 3, low=low, high=3)]
    case("gather_nd", inputs, expect=lambda x, at: x[tuple(at)], differs=differs)
refusal("gather_nd", [uniform(3, 4), [[0], [4]]], {}, "index 4 is out of bounds")
AT = [[0, 2, 1], [3, 0, 3]]
case("scatter_nd", [uniform(3, 2), AT], {"shape": (3, 4, 2)}, lambda x, at: written(np.zeros((3, 4, 2)), tuple(at), x))
case("scatter_nd", [[1, 2, 3], [[0, 1, 0]]], {"shape": (3,)}, [3, 2, 0])
refusal("scatter_nd", [uniform(2), AT], {"shape": (3, 4)}, "do not fit")
refusal("scatter_nd", [uniform(3), AT], {"shape": (3, 3)}, "index 3 is out of bounds")
case(
    "_scatter_set_nd",
    [uniform(3, 4), uniform(3), AT],
    {"shape": (3, 4)},
    lambda x, values, at: written(x, tuple(at), values),
    differs="MXNet needs out=lhs",
)

for shape in [(3, 4, 5), (-1, 4, 5)]:
    case("_ravel_multi_index", [integers(3, 6, high=3)], {"shape": shape}, lambda x: np.ravel_multi_index(x, (3, 4, 5)))
    case(
        "_unravel_index",
        [integers(6, high=60, dtype="float32")],
        {"shape": shape},
        lambda x: np.array(np.unravel_index(x.astype(int), (3, 4, 5))),
        returns="float32",
        empty=[0],
    )
refusal("_ravel_multi_index", [[[1], [4]]], {"shape": (3, 4)}, "index 4 is out of bounds")
refusal("_unravel_index", [[12]], {"shape": (3, 4)}, "index 12 is out of bounds")

case("one_hot", [[[0, 2], [3, -1]]], {"depth": 3}, lambda x: x[..., None] == np.arange(3), returns="float32", empty=[0])
case("one_hot", [[1.0]], {"depth": 2, "on_value": 5, "off_value": -1, "dtype": "int32"}, [[-1, 5]], varied=())
case(
    "Embedding",
    [[[4.0, 1], [4, 7]], uniform(5, 3)],
    {"input_dim": 5, "output_dim": 3, "dtype": "float64"},
    lambda at, weight: weight.take(at.astype(int), 0, mode="clip"),
    varied=[1],
    empty=[0],
)
case("_contrib_boolean_mask", [uniform(4, 2), [1, 0, 0, 1]], expect=lambda x, mask: x[mask != 0], empty=[0, 1])

case(
    "_contrib_dynamic_reshape",
    [uniform(2, 3, 4), [0, -1]],
    expect=lambda x, _: x.reshape(2, 12),
    differs="It came with MXNet 2.0",
)
refusal("_contrib_dynamic_reshape", [uniform(2, 3), [[6]]], {}, "needs to be a vector")
