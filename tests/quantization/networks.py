"""Tiny networks of the kinds that people quantize, with weights and inputs from NumPy. They run on MXNet 1.9.1 too."""

import mxnet as mx
import numpy as np

sym = mx.sym


def conv(x, name, filters, size=1, stride=1, groups=1, no_bias=True):
    shape = {"kernel": (size, size), "stride": (stride, stride), "pad": (size // 2, size // 2)}
    return sym.Convolution(x, num_filter=filters, num_group=groups, no_bias=no_bias, name=name, **shape)


def conv_bn(x, name, *args, **kwargs):
    return sym.BatchNorm(conv(x, name, *args, **kwargs), fix_gamma=False, name=f"{name}_bn")


def relu(x):
    return sym.Activation(x, act_type="relu")


def dense(x, name, units):
    return sym.FullyConnected(x, num_hidden=units, flatten=False, name=name)


def classifier(x):
    pooled = sym.Pooling(x, kernel=(1, 1), global_pool=True, pool_type="avg")
    return sym.FullyConnected(sym.flatten(pooled), num_hidden=10, name="classes")


def resnet():
    x = sym.Pooling(relu(conv_bn(sym.var("data"), "stem", 8, 3)), kernel=(3, 3), stride=(2, 2), pad=(1, 1))
    x = relu(conv_bn(relu(conv_bn(x, "a1", 8, 3)), "a2", 8, 3) + x)
    x = relu(conv_bn(x, "skip", 16, 1, 2) + conv_bn(relu(conv_bn(x, "b1", 8, 3, 2)), "b2", 16))
    return classifier(x), (4, 3, 12, 12)


def mobilenet():
    def block(x, name, stride):
        x = sym.clip(conv_bn(x, f"{name}1", 24), 0, 6)
        return conv_bn(sym.clip(conv_bn(x, f"{name}2", 24, 3, stride, 24), 0, 6), f"{name}3", 8)

    x = block(sym.clip(conv_bn(sym.var("data"), "stem", 8, 3), 0, 6), "a", 2)
    return classifier(sym.clip(conv_bn(block(x, "b", 1) + x, "last", 16), 0, 6)), (4, 3, 12, 12)


def ssd():
    """The scores and offsets of every anchor. Which boxes survive suppression would turn on the last bit."""
    fine = relu(conv(sym.var("data"), "fine", 8, 3, 2, no_bias=False))
    branches = [relu(conv(fine, f"branch{size}", 8, size, 2, no_bias=False)) for size in (1, 3)]
    maps = {"near": fine, "far": sym.concat(*branches)}

    def heads(kind, width):
        parts = [conv(x, f"{name}_{kind}", width, 3, no_bias=False) for name, x in maps.items()]
        return sym.concat(*(sym.flatten(sym.transpose(part, (0, 2, 3, 1))) for part in parts))

    anchors = sym.concat(*(sym.contrib.MultiBoxPrior(x, sizes=(0.5,)) for x in maps.values()))
    boxes = sym.broadcast_add(heads("offsets", 4).reshape((0, -1, 4)), anchors)
    return sym.concat(sym.softmax(heads("scores", 3).reshape((0, -1, 3))), boxes, dim=2), (2, 3, 8, 8)


def bert():
    x = sym.Embedding(sym.var("data"), input_dim=20, output_dim=16, name="words")
    x = sym.LayerNorm(sym.swapaxes(x, 0, 1), name="norm0")
    qkv = dense(x, "qkv", 48)
    attention = sym.softmax(sym.contrib.interleaved_matmul_selfatt_qk(qkv, heads=2))
    attended = sym.contrib.interleaved_matmul_selfatt_valatt(qkv, attention, heads=2)
    x = sym.LayerNorm(x + dense(attended, "project", 16), name="norm1")
    widened = sym.LeakyReLU(dense(x, "widen", 32), act_type="gelu")
    return sym.LayerNorm(x + dense(widened, "narrow", 16), name="norm2"), (2, 6)


def lstm():
    x = sym.swapaxes(sym.Embedding(sym.var("data"), input_dim=20, output_dim=8, name="words"), 0, 1)
    first = {name: sym.zeros((2, 2, 8)) for name in ("state", "state_cell")}
    x = sym.RNN(x, sym.var("lstm_parameters"), state_size=8, num_layers=2, mode="lstm", name="lstm", **first)
    # MXNet cannot quantize a layer that reads its LSTM directly.
    return dense(sym.tanh(x), "classes", 10), (2, 6)


NETWORKS = {make.__name__: make for make in (resnet, mobilenet, ssd, bert, lstm)}


def build(name):
    """A network's graph, its two dictionaries of parameters, and a batch."""
    with mx.name.NameManager():
        graph, shape = NETWORKS[name]()
    random = np.random.RandomState(0)

    def draw(name, shape):
        if name.endswith(("gamma", "var")):
            return random.uniform(0.7, 1.3, shape)
        if name.endswith("weight") and name != "words_weight":
            weight = random.normal(size=shape) * np.prod(shape[1:]) ** -0.5
            # Without VNNI, oneDNN sums the products of two neighbouring inputs in 16 bits, which saturate unless their
            # weights have opposite signs.
            weight[:, 1::2] = -np.copysign(weight[:, 1::2], weight[:, :-1:2])
            return weight
        return random.normal(size=shape) * (1 if name == "words_weight" else 0.3)

    shapes, _, state_shapes = graph.infer_shape(data=shape)
    named = (
        zip(graph.list_arguments(), shapes, strict=True),
        zip(graph.list_auxiliary_states(), state_shapes, strict=True),
    )
    args, aux = ({k: mx.nd.array(draw(k, v)) for k, v in each if k != "data"} for each in named)
    return graph, args, aux, mx.nd.array(random.randint(20, size=shape) if len(shape) == 2 else random.rand(*shape) * 2)


def run(graph, args, aux, x):
    return graph.bind(mx.cpu(), {**args, "data": x}, aux_states=aux, grad_req="null").forward()[0].asnumpy()
