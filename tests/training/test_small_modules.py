"""TensorBoard's and the notebook's callbacks, `libinfo`, registered errors, and the names that MXNet itself retired."""

import struct

import mxnet as mx
import pytest


def fit(**callbacks):
    """Three epochs of four batches of two examples, with an evaluation after each."""
    data, labels = mx.nd.arange(8).reshape(8, 1), mx.nd.arange(8).reshape(8, 1) + 3
    module = mx.mod.Module(
        mx.sym.MAERegressionOutput(mx.sym.var("data") * mx.sym.var("w_gamma", shape=(2, 1)), name="softmax")
    )
    train, test = (mx.io.NDArrayIter(data, labels + extra, 2) for extra in (0, 1))
    module.fit(train, test, "mae", num_epoch=3, optimizer_params={"learning_rate": 0}, **callbacks)


def test_tensorboard_gets_each_metric(tmp_path):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    callback = mx.contrib.tensorboard.LogMetricsCallback(tmp_path, "test")
    fit(eval_end_callback=callback)
    callback.summary_writer.close()
    [log] = tmp_path.iterdir()
    content, found = log.read_bytes(), []
    while content:
        # A record is a length, a checksum, an event and another checksum.
        end = 12 + struct.unpack_from("<Q", content)[0]
        event, content = events.Event.FromString(content[12:end]), content[end + 4 :]
        found += [(event.step, value.tag, value.simple_value) for value in event.summary.value]
    assert found == [(epoch, "test-mae", 4) for epoch in range(3)]


def test_the_notebook_gets_a_row_for_each_report():
    pytest.importorskip("pandas")
    logger = mx.notebook.callback.PandasLogger(batch_size=2, frequent=2)
    fit(**mx.notebook.callback.args_wrapper(logger))
    train = logger.train_df
    assert train[["epoch", "minibatch_count", "mae"]].values.tolist() == [[e, n, 3] for e in range(3) for n in (0, 2)]
    assert (train.records_per_sec == 2 * train.batches_per_sec).all()
    assert logger.eval_df.mae.tolist() == [4] * 3 and len(logger.epoch_df) == 3


def test_the_live_charts_are_sent_each_new_point(monkeypatch):
    io = pytest.importorskip("bokeh.io")
    pushed = []
    monkeypatch.setattr(io, "output_notebook", lambda: None)
    monkeypatch.setattr(io, "show", lambda figure, notebook_handle: figure)
    monkeypatch.setattr(io, "push_notebook", lambda handle: pushed.append(handle))
    curve = mx.notebook.callback.LiveLearningCurve("mae", display_freq=1000, frequent=2)
    fit(**mx.notebook.callback.args_wrapper(curve))
    assert pushed == [curve.fig] * 3
    assert [line.data_source.data["y"] for line in curve.fig.renderers[:2]] == [[3] * 6, [4] * 3]
    series = mx.notebook.callback.LiveTimeSeries(title="loss")
    series.update_chart_data(0.5)
    assert pushed[-1] is series.fig and series.fig.renderers[0].data_source.data["y"] == [0.5]
    with pytest.raises(KeyError, match="no metric 'mse' among mae"):
        fit(**mx.notebook.callback.LiveLearningCurve("mse").callback_args())


def test_libinfo_finds_the_c_library_or_says_how_to_get_it(tmp_path, monkeypatch):
    for variable in "MXNET_LIBRARY_PATH", "MXNET_INCLUDE_PATH":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="make install-capi"):
        mx.libinfo.find_lib_path()
    monkeypatch.setenv("MXNET_INCLUDE_PATH", str(tmp_path))
    assert (mx.libinfo.find_include_path(), mx.libinfo.__version__) == (str(tmp_path), "1.9.1")


def test_a_registered_class_catches_the_errors_of_its_name(monkeypatch):
    monkeypatch.setattr(mx.base, "_raised_errors", dict(mx.base._raised_errors))

    @mx.error.register("IndexError")
    class Outside(Exception):
        pass

    with pytest.raises(Outside) as caught:
        mx.nd.ones(2)[5]
    assert isinstance(caught.value, IndexError) and isinstance(caught.value, mx.MXNetError)
    assert mx.error.register(Outside) is Outside


def test_what_mxnet_refuses_is_refused_with_advice():
    with pytest.raises(mx.MXNetError, match=r"autograd\.grad"):
        mx.sym.var("x").gradient(["x"])
    with pytest.raises(DeprecationWarning, match="set_lr_mult"):
        mx.optimizer.SGD().set_lr_scale({})
    store = mx.kv.create()
    mx.kv.KVStoreServer(store).run()
    mx.profiler.set_kvstore_handle(store)
    with pytest.raises(mx.MXNetError, match="no parameter server"):
        mx.profiler.set_state("run", "server")
