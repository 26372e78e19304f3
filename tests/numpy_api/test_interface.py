"""The array class, the switches, NumPy's protocols, files and bad input."""

import math
import pickle
import threading

import mxnet as mx
import numpy as onp
import pytest
from mxnet import autograd, nd, np, npx
from numpy_api.draws import assert_agrees


@pytest.mark.parametrize(
    "mix",
    [
        lambda new, old: new + old,
        lambda new, old: old * new,
        lambda new, old: old < new,
        lambda new, old: new.__iadd__(old),
        lambda new, old: old.__iadd__(new),
        lambda new, old: np.sum(old),
        lambda new, old: np.array(old),
        lambda new, old: np.stack([new, old]),
        lambda new, old: np.exp(new, out=old),
        lambda new, old: npx.relu(old),
        lambda new, old: nd.concat(old, new, dim=0),
        lambda new, old: mx.sym.np.exp(mx.sym.var("x")),
    ],
)
def test_mixing_kinds_says_how_to_convert(mix):
    new, old = np.ones(2), nd.ones(2)
    with pytest.raises(TypeError, match="as_np_ndarray"):
        mix(new, old)
    assert new.tolist() == old.asnumpy().tolist() == [1, 1]


def test_conversion_shares_elements_and_history():
    x = np.array([1.0, 2.0])
    x.attach_grad()
    with autograd.record():
        y = nd.square(x.as_nd_ndarray()).as_np_ndarray().sum()
    y.backward()
    x.as_nd_ndarray()[0] = 7
    assert (x.grad.tolist(), x.tolist()) == ([2, 4], [7, 2])


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: np.ones(2) + np.ones(3), mx.MXNetError, r"\(2,\) and \(3,\)"),
        (lambda: np.ones(2).reshape(3), mx.MXNetError, r"\(2,\)"),
        (lambda: np.ones(2)[2], IndexError, "out of bounds"),
        (lambda: np.ones(2)[[0, 5]].tolist(), IndexError, "out of bounds"),
        (lambda: np.take(np.ones(2), [-1]).tolist(), mx.MXNetError, "out of bounds"),
        (lambda: np.ones(2).sum(axis=1), mx.MXNetError, "axis"),
        (lambda: np.ones(2) & 1, mx.MXNetError, "takes integers"),
        (lambda: np.ones(2, "int32").__iadd__(0.5), TypeError, "cannot be stored"),
        (lambda: np.ones(2) + "a", TypeError, "str"),
        (lambda: np.array([1j]), TypeError, "complex"),
        (lambda: np.array(onp.array([1j])), TypeError, "complex"),
        (lambda: np.ones(-1), mx.MXNetError, "not negative"),
        (lambda: np.ones((2**40, 2**40)), mx.MXNetError, "too"),
        (lambda: np.add(np.ones(2), 1, where=False), NotImplementedError, "where"),
        (lambda: np.random.uniform(shape=(2,)), TypeError, "shape"),
        (lambda: np.linalg.inv(np.zeros((2, 2))).tolist(), mx.MXNetError, "singular"),
        (lambda: np.ones(2).relu(), AttributeError, "npx"),
    ],
)
def test_bad_input_names_its_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def test_bits_of_floats_are_refused_in_a_graph_too():
    graph = mx.sym.var("x").as_np_ndarray() & 1
    assert graph.infer_shape(x=(2,))[1] == [(2,)]
    assert nd.CachedOp(graph)(np.array([2, 3], "int8")).tolist() == [0, 1]
    with pytest.raises(mx.MXNetError, match="takes integers"):
        nd.CachedOp(graph)(np.ones(2)).tolist()


def test_numpy_s_own_functions_keep_gradients_where_mx_np_has_them():
    x = np.array([1.0, 2.0])
    x.attach_grad()
    with autograd.record():
        y = onp.sum(onp.concatenate([onp.square(x), onp.float32(3) * x, onp.kron(x, x[:1]), onp.fmax(x, 0)]))
        with pytest.raises(ValueError, match="has no gradient"):
            onp.sinc(x)
    y.backward()
    assert x.grad.tolist() == [2 + 3 + 4 + 1, 4 + 3 + 1 + 1]


def test_other_functions_run_in_numpy():
    x = np.array([[1, 2], [3, 5]])
    assert_agrees(np.cumprod(x, 0), onp.array([[1, 2], [3, 10]], "float32"))
    assert_agrees(onp.add.reduce(x), onp.array([4, 7], "float32"))
    np.fill_diagonal(x, 0)
    assert x.tolist() == [[0, 2], [3, 0]]


def test_views_and_copies():
    x = np.zeros((2, 2))
    x[1][:] = 1
    x.reshape_view(-1)[0] = 2
    for copy in (x[:, 1], x.reshape(-1), x.T, x.copy(), np.array(x), np.asarray(x, copy=True), x[[0]]):
        copy[...] = 9
    assert x.tolist() == [[2, 0], [1, 1]]
    assert np.asarray(x) is x and np.shares_memory(x, x[1]) and not np.shares_memory(x, x.copy())


def test_scalars_act_as_numbers():
    x = np.array(2.5)
    assert (float(x), int(x), f"{x:.2f}", repr(x), bool(x)) == (2.5, 2, "2.50", "array(2.5)", True)
    assert [float(y) for y in (round(x), math.floor(x), math.ceil(x))] == [2, 2, 3]
    assert "abc"[np.array(1, "int64")] == "b"


def test_memory_is_shared_with_numpy():
    values = onp.arange(3.0)
    np.from_dlpack(values)[0] = 7
    assert npx.from_numpy(values).tolist() == values.tolist() == [7, 1, 2]


@pytest.mark.parametrize(
    ("dtype", "update"),
    [
        ("float32", lambda total, ones: total.__iadd__(ones)),
        ("float16", lambda total, ones: total.__iadd__(ones)),
        ("int32", lambda total, ones: total.__isub__(-1)),
        ("float32", lambda total, ones: np.add(ones, total, out=total)),
        ("int64", lambda total, ones: np.add(total, ones, out=total)),
    ],
)
def test_threads_lose_no_update_in_place(dtype, update):
    total, ones = np.zeros(50_000, dtype=dtype), np.ones(50_000)
    threads = [threading.Thread(target=lambda: [update(total, ones) for _ in range(30)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    onp.testing.assert_array_equal(total.asnumpy(), onp.full(50_000, 120, dtype), strict=True)


def test_an_update_in_place_that_is_refused_changes_nothing():
    counts = np.array([1, 2], dtype="int32")
    for update, other in (counts.__iadd__, 0.5), (counts.__imul__, [1.0, 2.0]), (counts.__itruediv__, counts):
        with pytest.raises(TypeError, match="cannot be stored in an array of dtype int32"):
            update(other)
    assert counts.tolist() == [1, 2]


def test_a_gradient_flows_through_an_out_of_another_type():
    x, out = np.array([3.0]), np.zeros(1, dtype="float64")
    x.attach_grad()
    with autograd.record():
        y = np.square(x, out=out) * 2
    y.backward()
    assert (out.item(), x.grad.item()) == (9, 12)


def test_switches_hold_for_one_thread_and_one_call():
    def switches():
        return npx.is_np_shape(), npx.is_np_array(), np.ones(1).dtype, np.random.gumbel().dtype

    seen = []
    npx.set_np(dtype=True)
    try:
        other = threading.Thread(target=lambda: seen.append(switches()))
        other.start()
        other.join()
        assert switches() == (True, True, "float64", "float64")
    finally:
        npx.reset_np()
    assert mx.use_np(switches)() == (True, True, "float32", "float32")
    assert seen == [switches()] == [(False, False, "float32", "float32")]


@pytest.mark.parametrize("numpy_shapes", [False, True])
def test_files_keep_scalars_and_empty_arrays_in_either_mode(tmp_path, numpy_shapes):
    arrays = {"scalar": onp.array(3, "int16"), "empty": onp.zeros((0, 2)), "mask": onp.array([True, False])}
    ours = {name: np.array(values) for name, values in arrays.items()}
    with mx.np_shape(numpy_shapes):
        npx.save(tmp_path / "a.params", ours)
        npx.savez(tmp_path / "b.npz", **ours)
        onp.savez_compressed(tmp_path / "c.npz", **arrays)
        onp.save(tmp_path / "d.npy", arrays["mask"])
        loaded = [npx.load(tmp_path / name) for name in ("a.params", "b.npz", "c.npz")]
        for found in (*loaded, pickle.loads(pickle.dumps(ours))):
            assert_agrees([found[name] for name in arrays], list(arrays.values()))
        assert_agrees(npx.load(tmp_path / "d.npy"), arrays["mask"])
    with onp.load(tmp_path / "b.npz") as theirs:
        assert_agrees(list(ours.values()), [theirs[name] for name in arrays])


def test_npx_multinomial_counts_each_distribution_apart():
    mx.random.seed(0)
    shares = onp.array([[0.2, 0.8, 0], [0.5, 0.1, 0.4]])
    counts = npx.random.multinomial(np.array([10, 1000]), np.array(3 * shares), shape=(500,)).asnumpy()
    assert (counts.shape, counts.dtype) == ((2, 500, 3), "float32") and not counts[0, :, 2].any()
    assert (counts.sum(2) == [[10], [1000]]).all()
    onp.testing.assert_allclose(counts.mean(1) / [[10], [1000]], shares, atol=0.02)
    for n, p, words in (1.5, [1.0], "whole number"), (1, [0.0], "not all zero"), (1, [2.0, -1], "not negative"):
        with pytest.raises(ValueError, match=words):
            npx.random.multinomial(np.array(n), np.array(p)).asnumpy()


def test_npx_random_resized_crop_takes_one_window_of_the_asked_area():
    mx.random.seed(0)
    # Each pixel holds its own row and column.
    places = onp.stack(onp.mgrid[:30, :40], -1).astype("float32")
    batch, corners = np.array([places, places + 100]), set()
    for _ in range(20):
        options = {"area": (0.24, 0.24), "ratio": (2, 2), "interp": 0}
        first, second = npx.image.random_resized_crop(batch, width=48, height=12, **options).asnumpy()
        top, left = first[0, 0].astype(int)
        onp.testing.assert_array_equal(first, places[top : top + 12, left : left + 24].repeat(2, 1))
        onp.testing.assert_array_equal(second, first + 100)
        corners.add((top, left))
    assert len(corners) > 15
    middle = npx.image.random_resized_crop(batch[0], width=10, height=4, area=(2, 3))
    onp.testing.assert_array_equal(middle.asnumpy(), places[13:17, 15:25])


def test_npx_random_crop_reaches_every_place_in_its_range():
    mx.random.seed(0)
    places = onp.stack(onp.mgrid[:6, :12], -1).astype("float32")
    corners = set()
    for _ in range(120):
        crop = npx.image.random_crop(np.array(places), xrange=(0.5, 1), width=8, height=4).asnumpy()
        top, left = crop[0, 0].astype(int)
        onp.testing.assert_array_equal(crop, places[top : top + 4, left : left + 8])
        corners.add((top, left))
    assert corners == {(top, left) for top in range(3) for left in range(2, 5)}
    enlarged = npx.image.random_crop(np.array(places), (0, 0), (0, 0), 12, 12, 0)
    onp.testing.assert_array_equal(enlarged.asnumpy(), places[:, :6].repeat(2, 0).repeat(2, 1))
    with pytest.raises(mx.MXNetError, match="yrange"):
        npx.image.random_crop(np.array(places), yrange=(0, 2), width=1, height=1)
    # MXNet 1.9 has `mx.image`'s function under this name.
    assert npx.image.random_crop(np.array(places), (12, 6))[1] == (0, 0, 12, 6)


@pytest.mark.parametrize("hybrid", [False, True])
def test_a_gamma_sample_keeps_its_quantile_as_the_shape_changes(hybrid):
    from scipy import stats

    class Sampler(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, shape):
            return F.np.random.gamma(shape, 3.0, dtype="float64")

    mx.random.seed(0)
    shapes = onp.repeat([0.05, 0.5, 1, 2, 7.5, 300, 9000, 1e5], 40)
    variable, sampler = np.array(shapes, "float64"), Sampler()
    sampler.hybridize(hybrid)
    variable.attach_grad()
    with mx.autograd.record():
        samples = sampler(variable)
    samples.backward()
    quantiles = stats.gamma.cdf(samples.asnumpy(), shapes, scale=3)
    up, down = (stats.gamma.ppf(quantiles, shapes * factor, scale=3) for factor in (1 + 1e-6, 1 - 1e-6))
    onp.testing.assert_allclose(variable.grad.asnumpy(), (up - down) / (2e-6 * shapes), rtol=2e-6)


def test_gamma_samples_that_share_a_shape_add_their_gradients():
    mx.random.seed(0)
    shape = np.array([0.0, 0.7, 4.0])
    shape.attach_grad()
    with mx.autograd.record():
        mean = np.random.gamma(shape, 2.0, (20000, 3)).mean(0)
    mean.backward()
    onp.testing.assert_allclose(shape.grad.asnumpy(), [0, 2, 2], rtol=0.02)


def test_npx_batch_norm_with_relu():
    ones = np.ones(2)
    y = npx.batch_norm_with_relu(np.array([[-1.0, 5]]), ones, ones, running_mean=ones, running_var=4 * ones, eps=0)
    assert y.tolist() == [[0, 3]]
