"""Row-sparse gradients and tables, `dot(csr, dense)` and gradient clipping stay on the card."""

import contextlib
import pickle
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
import scipy.sparse
from gpu import standin
from gpu.helpers import ON_STANDIN, RANDOM, assert_close, figure, needs_standin, normal, staying_on_the_gpu
from mxnet import autograd, gluon, nd

CPU, GPU = mx.cpu(), mx.gpu()
ROWS, WIDTH = 40, 3


def begin_a_staging_slot():
    """The upload that finds its slot full asks whether an old one is free, which would count as a wait."""
    for _ in range(64):
        with standin.counting() as counts:
            nd.array(np.ones(1 << 15, "float32"), GPU)
        if counts["host_waits"] or counts["pinned_allocations"]:
            return
    pytest.fail("8 MiB of uploads filled no staging slot")


@contextlib.contextmanager
def without_waiting():
    if ON_STANDIN:
        begin_a_staging_slot()
    with staying_on_the_gpu(), standin.counting() if ON_STANDIN else contextlib.nullcontext({}) as counts:
        yield counts
    assert counts.get("host_waits", 0) == 0


def assert_stores(array, rows, dense, tolerance=1e-5):
    assert array.stype == "row_sparse"
    np.testing.assert_array_equal(array.indices.asnumpy(), np.unique(rows))
    assert_close(array.asnumpy(), dense, tolerance)
    np.testing.assert_array_equal(array.data.asnumpy(), array.asnumpy()[np.unique(rows)])
    array.check_format()


def gradient(indices, heads, rows=ROWS):
    """The gradient of a table that is read at some indices, and the same from NumPy."""
    table = nd.zeros((rows, heads.shape[-1]), GPU, heads.dtype)
    table.attach_grad(stype="row_sparse")
    with autograd.record():
        looked_up = nd.Embedding(nd.array(indices, GPU, "int64"), table, *table.shape, heads.dtype, sparse_grad=True)
    looked_up.backward(nd.array(heads, GPU, heads.dtype))
    expected = np.zeros(table.shape)
    np.add.at(expected, indices, heads)
    return table.grad, expected


@pytest.mark.parametrize(
    "indices",
    [[7], [0, ROWS - 1, 0], [5] * 300, range(ROWS), range(ROWS)[::-1], np.arange(60).reshape(3, 4, 5) % 7 * 3],
    ids=["one", "ends", "same", "all", "falling", "three axes"],
)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_gradient_of_an_embedding_stores_each_row_once(indices, dtype):
    indices = np.array(indices)
    grad, expected = gradient(indices, normal(*indices.shape, WIDTH).astype(dtype))
    assert grad.dtype == np.dtype(dtype)
    assert_stores(grad, indices, expected, 1e-3 if dtype == "float16" else 1e-5)


@pytest.mark.parametrize(("count", "rows"), [(2048, 900), (2049, 900), (5000, 10**6), (20000, 1)])
def test_long_lists_of_rows_are_summed_in_their_order(count, rows):
    indices = RANDOM.integers(rows, size=count)
    heads = normal(count, 2)
    with without_waiting():
        grad, _ = gradient(indices, heads, rows)
    expected = np.zeros((rows, 2), "float32")
    np.add.at(expected, indices, heads)
    np.testing.assert_array_equal(grad.indices.asnumpy(), np.unique(indices))
    np.testing.assert_array_equal(grad.asnumpy(), expected)


def test_no_indices_give_no_rows():
    with mx.np_shape():
        grad, _ = gradient(np.zeros(0, "int64"), normal(0, WIDTH))
        assert grad.indices.shape == (0,)
        assert not grad.asnumpy().any()


def test_a_row_whose_sum_is_zero_is_stored():
    grad, expected = gradient(np.array([4, 9, 4]), np.array([[1], [2], [-1]], "float32"))
    assert_stores(grad, [4, 9], expected)


@pytest.mark.parametrize("index", [-1, ROWS, 2**40])
@pytest.mark.parametrize(
    "read",
    [lambda x: x.asnumpy(), lambda x: x.indices, pickle.dumps, lambda x: x.norm().asscalar(), lambda x: (x * x).data],
    ids=["asnumpy", "indices", "pickle", "norm", "product"],
)
def test_a_bad_index_never_gives_a_good_gradient(index, read):
    table = nd.zeros((ROWS, WIDTH), GPU)
    table.attach_grad(stype="row_sparse")
    with pytest.raises((mx.MXNetError, IndexError), match="out of"):
        with autograd.record():
            looked_up = nd.Embedding(nd.array([1, index], GPU, "int64"), table, ROWS, WIDTH, sparse_grad=True)
        looked_up.backward()
        read(table.grad)
    with contextlib.suppress(mx.MXNetError, IndexError):
        nd.waitall()


def test_a_gradient_is_saved_and_copied_as_on_the_cpu(tmp_path):
    indices = np.array([8, 2, 8, 30])
    grad, expected = gradient(indices, normal(4, WIDTH))
    nd.save(str(tmp_path / "saved"), [grad])
    other = mx.gpu(mx.context.num_gpus() - 1)
    copies = [
        nd.load(str(tmp_path / "saved"))[0],
        pickle.loads(pickle.dumps(grad)),
        grad.copyto(CPU),
        grad.copyto(other),
    ]
    for copy in copies:
        assert_stores(copy, indices, expected)
    assert_stores(grad.retain(nd.array([8, 3, 3], GPU)), [3, 8], expected * (np.arange(ROWS) == 8)[:, None])


def test_arithmetic_on_gradients_stays_on_the_card():
    first, second = np.array([8, 2, 8, 30]), np.array([30, 1, 1])
    a, x = gradient(first, normal(4, WIDTH))
    b, y = gradient(second, normal(3, WIDTH))
    z = normal(ROWS, WIDTH)
    c = nd.array(z, GPU)
    both = [*first, *second]
    with without_waiting():
        sparse = [(a * 3, first, x * 3), (a.square(), first, x * x), (a * c, first, x * z), (a - b, both, x - y)]
        sparse += [(nd.add_n(a, b, a), both, 2 * x + y), (a.astype("float64"), first, x)]
        dense = [(a.norm(), np.linalg.norm(x)), (a.sum(axis=0), x.sum(0)), (a.mean(axis=1), x.mean(1))]
        dense += [(a + c, x + z), (a + 1, x + 1), (a.tostype("default"), x), (nd.add_n(c, a), x + z)]
        dense += [(nd.take(a, nd.array([8, 0, 70, -10], GPU), mode="wrap"), x[[8, 0, 30, 30]])]
    for actual, rows, expected in sparse:
        assert_stores(actual, rows, expected)
    for actual, expected in dense:
        assert actual.stype == "default"
        assert_close(actual.asnumpy(), expected)
    assert_stores(a * b, [30], x * y)


@pytest.mark.parametrize("stype", ["row_sparse", "default"])
def test_gradients_accumulate_in_bounded_memory(stype):
    table = nd.zeros((ROWS, 64), GPU)
    table.attach_grad("add", stype)
    batches = RANDOM.integers(5, 30, size=(30, 2, 9))
    sizes = []
    with without_waiting():
        for pair in batches:
            with autograd.record():
                first, second = (nd.Embedding(nd.array(at, GPU), table, ROWS, 64, sparse_grad=True) for at in pair)
                total = first + 2 * second
            total.backward()
            sizes.append(figure("used"))
    assert sizes[-1] == sizes[10]
    counts = np.bincount(batches[:, 0].ravel(), minlength=ROWS) + 2 * np.bincount(batches[:, 1].ravel(), minlength=ROWS)
    np.testing.assert_array_equal(table.grad.asnumpy(), np.tile(counts[:, None], 64))
    if stype == "row_sparse":
        np.testing.assert_array_equal(table.grad.indices.asnumpy(), np.unique(batches))


def embedding(kind, rows=ROWS, dtype="float32"):
    if kind == "sparse table":
        return gluon.contrib.nn.SparseEmbedding(rows, WIDTH, dtype)
    layer = gluon.nn.Embedding(rows, WIDTH, dtype, sparse_grad=True)
    layer.hybridize(kind == "hybridized")
    return layer


def training(layer, context, start, optimizer, options):
    """A function that takes one step on some indices."""
    layer.initialize(mx.init.Constant(nd.array(start, dtype=start.dtype)), context)
    trainer = gluon.Trainer(layer.collect_params(), optimizer, {"learning_rate": 0.1, **options})

    def step(indices):
        with autograd.record():
            loss = (layer(nd.array(indices, context)) - 0.5).square()
        loss.backward()
        trainer.step(2)

    return step


def check_training(kind, optimizer, options, dtype="float32", tolerance=2e-5):
    start = normal(ROWS, WIDTH).astype(dtype)
    batches = RANDOM.integers(ROWS, size=(4, 2, 8))
    tables = []
    for context in CPU, GPU:
        layer = embedding(kind, dtype=dtype)
        step = training(layer, context, start, optimizer, options)
        step(batches[0])
        with without_waiting():
            for batch in batches[1:]:
                step(batch)
        tables.append(layer.weight._reduce().asnumpy())
    assert_close(tables[1], tables[0], tolerance)
    assert (tables[1] != start).any()


OPTIMIZERS = [
    ("sgd", {"wd": 0.1}),
    ("sgd", {"momentum": 0.9, "wd": 0.1, "clip_gradient": 0.3}),
    ("sgd", {"momentum": 0.9, "wd": 0.1, "lazy_update": False}),
    ("adam", {"wd": 0.1, "clip_gradient": 0.3}),
    ("adam", {"lazy_update": False}),
    ("adagrad", {}),
    ("adagrad", {"wd": 0.1}),
    ("ftrl", {"lamda1": 0.3}),
    ("groupadagrad", {}),
    ("lars", {"eta": 0.5, "wd": 0.1}),
    ("lars", {"eta": 0.5, "momentum": 0.9}),
    ("rmsprop", {}),
]


@pytest.mark.parametrize("kind", ["eager", "hybridized", "sparse table"])
@pytest.mark.parametrize(("optimizer", "options"), OPTIMIZERS, ids=str)
def test_an_embedding_trains_without_waiting(kind, optimizer, options):
    check_training(kind, optimizer, options)


@pytest.mark.filterwarnings("ignore:small updates")
@pytest.mark.parametrize("kind", ["eager", "sparse table"])
@pytest.mark.parametrize("multi_precision", [False, True])
def test_a_float16_embedding_trains_without_waiting(kind, multi_precision):
    check_training(kind, "sgd", {"momentum": 0.9, "multi_precision": multi_precision}, "float16", 2e-3)


@pytest.mark.parametrize("kind", ["eager", "sparse table"])
def test_a_large_table_is_updated_in_place(kind):
    rows = 200_000
    layer = embedding(kind, rows)
    step = training(layer, GPU, np.ones((rows, WIDTH), "float32"), "adam", {})
    for _ in range(2):
        step([3, rows - 1, 3])
    GPU.empty_cache()
    before = figure("used") + figure("cached")
    step([0, 3, 9])
    assert figure("used") + figure("cached") - before < rows * WIDTH
    changed = (layer.weight._reduce().asnumpy() != 1).any(axis=1)
    np.testing.assert_array_equal(changed.nonzero()[0], [0, 3, 9, rows - 1])


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_an_update_changes_no_earlier_copy_and_is_seen_by_later_reads(stype):
    start = normal(ROWS, WIDTH)
    weight = nd.array(start).tostype(stype).copyto(GPU)
    grad, slope = gradient(np.array([6, 6, 1]), normal(3, WIDTH))
    copy = weight.copy()
    for steps in 1, 2, 3:
        nd.sgd_update(weight, grad, lr=0.5, out=weight)
        stored = weight.data if stype == "row_sparse" else weight
        assert_close(stored.asnumpy(), start - steps * 0.5 * slope)
    np.testing.assert_array_equal(copy.asnumpy(), start)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("rows", [[], [0, 7], range(ROWS)], ids=["none", "some", "all"])
@pytest.mark.parametrize("source", ["default", "row_sparse"])
def test_a_lazy_update_takes_a_gradient_however_it_was_written(stype, rows, source):
    """A table that is tied to a dense layer gets a dense gradient, and one that backward has not reached gets none."""
    start = normal(ROWS, WIDTH)
    is_stored = np.isin(np.arange(ROWS), rows)[:, None]
    slope = normal(ROWS, WIDTH) * is_stored
    weight = nd.array(start).tostype(stype).copyto(GPU)
    mom = nd.zeros(start.shape, GPU, stype=stype)
    grad = nd.zeros(start.shape, GPU, stype="row_sparse")
    with without_waiting():
        nd.array(slope).tostype(source).copyto(GPU).copyto(grad)
        for _ in range(2):
            nd.sgd_mom_update(weight, grad, mom, lr=1, wd=0.5, momentum=0.5, out=weight)
    first = -(slope + 0.5 * start) * is_stored
    second = 0.5 * first - (slope + 0.5 * (start + first)) * is_stored
    assert_close(weight.asnumpy(), start + first + second)
    assert_close(mom.asnumpy(), second)


def test_rows_that_are_pulled_from_a_store():
    start = normal(ROWS, WIDTH)
    store = mx.kv.create("device")
    store.init(0, nd.array(start).tostype("row_sparse").copyto(GPU))
    out = nd.sparse.zeros("row_sparse", start.shape, GPU)
    with without_waiting():
        store.row_sparse_pull(0, out, row_ids=nd.array([[9, 2], [2, 39]], GPU))
    assert_stores(out, [2, 9, 39], start * np.isin(np.arange(ROWS), [2, 9, 39])[:, None])
    with pytest.raises(mx.MXNetError, match="out of bounds"):
        store.row_sparse_pull(0, out, row_ids=nd.array([1, ROWS], GPU))
        out.asnumpy()


def test_a_dense_value_written_to_a_row_sparse_array_drops_its_rows_of_zeros():
    values = normal(ROWS, WIDTH) * (np.arange(ROWS) % 3 == 0)[:, None]
    target = nd.sparse.zeros("row_sparse", values.shape, GPU)
    with without_waiting():
        nd.array(values, GPU).copyto(target)
        target *= 2
    assert_stores(target, range(0, ROWS, 3), 2 * values)


def matrix(rows, columns, density):
    return scipy.sparse.random(rows, columns, density, "csr", "float32", RANDOM)


@pytest.mark.parametrize("density", [0.02, 0.4])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("grad_stype", ["default", "row_sparse"])
def test_a_csr_matrix_times_a_table_and_its_gradient(density, transposed, stype, grad_stype):
    batch = matrix(9, ROWS, density)
    left = batch.toarray().T if transposed else batch.toarray()
    start, head = normal(left.shape[1], WIDTH), normal(len(left), WIDTH)
    weight = nd.array(start).tostype(stype).copyto(GPU)
    weight.attach_grad(stype=grad_stype)
    with without_waiting():
        with autograd.record():
            product = nd.sparse.dot(nd.sparse.array(batch).copyto(GPU), weight, transpose_a=transposed)
        product.backward(nd.array(head, GPU))
    assert_close(product.asnumpy(), left @ start)
    assert_close(weight.grad.asnumpy(), left.T @ head)
    if transposed:
        assert_stores(product, batch.indices, left @ start)
    elif grad_stype == "row_sparse":
        assert_stores(weight.grad, batch.indices, left.T @ head)


def test_csr_matrices_with_no_elements_or_very_long_rows():
    table = normal(20000, 2)
    for batch in matrix(3, 20000, 0), matrix(2, 20000, 0.95):
        product = nd.dot(nd.sparse.array(batch).copyto(GPU), nd.array(table, GPU))
        assert_close(product.asnumpy(), batch @ table.astype("float64"), 1e-4)


def test_a_csr_matrix_times_a_table_with_gaps():
    table, values = gradient(np.array([3, 20, 3, 39]), normal(4, WIDTH))
    batch = matrix(5, ROWS, 0.6)
    with without_waiting():
        product = nd.dot(nd.sparse.array(batch).copyto(GPU), table)
    assert_close(product.asnumpy(), batch @ values)


def test_the_squares_of_a_factorization_machine():
    batch, start = matrix(6, ROWS, 0.1), normal(ROWS, WIDTH)
    table = nd.array(start).tostype("row_sparse").copyto(GPU)
    table.attach_grad(stype="row_sparse")
    with without_waiting():
        with autograd.record():
            squares = nd._internal._square_sum(table, axis=1, keepdims=True)
            product = nd.dot(nd.sparse.array(batch).copyto(GPU), squares)
        product.backward()
    assert_close(product.asnumpy()[:, 0], batch @ (start**2).sum(1))
    assert_stores(table.grad, batch.indices, 2 * start * batch.toarray().sum(0)[:, None])


def test_the_recommender_of_the_benchmark_trains_without_waiting(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    import data
    import on_mxnet

    clicks = data.clicks
    monkeypatch.setattr(data, "clicks", lambda seed: clicks(seed, rows=16))
    for name, value in {"FIELDS": 3, "FIELD_SIZE": 50, "SPARSE_WIDTH": 3000}.items():
        monkeypatch.setattr(data, name, value)
    on_cpu, on_gpu = on_mxnet.recommender_train(CPU), on_mxnet.recommender_train(GPU)
    assert_close(on_gpu(), on_cpu(), 1e-4)
    # A step ends by reading its output. All that comes before is in these two calls.
    for name in "forward_backward", "update":
        monkeypatch.setattr(mx.mod.Module, name, without_waiting()(getattr(mx.mod.Module, name)))
    for _ in range(3):
        assert_close(on_gpu(), on_cpu(), 1e-4)


def mixed_gradients():
    """Arrays of several types, layouts and storages, and their values."""
    values = [normal(70, 150), normal(1), 300 * normal(5).astype("float16"), normal(3, 2).astype("float64"), normal(7)]
    arrays = [nd.array(x, GPU, x.dtype) for x in values]
    arrays[0] = nd.array(values[0].T, GPU).T
    grad, expected = gradient(np.array([3, 9, 3]), normal(3, WIDTH))
    unused = nd.sparse.zeros("row_sparse", (4, 2), GPU)
    return [*arrays, grad, unused], [x.astype("float64") for x in (*values, expected, np.zeros((4, 2)))]


@pytest.mark.parametrize("limit", [2, 1e6])
def test_clipping_by_the_norm_does_not_wait(limit):
    arrays, values = mixed_gradients()
    with without_waiting():
        norm = gluon.utils.clip_global_norm(arrays, limit, check_isfinite=False)
    expected = np.sqrt(sum((x * x).sum() for x in values))
    assert (norm.shape, norm.dtype, norm.context) == ((1,), np.float32, GPU)
    assert norm.asscalar() == pytest.approx(expected, rel=1e-6)
    for array, before in zip(arrays, values, strict=True):
        assert_close(array.asnumpy(), before * min(1, limit / expected), 1e-3 if array.dtype == np.float16 else 1e-6)
    np.testing.assert_array_equal(arrays[-2].indices.asnumpy(), [3, 9])


def test_clipping_with_the_check_reads_one_number():
    arrays = [nd.full(9, 1e30, GPU), nd.full(16, -1e30, GPU)]
    before = figure("downloads")
    norm = gluon.utils.clip_global_norm(arrays, 5)
    assert figure("downloads") == before + 1
    assert isinstance(norm, float) and norm == pytest.approx(5e30)
    assert_close(nd.concat(*arrays, dim=0).abs().asnumpy(), np.ones(25))


def test_a_norm_that_is_not_a_number_warns_and_scales_nothing():
    arrays = [nd.array([np.nan, 2], GPU), nd.array([30], GPU)]
    with pytest.warns(UserWarning, match="nan"):
        gluon.utils.clip_global_norm(arrays, 1)
    assert arrays[1].asscalar() == 30


@needs_standin
def test_many_arrays_are_clipped_in_few_launches():
    values = [normal(size, 3) for size in range(1, 101)]
    arrays = [nd.array(x, GPU) for x in values]
    for _ in range(4):
        with without_waiting() as counts:
            gluon.utils.clip_global_norm(arrays, 1, check_isfinite=False)
        assert counts["kernel_launches_total"] <= 7
    assert_close(
        np.concatenate([x.asnumpy() for x in arrays]), (whole := np.concatenate(values)) / np.linalg.norm(whole)
    )
