"""The workloads through the MXNet API. Each returns a step: call it, get a NumPy result."""

import functools
import io
import itertools
import tempfile
from pathlib import Path

import data
import mxnet as mx
import nets
import numpy as np
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn


class Seeded(mx.init.Initializer):
    """Weights from NumPy's generator, so that two implementations can be compared."""

    def _init_weight(self, name, array):
        fan_in = int(np.prod(array.shape[1:])) if len(array.shape) > 1 else 400
        array[:] = data.normal(*array.shape, seed=sum(array.shape)) * fan_in**-0.5


class Residual(nn.HybridBlock):
    def __init__(self, body, skip):
        super().__init__()
        self.body, self.skip = body, skip

    def hybrid_forward(self, F, x):
        return self.body(x) + (x if self.skip is None else self.skip(x))


class Kit:
    residual = Residual

    def chain(self, layers):
        net = nn.HybridSequential()
        net.add(*layers)
        return net

    def conv_bn(self, width, out, size, stride, groups=1):
        conv = nn.Conv2D(out, size, stride, size // 2, groups=groups, use_bias=False, in_channels=width)
        return self.chain([conv, nn.BatchNorm(in_channels=out)])

    def relu(self):
        return nn.Activation("relu")

    def relu6(self):
        return nn.HybridLambda(lambda F, x: F.clip(x, 0, 6))

    def max_pool(self):
        return nn.MaxPool2D(3, 2, 1)

    def classifier(self, width, classes):
        return self.chain([nn.GlobalAvgPool2D(), nn.Dense(classes, in_units=width)])


class EncoderLayer(nn.HybridBlock):
    """A BERT-base layer on (time, batch, 768)."""

    def __init__(self):
        super().__init__()
        self.qkv, self.project, self.widen, self.narrow = (
            nn.Dense(units, flatten=False) for units in (2304, 768, 3072, 768)
        )
        self.norm1, self.norm2 = nn.LayerNorm(), nn.LayerNorm()

    def hybrid_forward(self, F, x):
        qkv = self.qkv(x)
        weights = F.softmax(F.contrib.interleaved_matmul_selfatt_qk(qkv, heads=12))
        attended = F.contrib.interleaved_matmul_selfatt_valatt(qkv, weights, heads=12)
        x = self.norm1(x + self.project(attended))
        return self.norm2(x + self.narrow(F.LeakyReLU(self.widen(x), act_type="gelu")))


class DecoderLayer(nn.HybridBlock):
    """One token of width 512 attends to the keys and values so far, each of shape (8 heads, time, 64)."""

    def __init__(self):
        super().__init__()
        self.qkv, self.project, self.widen, self.narrow = (nn.Dense(units) for units in (1536, 512, 2048, 512))
        self.norm1, self.norm2 = nn.LayerNorm(), nn.LayerNorm()

    def hybrid_forward(self, F, x, keys, values):
        query, key, value = F.split(self.qkv(x).reshape((24, 1, 64)), 3, axis=0)
        keys, values = F.concat(keys, key, dim=1), F.concat(values, value, dim=1)
        weights = F.softmax(F.batch_dot(query, keys, transpose_b=True) / 8)
        x = self.norm1(x + self.project(F.batch_dot(weights, values).reshape((1, 512))))
        return self.norm2(x + self.narrow(F.relu(self.widen(x)))), keys, values


class Decoder(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.embed, self.score = nn.Embedding(data.VOCABULARY, 512), nn.Dense(data.VOCABULARY)
        self.layers = Kit().chain([DecoderLayer() for _ in range(6)])

    def hybrid_forward(self, F, token, *cache):
        x, longer = self.embed(token), []
        for at, layer in enumerate(self.layers):
            x, *pair = layer(x, *cache[2 * at : 2 * at + 2])
            longer += pair
        return self.score(x), *longer


def inference(net, inputs, static=True):
    """With MXNet's fastest CPU settings: static memory and oneDNN fusion."""
    net.initialize(Seeded())
    first = nd.array(next(inputs))
    net(first)
    net.optimize_for(first, backend="MKLDNN", static_alloc=static, static_shape=static)
    return lambda: net(nd.array(next(inputs))).asnumpy()


def int8_inference(net, inputs):
    """Calibrated on the three inputs, with a scale for each output channel."""
    from mxnet.contrib import quantization

    net.initialize(Seeded())
    samples = [nd.array(next(inputs)) for _ in range(3)]
    net.hybridize()
    net(samples[0])
    calibration = mx.io.NDArrayIter(nd.concat(*samples, dim=0), batch_size=len(samples[0]))
    net = quantization.quantize_net_v2(
        net, quantize_mode="smart", quantize_granularity="channel-wise", calib_data=calibration, calib_mode="naive"
    )
    net.hybridize(static_alloc=True, static_shape=True)
    return lambda: net(nd.array(next(inputs))).asnumpy()


def training(net, batches, hybridize=True):
    net.initialize(Seeded())
    loss_of = gluon.loss.SoftmaxCrossEntropyLoss()
    if hybridize:
        net.hybridize(static_alloc=True, static_shape=True)
        loss_of.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-3, "momentum": 0.9})
    batches = itertools.cycle([(nd.array(x), nd.array(y)) for x, y in batches])

    def step():
        x, y = next(batches)
        with autograd.record():
            loss = loss_of(net(x), y).mean()
        loss.backward()
        trainer.step(1)
        nd.waitall()
        return loss.asnumpy()

    return step


def resnet50_infer(run=inference):
    return run(nets.resnet50(Kit()), itertools.cycle(data.pictures(1)))


def resnet18_infer_batch16():
    return inference(nets.resnet18(Kit()), itertools.cycle(data.pictures(16)))


def mobilenet_infer(run=inference):
    return run(nets.mobilenet_v2(Kit()), itertools.cycle(data.pictures(1)))


def bert_infer(run=inference):
    tokens = [data.normal(128, 1, 768, seed=seed) for seed in range(3)]
    return run(Kit().chain([EncoderLayer() for _ in range(12)]), itertools.cycle(tokens))


resnet50_infer_int8 = functools.partial(resnet50_infer, int8_inference)
mobilenet_infer_int8 = functools.partial(mobilenet_infer, int8_inference)
bert_infer_int8 = functools.partial(bert_infer, int8_inference)


def changing_shapes_infer():
    return inference(nets.resnet18(Kit()), data.ever_new_sizes(), static=False)


def transformer_decode():
    """32 tokens, one at a time, after a prompt of 32. The tokens are given, so that a near tie cannot part two runs."""
    net = Decoder()
    net.initialize(Seeded())
    net.hybridize(static_alloc=True)
    prompt = [nd.array(data.normal(8, 32, 64, seed=seed)) for seed in range(12)]

    def step():
        cache = prompt
        for token in data.integers(data.VOCABULARY, 32, 1):
            scores, *cache = net(nd.array(token), *cache)
            scores = scores.asnumpy()
        return scores

    return step


def resnet18_train():
    batches = [(x, data.integers(1000, 16, seed=i)) for i, x in enumerate(data.pictures(16, 128))]
    return training(nets.resnet18(Kit()), batches)


def lstm_train():
    layers = [nn.Embedding(data.VOCABULARY, 256), gluon.rnn.LSTM(256, 2, input_size=256)]
    net = Kit().chain([*layers, nn.Dense(data.VOCABULARY, flatten=False)])
    text = [data.integers(data.VOCABULARY, 36, 20, seed=seed) for seed in range(3)]
    return training(net, [(words[:-1], words[1:]) for words in text])


def mlp_train_eager():
    net = Kit().chain([nn.Dense(128, "relu"), nn.Dense(64, "relu"), nn.Dense(10)])
    batches = [(data.normal(32, 784, seed=i), data.integers(10, 32, seed=i)) for i in range(3)]
    return training(net, batches, hybridize=False)


def recommender_train(context=None):
    sym = mx.sym
    parts = [sym.var("dense")]
    for i in range(data.FIELDS):
        table = sym.var(f"table{i}_weight", stype="row_sparse")
        field = sym.var(f"field{i}")
        parts.append(sym.Embedding(field, table, data.FIELD_SIZE, 16, sparse_grad=True))
    wide = sym.var("wide_weight", shape=(data.SPARSE_WIDTH, 16), stype="row_sparse")
    hidden = sym.concat(*parts, sym.sparse.dot(sym.var("sparse", stype="csr"), wide))
    for units in (256, 128):
        hidden = sym.relu(sym.FullyConnected(hidden, num_hidden=units))
    click = sym.LogisticRegressionOutput(sym.FullyConnected(hidden, num_hidden=1), sym.var("clicked"))
    dwell = sym.LinearRegressionOutput(sym.FullyConnected(hidden, num_hidden=1), sym.var("dwell"))

    def batch(seed):
        raw = data.clicks(seed)
        rows, per_row = raw["columns"].shape
        csr = np.ones(rows * per_row), raw["columns"].ravel(), np.arange(rows + 1) * per_row
        sparse = nd.sparse.csr_matrix(csr, shape=(rows, data.SPARSE_WIDTH), dtype="float32")
        inputs = [nd.array(raw["dense"]), *map(nd.array, raw["fields"]), sparse]
        return mx.io.DataBatch(inputs, [nd.array(raw["clicked"]), nd.array(raw["dwell"])])

    batches = [batch(seed) for seed in range(8)]
    inputs, labels = ["dense", *(f"field{i}" for i in range(data.FIELDS)), "sparse"], ["clicked", "dwell"]
    module = mx.mod.Module(sym.Group([click, dwell]), inputs, labels, context=context or mx.cpu())
    module.bind(
        [(name, array.shape) for name, array in zip(inputs, batches[0].data, strict=True)],
        [(name, array.shape) for name, array in zip(labels, batches[0].label, strict=True)],
    )
    module.init_params(Seeded())
    module.init_optimizer(optimizer="adam")
    batches = itertools.cycle(batches)

    def step():
        module.forward_backward(next(batches))
        module.update()
        nd.waitall()
        return module.get_outputs()[0].asnumpy()

    return step


def small_ops_x1000():
    start, scale = nd.array(data.normal(16)), nd.array(data.normal(16, seed=1) / 8)

    def step():
        x = start
        for _ in range(500):
            x = x * scale + start
        return x.asnumpy()

    return step


def jpeg_pipeline():
    from PIL import Image

    folder = tempfile.TemporaryDirectory()
    path = str(Path(folder.name, "pictures.rec"))
    records = mx.recordio.MXRecordIO(path, "w")
    for i in range(128):
        coarse = Image.fromarray(data.integers(256, 47, 63, 3, seed=i).astype("uint8"))
        jpeg = io.BytesIO()
        coarse.resize((500, 375), Image.BICUBIC).save(jpeg, "JPEG", quality=90)
        records.write(mx.recordio.pack(mx.recordio.IRHeader(0, i, i, 0), jpeg.getvalue()))
    records.close()
    batches = mx.io.ImageRecordIter(
        path_imgrec=path, data_shape=(3, 224, 224), batch_size=32, resize=256, verbose=False
    )

    def step(keep=folder):
        batches.reset()
        return np.array([b.data[0].asnumpy()[:, :, ::16, ::16].mean((1, 2, 3)) for b in batches])

    return step
