"""The small operators of `contrib`."""

import numpy as np
from operators.runner import case, refusal, uniform

for a, b, attrs in [
    ([1.0, np.inf, np.nan], [1 + 1e-6, np.inf, np.nan], {"equal_nan": True}),
    ([1.0, np.nan], [1, np.nan], {"equal_nan": False}),
    ([1.0, 2], [1, 2.001], {}),
    ([1.0, 2], [1, 2.5], {"rtol": 0.125, "atol": 0.25}),
]:
    case("_contrib_allclose", [a, b], attrs, np.allclose(a, b, **attrs), varied=(), returns="uint8")
case("_contrib_allclose", [[2.0], [np.inf]], {}, 0, varied=(), differs="MXNet finds every number close to infinity")

POSITIONS = np.moveaxis(np.indices((2, 3, 2)), 0, -1)
case("_contrib_index_array", [uniform(2, 3, 2)], expect=POSITIONS, varied=(), returns="int64")
case("_contrib_index_array", [uniform(2, 3, 2)], {"axes": (-1, 0)}, POSITIONS[..., [2, 0]], varied=())
refusal("_contrib_index_array", [uniform(2, 3)], {"axes": (2,)}, "out of range")

case(
    "_contrib_index_copy", [uniform(4, 2), [3, 0], uniform(2, 2)], {}, lambda x, _, new: np.r_[new[1:], x[1:3], new[:1]]
)
refusal("_contrib_index_copy", [uniform(4, 2), [4], uniform(1, 2)], {}, "out of")

ON_A_GPU = {"differs": "MXNet has this only on a GPU"}
case(
    "_contrib_count_sketch",
    [uniform(2, 5), [[2.0, 0, 2, 1, 0]], [[1.0, -1, -1, 1, 1]]],
    {"out_dim": 4},
    lambda x, places, signs: (x * signs) @ np.eye(4)[places[0].astype(int)],
    varied=[0],
    empty=[0],
    **ON_A_GPU,
)
for shape in [(3, 8), (2, 1, 2, 14)]:
    case("_contrib_fft", [uniform(*shape)], {}, lambda x: np.fft.fft(x).copy().view(float), empty=[0], **ON_A_GPU)
    case(
        "_contrib_ifft", [uniform(*shape)], {}, lambda x: np.fft.ifft(x.view(complex), norm="forward").real, **ON_A_GPU
    )
refusal("_contrib_ifft", [uniform(2, 5)], {}, "pairs")

ONEDNN = {"differs": "With oneDNN, MXNet starts uint8 at zero and divides by half a step more"}
REALS, RANGE = np.float32([-1, -0.3, 0, 0.7, 3]), [np.float32([-1]), np.float32([3])]
for kind, integers, low, step, zero in [
    ("uint8", [0, 45, 64, 108, 255], -1, 4 / 255, -1),
    ("int8", [-42, -13, 0, 30, 127], -3, 3 / 127, 0),
]:
    case(
        "_contrib_quantize",
        [REALS, *RANGE],
        {"out_type": kind},
        (integers, [low], [3]),
        returns=(kind, "f4", "f4"),
        **ONEDNN,
    )
    case(
        "_contrib_dequantize",
        [np.array(integers, kind), *RANGE],
        {},
        np.multiply(integers, step) + zero,
        returns="f4",
        **ONEDNN,
    )
case("_contrib_quantize", [REALS * 9, *RANGE], {}, ([0, 0, 64, 255, 255], [-1], [3]), differs="MXNet wraps round")
refusal("_contrib_dequantize", [REALS, *RANGE], {}, "int8 or uint8")


def window_matrix(steps, dilations, w, symmetric):
    """For each head, step and slot, a row that picks the step which the slot stands for."""
    offsets = np.arange(-w, w * symmetric + 1)
    return np.array([[np.eye(steps, k=dilation * offset) for offset in offsets] for dilation in dilations])


for symmetric in True, False:
    picks, window = window_matrix(5, [1, 3], 2, symmetric), {"w": 2, "symmetric": symmetric}
    dilations, scores = np.int32([1, 3]), uniform(2, 5, 2, picks.shape[1])
    case(
        "_contrib_sldwin_atten_score",
        [uniform(2, 5, 2, 3), uniform(2, 5, 2, 3), dilations],
        window,
        lambda query, key, _, picks=picks: np.einsum("bihd,hjit,bthd->bihj", query, picks, key),
        differs="it came with MXNet 2.0",
    )
    case(
        "_contrib_sldwin_atten_context",
        [scores, uniform(2, 5, 2, 3), dilations],
        window,
        lambda score, value, _, picks=picks: np.einsum("bihj,hjit,bthd->bihd", score, picks, value),
        differs="it came with MXNet 2.0",
    )
    valid = np.arange(5) < np.array([[5], [3]])
    mask = np.einsum("bi,hjit,bt->bihj", valid, picks, valid)
    lengths = np.int32([5, 3])
    case(
        "_contrib_sldwin_atten_mask_like", [scores, dilations, lengths], window, mask, differs="it came with MXNet 2.0"
    )
refusal("_contrib_sldwin_atten_context", [uniform(1, 4, 1, 2), uniform(1, 4, 1, 2), [1]], window, "2 slots, but w=2")
refusal("_contrib_sldwin_atten_score", [uniform(1, 4, 1, 2), uniform(1, 4, 1, 2), [0]], window, "dilation is 0")
