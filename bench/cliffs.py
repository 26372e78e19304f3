"""Small workloads off the path of the usual benchmarks. Runs on remx and on MXNet 1.9.1.

    cliffs.py [--mxnet PYTHON] [WORD ...]

prints the name and the best CPU milliseconds, on one thread, of each case whose name holds one of the words. With
`--mxnet` it runs them in that interpreter too, twice each in turn, and fails if a case takes over 1.2x MXNet's time,
which allows for noise.

A case is a function that builds its inputs and returns a callable.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import atexit
import io
import shutil
import subprocess
import sys
import tempfile
import time
import warnings

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn

CASES = {}
SECONDS = 0.3
rng = np.random.RandomState(0)


def case(build):
    CASES[build.__name__] = build
    return build


def normal(*shape, dtype="float32"):
    return nd.array(rng.standard_normal(shape), dtype=dtype)


def uniform(*shape, dtype="float32"):
    return nd.array(rng.uniform(0.1, 1, shape), dtype=dtype)


def whole(high, *shape, dtype="float32"):
    return nd.array(rng.randint(0, high, shape), dtype=dtype)


def call(function, *args, **options):
    return lambda: function(*args, **options)


def trained(function, *args, **options):
    """The forward and the backward pass, for the gradient of every argument."""
    for arg in args:
        arg.attach_grad()

    def run():
        with autograd.record():
            out = function(*args, **options)
        out.backward()

    return run


def scratch(name):
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, True)
    return os.path.join(folder, name)


def sparse_rows(rows, columns, each):
    indices = np.sort(rng.randint(0, columns // each, (rows, each)) + np.arange(each) * (columns // each), axis=1)
    parts = rng.rand(rows * each).astype("float32"), indices.ravel(), np.arange(rows + 1) * each
    return nd.sparse.csr_matrix(parts, shape=(rows, columns))


def jpeg(height, width):
    from PIL import Image

    file = io.BytesIO()
    coarse = Image.fromarray(rng.randint(0, 256, (height // 8, width // 8, 3)).astype("uint8"))
    coarse.resize((width, height), Image.BICUBIC).save(file, "JPEG", quality=90)
    return file.getvalue()


def boxes(count):
    corners = rng.uniform(0, 0.9, (count, 2))
    return np.hstack([corners, corners + rng.uniform(0.02, 0.1, (count, 2))])


def regions(count):
    return nd.array(np.hstack([np.zeros((count, 1)), boxes(count) * [50, 38, 50, 38]]))


def positive_definite(*shape):
    a = rng.standard_normal(shape)
    return nd.array(a @ a.swapaxes(-1, -2) + shape[-1] * np.eye(shape[-1]))


def convolution(data, weight, function=nd.Convolution, run=call, **options):
    filters = weight[0] if function is nd.Convolution else weight[1] * options.get("num_group", 1)
    return run(function, normal(*data), normal(*weight), kernel=weight[2:], num_filter=filters, no_bias=True, **options)


def as_numpy(*arrays):
    return [array.as_np_ndarray() for array in arrays]


# fmt: off
CASES.update(
    # Ordering
    sort_long=lambda: call(nd.sort, normal(300_000)),
    sort_rows=lambda: call(nd.sort, normal(2000, 100)),
    topk_rows=lambda: call(nd.topk, normal(64, 30_000), k=10),
    topk_long=lambda: call(nd.topk, normal(1_000_000), k=100),
    argmax_rows=lambda: call(nd.argmax, normal(1000, 1000), axis=1),
    argmax_channels=lambda: call(nd.argmax, normal(1, 21, 256, 256), axis=1),
    unique=lambda: call(mx.np.unique, *as_numpy(whole(1000, 200_000))),
    # Indexing
    take_last_axis=lambda: call(nd.take, normal(500, 2000), whole(2000, 1000), axis=1),
    take_backward=lambda: trained(nd.take, normal(20_000, 64), whole(20_000, 20_000)),
    pick=lambda: call(nd.pick, normal(100_000, 10), whole(10, 100_000)),
    unravel_index=lambda: call(nd.unravel_index, whole(10**6, 200_000), shape=(100, 100, 100)),
    one_hot_wide=lambda: call(nd.one_hot, whole(10_000, 128), 10_000),
    one_hot_narrow=lambda: call(nd.one_hot, whole(3, 200_000), 3),
    gather_nd=lambda: call(nd.gather_nd, normal(1000, 1000), whole(1000, 2, 300_000)),
    scatter_nd=lambda: call(nd.scatter_nd, normal(300_000), whole(1000, 2, 300_000), shape=(1000, 1000)),
    boolean_mask=lambda: call(nd.contrib.boolean_mask, normal(100_000, 8), whole(2, 100_000)),
    nonzero=lambda: call(mx.np.nonzero, *as_numpy(whole(2, 700, 700))),
    sequence_reverse=lambda: call(nd.SequenceReverse, normal(100, 64, 128), whole(99, 64) + 1, True),
    sequence_mask=lambda: call(nd.SequenceMask, normal(100, 64, 128), whole(99, 64) + 1, True),
    # Movement
    stack_many=lambda: call(nd.stack, *[normal(64) for _ in range(1000)]),
    split_many=lambda: call(nd.split, normal(32, 500, 64), 500, axis=1),
    pad_constant=lambda: call(nd.pad, normal(4, 16, 128, 128), "constant", (0, 0, 0, 0, 3, 3, 3, 3)),
    tile=lambda: call(nd.tile, normal(300, 3), (30, 30)),
    flip_channels=lambda: call(nd.flip, whole(256, 720, 1280, 3, dtype="uint8"), 2),
    transpose_to_numpy=lambda: (lambda x: lambda: x.transpose((0, 3, 1, 4, 2)).asnumpy())(normal(8, 17, 19, 21, 23)),
    # Reductions
    sum_odd_axes=lambda: call(nd.sum, normal(31, 33, 35, 37), axis=(0, 2)),
    sum_short_rows=lambda: call(nd.sum, normal(400_000, 3), axis=1),
    cumsum_first_axis=lambda: call(nd.cumsum, normal(1000, 1000), axis=0),
    cumsum_int32=lambda: call(nd.cumsum, whole(9, 500_000, dtype="int32")),
    softmax_few_classes=lambda: call(nd.softmax, normal(200_000, 3)),
    softmax_channels=lambda: call(nd.softmax, normal(1, 21, 200, 200), axis=1),
    histogram=lambda: call(nd.histogram, normal(500_000), bins=100, range=(-3, 3)),
    # Pointwise
    sin=lambda: call(nd.sin, normal(1_000_000)),
    power_half=lambda: (lambda x: lambda: x**0.5)(uniform(1_000_000)),
    power_arrays=lambda: call(nd.power, uniform(1_000_000), normal(1_000_000)),
    arctan=lambda: call(nd.arctan, normal(1_000_000)),
    log2=lambda: call(nd.log2, uniform(1_000_000)),
    gammaln_training=lambda: trained(nd.gammaln, 9 * uniform(300_000)),
    log1p=lambda: call(nd.log1p, uniform(1_000_000)),
    softrelu=lambda: call(nd.Activation, normal(1_000_000), "softrelu"),
    elu=lambda: call(nd.LeakyReLU, normal(1_000_000), act_type="elu"),
    modulo=lambda: (lambda x: lambda: x % 7)(whole(1000, 1_000_000)),
    leaky=lambda: call(nd.LeakyReLU, normal(1_000_000)),
    exp_float64=lambda: call(nd.exp, normal(200_000, dtype="float64")),
    tan_float64=lambda: call(nd.tan, normal(200_000, dtype="float64")),
    arctan_float64=lambda: call(nd.arctan, normal(200_000, dtype="float64")),
    arcsinh_float64=lambda: call(nd.arcsinh, normal(200_000, dtype="float64")),
    linspace=lambda: call(nd.linspace, 0, 1, 500_000),
    divide_int32=lambda: (lambda x: lambda: x / 7)(whole(100, 500_000, dtype="int32")),
    bitwise_xor=lambda: call(mx.np.bitwise_xor, *as_numpy(*[whole(100, 500_000, dtype="int32")] * 2)),
    logical_not=lambda: call(mx.np.logical_not, as_numpy(normal(1_000_000))[0] > 0),
    add_uint8=lambda: (lambda x: lambda: x + x)(whole(100, 4_000_000, dtype="uint8")),
    add_float16=lambda: (lambda x: lambda: x + x)(normal(1_000_000, dtype="float16")),
    cast_to_int32=lambda: call(whole(256, 1_000_000).astype, "int32"),
    cast_from_float16=lambda: call(normal(500_000, dtype="float16").astype, "float32"),
    cast_to_uint8=lambda: call(whole(256, 2_000_000).astype, "uint8"),
    # Products and factorisations
    dot_float64=lambda: call(nd.dot, normal(400, 400, dtype="float64"), normal(400, 400, dtype="float64")),
    dot_vectors=lambda: call(nd.dot, normal(1_000_000), normal(1_000_000)),
    # MXNet's matmul refuses these two types on a CPU.
    product_float16=lambda: call(mx.np.einsum, "ij,jk->ik", *as_numpy(*[normal(100, 100, dtype="float16")] * 2)),
    product_int32=lambda: call(mx.np.einsum, "ij,jk->ik", *as_numpy(*[whole(9, 200, 200, dtype="int32")] * 2)),
    batch_dot_vectors=lambda: call(nd.batch_dot, normal(4000, 1, 128), normal(4000, 128, 1)),
    batch_dot_tiny=lambda: call(nd.batch_dot, normal(5000, 4, 4), normal(5000, 4, 4)),
    batch_dot_points=lambda: call(nd.batch_dot, normal(20_000, 3, 3), normal(20_000, 3, 1)),
    dot_matrix_vector=lambda: call(nd.dot, normal(2000, 2000), normal(2000)),
    dot_vector_matrix=lambda: call(nd.dot, normal(2000), normal(2000, 2000)),
    dot_points=lambda: call(nd.dot, normal(300_000, 3), normal(3, 3)),
    einsum_attention=lambda: call(mx.np.einsum, "bhid,bhjd->bhij", *as_numpy(*[normal(2, 4, 64, 32)] * 2)),
    einsum_short_dots=lambda: call(mx.np.einsum, "ij,ij->i", *as_numpy(*[normal(50_000, 8)] * 2)),
    cholesky_tiny=lambda: call(nd.linalg.potrf, positive_definite(5000, 4, 4)),
    inverse=lambda: call(nd.linalg.inverse, positive_definite(300, 300)),
    determinant_tiny=lambda: call(nd.linalg.det, positive_definite(5000, 3, 3)),
    triangular_solve=lambda: call(nd.linalg.trsm, nd.linalg.potrf(positive_definite(400, 400)), normal(400, 400)),
    svd=lambda: call(mx.np.linalg.svd, *as_numpy(normal(100, 200))),
    # Layers
    deconvolution=lambda: convolution((4, 64, 32, 32), (64, 32, 4, 4), nd.Deconvolution, stride=(2, 2), pad=(1, 1)),
    deconvolution_bilinear=lambda: convolution(
        (1, 21, 32, 32), (21, 1, 16, 16), nd.Deconvolution, stride=(8, 8), pad=(4, 4), num_group=21),
    convolution_1d=lambda: convolution((8, 64, 1000), (64, 64, 5), dilate=(4,)),
    convolution_grouped=lambda: convolution((2, 128, 56, 56), (128, 4, 3, 3), pad=(1, 1), num_group=32),
    convolution_grouped_pointwise=lambda: convolution((2, 96, 28, 28), (96, 12, 1, 1), num_group=8),
    convolution_grouped_training=lambda: convolution(
        (2, 128, 28, 28), (128, 4, 3, 3), run=trained, pad=(1, 1), num_group=32),
    convolution_grouped_strided=lambda: convolution(
        (2, 256, 28, 28), (256, 8, 3, 3), run=trained, pad=(1, 1), stride=(2, 2), num_group=32),
    convolution_depthwise_wide=lambda: convolution((1, 96, 56, 56), (96, 1, 7, 7), pad=(3, 3), num_group=96),
    convolution_one_channel=lambda: convolution((1, 1, 512, 512), (1, 1, 7, 7), pad=(3, 3)),
    convolution_colour_space=lambda: convolution((4, 3, 224, 224), (3, 3, 1, 1)),
    convolution_blur_rgb=lambda: convolution((1, 3, 256, 256), (3, 1, 11, 11), num_group=3),
    convolution_atrous=lambda: convolution((1, 256, 33, 33), (64, 256, 3, 3), pad=(24, 24), dilate=(24, 24)),
    convolution_atrous_training=lambda: convolution(
        (2, 128, 33, 33), (128, 128, 3, 3), run=trained, pad=(18, 18), dilate=(18, 18)),
    pooling_one_channel=lambda: call(nd.Pooling, normal(8, 1, 256, 256), (3, 3), pad=(1, 1)),
    pooling_pyramid=lambda: call(nd.Pooling, normal(1, 256, 20, 20), (13, 13), pad=(6, 6)),
    pooling_over_time=lambda: trained(nd.Pooling, normal(32, 100, 200), kernel=(200,)),
    adaptive_pooling=lambda: call(nd.contrib.AdaptiveAvgPooling2D, normal(1, 256, 60, 60), output_size=7),
    local_response=lambda: call(nd.LRN, normal(2, 96, 55, 55), nsize=5),
    local_response_training=lambda: trained(nd.LRN, normal(2, 96, 55, 55), nsize=5),
    upsampling=lambda: call(nd.UpSampling, normal(1, 64, 64, 64), scale=2, sample_type="nearest"),
    bilinear_resize=lambda: call(nd.contrib.BilinearResize2D, normal(1, 21, 60, 60), height=240, width=240),
    bilinear_shrink=lambda: call(nd.contrib.BilinearResize2D, normal(1, 3, 480, 640), height=224, width=224),
    bilinear_sampler=lambda: call(nd.BilinearSampler, normal(2, 16, 96, 96), uniform(2, 2, 96, 96)),
    correlation=lambda: call(nd.Correlation, normal(1, 32, 32, 32), normal(1, 32, 32, 32), 1, 4, pad_size=4),
    deformable=lambda: call(nd.contrib.DeformableConvolution, normal(1, 32, 32, 32), normal(1, 18, 32, 32),
                            normal(32, 32, 3, 3), kernel=(3, 3), pad=(1, 1), num_filter=32, no_bias=True),
    roi_pooling=lambda: call(nd.ROIPooling, normal(1, 64, 38, 50), regions(100), (7, 7), 1.0),
    multibox_prior=lambda: call(nd.contrib.MultiBoxPrior, normal(1, 3, 64, 64), sizes=(0.2, 0.3), ratios=(1, 2, 0.5)),
    box_nms=lambda: call(nd.contrib.box_nms, nd.array(np.hstack([rng.rand(2000, 2), boxes(2000)])), 0.5),
    # Sparse
    sparse_dot=lambda: call(nd.sparse.dot, sparse_rows(2000, 20_000, 50), normal(20_000, 32)),
    sparse_dot_transposed=lambda: call(nd.sparse.dot, sparse_rows(2000, 20_000, 50), normal(2000, 32), True),
    sparse_from_dense=lambda: call((normal(1000, 1000) > 2).tostype, "csr"),
    sparse_sum_of_rows=lambda: call(
        nd.elemwise_add, *[(normal(50_000, 32) * (normal(50_000, 1) > 1)).tostype("row_sparse") for _ in range(2)]),
    sparse_sum_of_csr=lambda: call(nd.elemwise_add, *[sparse_rows(2000, 20_000, 50) for _ in range(2)]),
    sparse_row_slice=lambda: (lambda a: lambda: a[5000:5100])(sparse_rows(20_000, 20_000, 50)),
    # Random numbers
    random_normal=lambda: call(nd.random.normal, shape=500_000),
    random_poisson=lambda: call(nd.random.poisson, 4.0, shape=100_000),
    random_integers=lambda: call(nd.random.randint, 0, 1000, shape=500_000),
    random_gamma=lambda: call(nd.random.gamma, 2.0, shape=50_000),
    random_classes=lambda: call(nd.random.multinomial, nd.softmax(normal(64, 5000))),
    random_counts=lambda: call(mx.np.random.multinomial, 20, [0.1] * 10, 5000),
    random_choice=lambda: call(mx.np.random.choice, 100_000, 10, False),
    random_shuffle=lambda: call(nd.random.shuffle, normal(200_000)),
    # Pictures
    image_resize=lambda: call(mx.image.imresize, whole(256, 480, 640, 3, dtype="uint8"), 224, 224),
    image_resize_nearest=lambda: call(mx.image.imresize, whole(256, 480, 640, 3, dtype="uint8"), 224, 224, 0),
    image_resize_grey=lambda: call(mx.image.imresize, whole(256, 480, 640, 1, dtype="uint8"), 224, 224),
    image_halve=lambda: call(mx.image.imresize, whole(256, 480, 640, 3, dtype="uint8"), 320, 240),
    image_resize_cubic=lambda: call(mx.image.imresize, whole(256, 480, 640, 3, dtype="uint8"), 800, 600, 2),
    image_to_tensor=lambda: call(nd.image.to_tensor, whole(256, 480, 640, 3, dtype="uint8")),
    image_flip=lambda: call(nd.image.flip_left_right, whole(256, 480, 640, 3, dtype="uint8")),
    image_border=lambda: call(mx.image.copyMakeBorder, whole(256, 480, 640, 3, dtype="uint8"), 8, 8, 8, 8),
    # The boundary with Python
    array_from_list=lambda: call(nd.array, rng.rand(300, 300).tolist()),
    array_to_numpy=lambda: normal(2_000_000).asnumpy,
)
# fmt: on


@case
def ctc_training():
    labels = whole(28, 16, 20) + 1
    return trained(lambda x: nd.ctc_loss(x, labels), normal(100, 16, 30))


@case
def numpy_boolean_subscript():
    (x,) = as_numpy(normal(700, 700))
    return lambda: x[x > 0]


@case
def assign_columns():
    x, column = nd.zeros((2000, 200)), normal(2000)

    def run():
        for at in range(200):
            x[:, at] = column

    return run


@case
def assign_into_view():
    x = nd.zeros((4, 500, 500))

    def run():
        for at in range(50):
            x[1][at, 3:9] = 1

    return run


@case
def assign_into_reshaped():
    x = nd.zeros(4_000_000).reshape((8000, 500))

    def run():
        for at in range(20):
            x[at] = 1

    return run


@case
def add_to_rows():
    x, row = nd.zeros((8000, 500)), normal(500)

    def run():
        for at in range(20):
            x[at] += row

    return run


@case
def embedding_set_from_transposed():
    layer = nn.Embedding(20_000, 128)
    layer.initialize()
    layer.weight.set_data(normal(128, 20_000).T)
    return call(layer, whole(20_000, 64))


@case
def slices_training():
    return trained(lambda x: nd.add_n(*[x[at] for at in range(200)]), normal(200, 32, 64))


@case
def embedding_sparse_step():
    layer, words = nn.Embedding(100_000, 64, sparse_grad=True), whole(100_000, 64, 20)
    layer.initialize()
    trainer = gluon.Trainer(layer.collect_params(), "adam")

    def run():
        with autograd.record():
            out = layer(words)
        out.backward()
        trainer.step(1)

    return run


@case
def gru_one_example():
    layer = gluon.rnn.GRU(64, bidirectional=True)
    layer.initialize()
    return call(layer, normal(500, 1, 32))


@case
def gru_training():
    layer = gluon.rnn.GRU(32)
    layer.initialize()
    return trained(layer, normal(100, 4, 16))


@case
def lstm_one_example():
    layer = gluon.rnn.LSTM(64)
    layer.initialize()
    return call(layer, normal(500, 1, 32))


@case
def lstm_one_step():
    layer = gluon.rnn.LSTM(512, 2)
    layer.initialize()
    return call(layer, normal(1, 1, 512), layer.begin_state(1))


@case
def foreach_training():
    class Loop(gluon.HybridBlock):
        def hybrid_forward(self, F, steps, state):
            return F.contrib.foreach(lambda x, h: (F.tanh(x + h),) * 2, steps, state)[0]

    loop = Loop()
    loop.hybridize()
    return trained(loop, normal(300, 8, 32), normal(8, 32))


def metric(kind, classes):
    labels, scores = whole(classes, 20_000), nd.softmax(normal(20_000, classes))
    return call(kind.update, [labels], [scores])


CASES.update(
    metric_top_k=lambda: metric(mx.metric.TopKAccuracy(5), 50),
    metric_f1=lambda: metric(mx.metric.F1(), 2),
)


@case
def loader_batches():
    data = gluon.data.ArrayDataset(normal(2000, 20), whole(10, 2000))
    return call(list, gluon.data.DataLoader(data, 50, shuffle=True))


@case
def array_iterator():
    batches = mx.io.NDArrayIter(normal(20_000, 50), whole(10, 20_000), 100, shuffle=True)
    return lambda: (batches.reset(), list(batches))


@case
def csv_iterator():
    path = scratch("rows.csv")
    np.savetxt(path, rng.rand(5000, 50), "%.5f", ",")
    return lambda: sum(1 for _ in mx.io.CSVIter(data_csv=path, data_shape=(50,), batch_size=100))


@case
def record_reading():
    path = scratch("small.rec")
    writer = mx.recordio.MXIndexedRecordIO(path + ".idx", path, "w")
    for key in range(5000):
        writer.write_idx(key, bytes(200))
    writer.close()
    reader, order = mx.recordio.MXIndexedRecordIO(path + ".idx", path, "r"), rng.permutation(5000).tolist()
    return lambda: [reader.read_idx(key) for key in order]


def many_layers(count):
    net = nn.HybridSequential()
    net.add(*[nn.Dense(16, "tanh", in_units=16) for _ in range(count)])
    net.initialize()
    return net


def small_parameters(optimizer):
    net = many_layers(150)
    trainer = gluon.Trainer(net.collect_params(), optimizer)
    net.hybridize()
    gradients = trained(net, normal(4, 16))
    return lambda: (gradients(), trainer.step(4))


CASES.update(
    step_small_adam=lambda: small_parameters("adam"),
    step_small_lamb=lambda: small_parameters("lamb"),
    clip_global_norm=lambda: call(gluon.utils.clip_global_norm, [normal(64, 64) for _ in range(300)], 1e9),
)


@case
def build_and_first_call():
    def run():
        net = gluon.model_zoo.vision.mobilenet_v2_0_25()
        net.initialize()
        net.hybridize()
        return net(nd.ones((1, 3, 32, 32)))

    return run


@case
def new_length_each_call():
    layer, lengths = gluon.rnn.LSTM(32, 2), iter(range(10**9))
    layer.initialize()
    layer.hybridize()
    return lambda: [layer(nd.ones((50 + next(lengths) % 300, 4, 32))) for _ in range(10)]


@case
def unroll_and_bind():
    def run():
        out, _ = mx.rnn.LSTMCell(16).unroll(100, mx.sym.var("data"), merge_outputs=True)
        executor = out.simple_bind(mx.cpu(), data=(4, 100, 16))
        executor.forward(is_train=True)
        executor.backward(nd.ones((4, 100, 16)))

    return run


@case
def checkpoint_load():
    path = scratch("large.params")
    nd.save(path, {str(at): normal(500, 500) for at in range(50)})
    return call(nd.load, path)


@case
def checkpoint_save():
    return call(nd.save, scratch("large.params"), {str(at): normal(500, 500) for at in range(20)})


def clock():
    """The process's CPU time. Linux leaves out the latest work of a thread that is still running, as MXNet's engine
    may be, so this lets it come to rest."""
    time.sleep(0.001)
    return time.process_time()


def best_milliseconds(run):
    """The least time for a call, over rounds that are long enough for the clock."""
    run()
    nd.waitall()
    best, spent, rounds = float("inf"), 0, 0
    while spent < SECONDS or rounds < 3:
        start, calls = clock(), 0
        while not calls or time.process_time() - start < SECONDS / 10:
            run()
            nd.waitall()
            calls += 1
        took = clock() - start
        best, spent, rounds = min(best, took / calls), spent + took, rounds + 1
    return 1000 * best


def measure(words):
    warnings.simplefilter("ignore")
    for name, build in CASES.items():
        if not words or any(word in name for word in words):
            rng.seed(0)
            run = build()
            nd.waitall()
            print(f"{name:32} {best_milliseconds(run):10.3f}", flush=True)


def compare(mxnet, words):
    ours, theirs = {}, {}
    for python, best in [(sys.executable, ours), (mxnet, theirs)] * 2:
        for line in subprocess.check_output([python, __file__, *words], text=True).splitlines():
            name, ms = line.split()
            best[name] = min(float(ms), best.get(name, float("inf")))
    ratios = {name: ours[name] / theirs[name] for name in ours}
    for name in sorted(ratios, key=ratios.get):
        print(f"{name:32} remx {ours[name]:8.2f} ms | mxnet {theirs[name]:8.2f} ms | {ratios[name]:.2f}x its time")
    slower = sum(ratio > 1.2 for ratio in ratios.values())
    print(f"{slower} of {len(ratios)} are slower than on MXNet")
    return 1 if slower else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--mxnet", metavar="PYTHON")
    args = parser.parse_args()
    sys.exit(compare(args.mxnet, args.words) if args.mxnet else measure(args.words))
