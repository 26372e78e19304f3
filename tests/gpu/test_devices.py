"""Arrays on devices: copies, waits, memory and errors."""

import json
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from gpu.helpers import ON_CUDA, ON_STANDIN, figure, needs_portable, run_script, staying_on_the_gpu
from mxnet import autograd, nd

GPU = mx.gpu()
VALUES = np.arange(24, dtype="float32").reshape(2, 3, 4)


def test_views_and_writes_share_the_memory_of_a_gpu():
    x, expected = nd.array(VALUES, GPU), VALUES.copy()
    with staying_on_the_gpu():
        kept, row = x + 0, x[1]
        for array, view in (x, row), (expected, expected[1]):
            view *= 2
            array[0, ::-2] = 7
            array[:, 1, 1:3] = np.array([1, 2])
        x[0, 0] = nd.ones(4)
    expected[0, 0] = 1
    assert (x.context, row.context) == (GPU, GPU)
    np.testing.assert_array_equal(x.asnumpy(), expected)
    np.testing.assert_array_equal(row.asnumpy(), expected[1])
    np.testing.assert_array_equal(kept.asnumpy(), VALUES)


def test_a_large_array_is_updated_in_place_even_by_the_host():
    x = nd.full(1 << 17, 2.5, GPU)
    x += x.sum() / x.size
    x %= 1.5
    np.testing.assert_array_equal(x.asnumpy(), 0.5)


def test_gradients_go_back_through_copies_between_devices():
    x = nd.array(VALUES)
    x.attach_grad()
    with autograd.record():
        y = (x * 2).as_in_context(GPU).square().as_in_context(mx.gpu(mx.context.num_gpus() - 1)) + 1
    y.backward()
    assert x.grad.context == mx.cpu()
    np.testing.assert_array_equal(x.grad.asnumpy(), 8 * VALUES)


def test_arrays_on_different_devices_are_named():
    here, there = nd.ones(3), nd.ones(3, GPU)
    for mixed in (lambda: here + there, lambda: nd.dot(there, here), lambda: nd.exp(there, out=here)):
        with pytest.raises(mx.MXNetError, match=r"different devices, .pu\(0\) and .pu\(0\).*as_in_context"):
            mixed()


def test_files_and_pickles_return_to_their_gpu(tmp_path):
    nd.save(tmp_path / "x", [nd.array(VALUES, GPU)[1]])
    for x in nd.load(tmp_path / "x")[0], pickle.loads(pickle.dumps(nd.array(VALUES[1], GPU))):
        assert x.context == GPU
        np.testing.assert_array_equal(x.asnumpy(), VALUES[1])


@needs_portable
def test_memory_of_a_gpu_is_not_handed_out_as_the_hosts():
    with pytest.raises(mx.MXNetError, match=r"gpu\(0\).*mx.cpu\(\)"):
        nd.ones(3, GPU).to_dlpack_for_read()


def test_bad_indices_and_values_are_errors():
    indexed = nd.ones(3, GPU)[nd.array([1, 5], GPU)]
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        indexed.asnumpy()
    taken = nd.take(nd.ones(3, GPU), nd.array([1, 5], GPU), mode="raise")
    with pytest.raises(mx.MXNetError, match="index 5 is out of bounds"):
        taken.wait_to_read()
    failed = nd.random.normal(nd.zeros(2, GPU), -nd.ones(2, GPU)) + 1
    with pytest.raises(mx.MXNetError, match="the scale is -1"):
        failed.asnumpy()
    assert nd.ones(3, GPU).sum().asscalar() == 3


@pytest.mark.parametrize("name", ["acc", "ce", "f1", "mae", "mcc", "nll_loss", "pcc", "rmse", "loss"])
@pytest.mark.parametrize("module", [mx.metric, mx.gluon.metric])
def test_metrics_take_labels_from_the_host(module, name):
    def value(ctx):
        metric, scores = module.create(name), nd.array([[0.2, 0.8], [0.6, 0.4], [0.3, 0.7]], ctx)
        metric.update([nd.array([1, 0, 0])], [scores[:, 1] if name in ("mae", "rmse") else scores])
        return metric.get()[1]

    assert value(GPU) == pytest.approx(value(mx.cpu()), rel=1e-5)


def test_gradients_on_several_devices_are_clipped_together():
    grads = [nd.full(4, 2, ctx) for ctx in (GPU, mx.cpu(), mx.gpu(mx.context.num_gpus() - 1))]
    assert mx.gluon.utils.clip_global_norm(grads, 3**0.5) == pytest.approx(48**0.5)
    np.testing.assert_allclose([grad.asnumpy() for grad in grads], 0.5, rtol=1e-5)


def test_workers_sum_arrays_that_lie_on_gpus(tmp_path):
    (script := tmp_path / "worker.py").write_text(
        "import mxnet as mx\n"
        "store, x = mx.kv.create('dist_device_sync'), mx.nd.zeros(3, mx.gpu())\n"
        "store.init(0, x)\n"
        "store.pushpull(0, x + store.rank + 1, x)\n"
        "print(f'{x.context} {x.asnumpy().tolist()}')\n"
    )
    launch = f"import sys, mxnet.cli; sys.exit(mxnet.cli.main(['launch', '-n', '2', sys.executable, {str(script)!r}]))"
    assert run_script(launch).count("gpu(0) [3.0, 3.0, 3.0]") == 2


def test_a_long_queue_keeps_its_order_for_each_thread():
    def count(step):
        x = nd.zeros(5, GPU)
        for _ in range(700):
            x = x + step
        x.wait_to_read()
        return x.asnumpy()[0]

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(count, [1, 2, 3])) == [700, 1400, 2100]
    nd.waitall()


def test_freed_memory_is_kept_until_the_cache_is_emptied():
    GPU.empty_cache()
    size, (free, total) = 1 << 24, mx.context.gpu_memory_info(0)
    for _ in range(5):
        nd.empty(size, GPU, "uint8")
    assert 0 < free <= total
    assert size <= free - mx.context.gpu_memory_info(0)[0] < 2 * size
    GPU.empty_cache()
    assert figure("cached") == 0


def test_an_array_past_the_limit_gives_its_size():
    with pytest.raises(mx.MXNetError, match=r"gpu\(0\): an array of 4000000000000 bytes is past .* limit of \d+"):
        nd.ones((10**6, 10**6), GPU)
    assert nd.ones(3, GPU).sum().asscalar() == 3


def test_work_goes_on_after_memory_has_run_out():
    script = """
        kept = []
        try:
            while True:
                kept.append(mx.nd.full(1 << 20, len(kept), mx.gpu()))
        except mx.MXNetError as error:
            print(error)
        del kept[2:]
        print((kept[0] + kept[1]).sum().asscalar())
    """
    error, total = run_script(script, MXNET_GPU_MEM_POOL_RESERVE="98").splitlines()
    assert re.search(r"gpu\(0\): out of memory: 4194304 bytes were asked for, and \d+ of \d+ are in use", error)
    assert float(total) == 1 << 20


def test_a_missing_gpu_is_explained():
    with pytest.raises(mx.MXNetError, match=r"gpu\(99\) is not available: the last GPU is"):
        nd.ones(1, mx.gpu(99))
    script = """
        try:
            mx.nd.ones(1, mx.gpu())
        except mx.MXNetError as error:
            print(mx.context.num_gpus(), error)
    """
    if "llvmpipe" in figure("name"):
        assert re.match(
            "0 .*no GPU was found.*REMX_GPU_ALLOW_SOFTWARE=1", run_script(script, REMX_GPU_ALLOW_SOFTWARE="")
        )


def test_a_forked_child_gets_an_error_and_keeps_the_cpu():
    script = """
        import os
        x = mx.nd.ones(3, mx.gpu())
        if os.fork() == 0:
            try:
                x.asnumpy()
            except mx.MXNetError as error:
                del x
                mx.nd.waitall()
                print(mx.nd.ones(2).sum().asscalar(), error, flush=True)
            raise SystemExit(3)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
    """
    assert re.match("2.0 .*forked.*spawn", run_script(script))


def test_work_on_the_host_shows_in_the_profile(tmp_path):
    x = nd.array([[4, 1], [1, 3]], GPU)
    mx.profiler.set_config(profile_imperative=True, filename=str(tmp_path / "trace.json"))
    mx.profiler.set_state("run")
    factor = nd.linalg.potrf(x.exp().log())
    mx.profiler.set_state("stop")
    mx.profiler.dump()
    events = {
        (event.get("cat"), event["name"]) for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    }
    assert {name for category, name in events if category == "Host Fallback"} == {"_linalg_potrf"}
    assert ("Transfer", "copy to the host") in events
    assert factor.context == GPU
    np.testing.assert_allclose(factor.asnumpy(), np.linalg.cholesky([[4, 1], [1, 3]]), atol=1e-5)


def test_a_custom_operator_is_given_arrays_on_its_gpu():
    class Double(autograd.Function):
        def forward(self, x):
            return x * 2

        def backward(self, grad):
            return grad * nd.full(1, 2, GPU)

    x = nd.ones(3, GPU)
    x.attach_grad()
    with autograd.record():
        y = Double()(x).sum()
    y.backward()
    np.testing.assert_array_equal(x.grad.asnumpy(), 2)


def test_a_sparse_gradient_updates_only_its_rows():
    layer = mx.gluon.nn.Embedding(5, 2, sparse_grad=True, weight_initializer="ones")
    layer.initialize(ctx=GPU)
    trainer = mx.gluon.Trainer(layer.collect_params(), "sgd", {"learning_rate": 0.25, "wd": 1})
    with autograd.record():
        y = layer(nd.array([1, 3, 1], GPU))
    y.backward()
    trainer.step(1)
    np.testing.assert_allclose(layer.weight.data().asnumpy()[:, 0], [1, 0.25, 1, 0.5, 1])


@pytest.mark.skipif(ON_CUDA and not ON_STANDIN, reason="cuBLASLt takes the GEMM")
def test_a_choice_from_tuning_is_followed(tmp_path):
    script = """
        import numpy as np
        a, b = np.random.RandomState(0).normal(size=(2, 150, 150))
        product = mx.nd.dot(mx.nd.array(a, mx.gpu()), mx.nd.array(b, mx.gpu()))
        np.testing.assert_allclose(product.asnumpy(), a @ b, atol=1e-3)
        print(*mx._core.gpu_kernel_sources(0))
    """
    name = f"remx-{mx.__remx_version__}-{re.sub('[^a-zA-Z0-9]', '-', figure('name'))}.txt"
    (tmp_path / "tuning").mkdir()
    (tmp_path / "tuning" / name).write_text("matmul/[1,256,256,256] Large")
    variables = {"MXNET_CUDNN_AUTOTUNE_DEFAULT": "1", "CUDA_STANDIN_INJECT": "cublaslt_refuses"}
    assert re.search(rf"\b{16 * 129}u?[]>]", run_script(script, MXNET_HOME=str(tmp_path), **variables))


def test_numbers_and_lists_go_to_the_device_of_the_array_beside_them():
    x = mx.np.array(VALUES, ctx=GPU)
    counts = x.astype("int32")
    counts += [1, 2, 3, 4]
    pairs = [
        (mx.np.take(x, 0, 1), VALUES[:, 0]),
        (mx.np.add([1, 2, 3, 4], x), VALUES + np.arange(1, 5)),
        (mx.np.concatenate([x[0, 0], [7.0]]), [0, 1, 2, 3, 7]),
        (counts, VALUES + np.arange(1, 5)),
    ]
    for result, expected in pairs:
        assert result.ctx == GPU
        np.testing.assert_array_equal(result.asnumpy(), expected)
