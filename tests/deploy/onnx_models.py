"""Small ONNX models, written in ONNX's text form."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

#: One layer of BERT as PyTorch spells it for operator set 13, with its arithmetic on shapes.
TRANSFORMER = """
(int64[batch, length] input_ids, int64[batch, length] attention_mask) => (float[batch, length, 8] hidden) {
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    first = Constant<value_ints = [0]>()
    middle = Constant<value_ints = [1, 2]>()
    by_heads = Constant<value_ints = [2, 4]>()
    rest = Constant<value_ints = [-1]>()
    shape = Shape(input_ids)
    length = Gather(shape, one)
    steps = Range(zero, length, one)
    of_words = Gather(words, input_ids)
    of_places = Gather(places, steps)
    x = Add(of_words, of_places)

    batch = Gather(shape, zero)
    batches = Unsqueeze(batch, first)
    lengths = Unsqueeze(length, first)
    split_shape = Concat<axis = 0>(batches, lengths, by_heads)
    product = MatMul(x, qkv_weight)
    qkv = Add(qkv_bias, product)
    q, k, v = Split<axis = -1>(qkv)
    q_split = Reshape(q, split_shape)
    k_split = Reshape(k, split_shape)
    v_split = Reshape(v, split_shape)
    queries = Transpose<perm = [0, 2, 1, 3]>(q_split)
    keys = Transpose<perm = [0, 2, 3, 1]>(k_split)
    values = Transpose<perm = [0, 2, 1, 3]>(v_split)
    products = MatMul(queries, keys)
    two = Constant<value_float = 2.0>()
    scaled = Div(products, two)
    mask = Unsqueeze(attention_mask, middle)
    is_seen = Cast<to = 9>(mask)
    never = Constant<value_float = -10000.0>()
    scores = Where(is_seen, scaled, never)
    shares = Softmax(scores)
    mixed = MatMul(shares, values)
    by_steps = Transpose<perm = [0, 2, 1, 3]>(mixed)
    joined_shape = Concat<axis = 0>(batches, lengths, rest)
    joined = Reshape(by_steps, joined_shape)
    total = Add(joined, x)

    mean = ReduceMean<axes = [-1]>(total)
    centred = Sub(total, mean)
    squares = Pow(centred, two)
    variance = ReduceMean<axes = [-1]>(squares)
    eps = Constant<value_float = 0.001>()
    raised = Add(variance, eps)
    deviation = Sqrt(raised)
    standard = Div(centred, deviation)
    stretched = Mul(standard, gamma)
    hidden = Add(stretched, beta)
}
"""
TRANSFORMER_WEIGHTS = {
    "words": (20, 8),
    "places": (32, 8),
    "qkv_weight": (8, 24),
    "qkv_bias": (24,),
    "gamma": (8,),
    "beta": (8,),
}


def model(text, opset=17, functions="", **weights):
    """A model from the text of its graph. A weight is an array, or the shape of a random one."""
    header = f'<ir_version: 10, producer_name: "tests", opset_import: ["" : {opset}, "local" : 1]>'
    parsed = onnx.parser.parse_model(f"{header} graph {text} {functions}")
    rng = np.random.default_rng(0)
    for name, value in weights.items():
        array = rng.normal(0, 0.5, value).astype("float32") if isinstance(value, tuple) else np.asarray(value)
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return parsed


def transformer():
    return model(TRANSFORMER, 13, **TRANSFORMER_WEIGHTS)
