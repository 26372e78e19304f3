"""`mx.set_defaults`, the warning for programs that need it, and what came with MXNet 2.0's own tests."""

import copy
import json
import os
import random
import subprocess
import sys
import weakref

import mxnet as mx
import numpy as onp
import pytest
from mxnet import autograd, gluon, np, npx
from mxnet._internal import defaults
from numpy.testing import assert_allclose, assert_array_equal
from numpy_api import conflicts
from numpy_api.conflicts import wave

RECORDED = json.loads(conflicts.RECORD.read_text())


def chosen(release):
    before = mx.set_defaults(release)
    yield
    mx.set_defaults(before)


@pytest.fixture
def two():
    yield from chosen("2.0")


@pytest.fixture
def unchosen(monkeypatch):
    monkeypatch.setattr(defaults, "_evidence", None)
    monkeypatch.setattr(defaults, "_conflicts", {})
    yield from chosen(None)


@pytest.mark.parametrize("text", conflicts.EXPRESSIONS)
def test_results_are_those_of_2_0(two, text):
    found, expected = conflicts.measure(text), dict(RECORDED[text])
    if "dtype" in expected:
        assert_allclose(found.pop("values"), expected.pop("values"), rtol=2e-4, atol=1e-6)
    assert found == expected


def test_the_choice_can_be_taken_back(two):
    assert mx.__version__ == "2.0.0" and npx.is_np_array()
    assert mx.set_defaults("1.9") == "2.0"
    assert mx.__version__ == "1.9.1" and not npx.is_np_array()
    assert mx.optimizer.SGD().learning_rate == 0.01
    with pytest.raises(ValueError, match=r"'1\.9' or '2\.0', not 2"):
        mx.set_defaults(2)


def test_the_environment_can_choose():
    def run(release):
        program = "import mxnet as mx; print(mx.optimizer.SGD().learning_rate, mx.is_np_array())"
        env = os.environ | {"REMX_DEFAULTS": release}
        return subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True, check=False)

    assert run("2.0").stdout == "0.1 True\n"
    assert "REMX_DEFAULTS is '3'" in run("3").stderr


MEETINGS = {
    "SGD": lambda: mx.optimizer.SGD(),
    "NAG": lambda: mx.optimizer.create("nag", learning_rate=0.1),
    "Adam": lambda: mx.optimizer.Adam(wd=0.1, clip_gradient=1),
    "np.array": lambda: np.array(onp.zeros(2)),
    "np.full": lambda: np.full(2, 2),
    "KLDivLoss": lambda: gluon.loss.KLDivLoss()(np.ones((1, 2)), np.ones((1, 2))),
    "GroupNorm": lambda: gluon.nn.GroupNorm(2),
    "collect_params": lambda: gluon.nn.Dense(2).collect_params("weight"),
    "attach_grad": conflicts.intermediate_gradients,
}


@pytest.mark.parametrize("conflict_first", [False, True])
@pytest.mark.parametrize("name", MEETINGS)
def test_a_program_for_2_0_is_warned_once_of_each_conflict(unchosen, name, conflict_first):
    steps = [lambda: np.ones(1, device=mx.cpu()), MEETINGS[name]]
    with pytest.warns(mx.DefaultsWarning, match=rf"uses device=.*{name}.*set_defaults") as caught:
        for step in (steps[::-1] if conflict_first else steps) * 2:
            step()
    assert len(caught) == 1 and "numpy_api" in caught[0].filename


@pytest.mark.filterwarnings("error")
def test_no_other_program_is_warned(unchosen):
    mx.optimizer.SGD(learning_rate=0.1, momentum=0.9, wd=0.1, use_fused_step=True)
    mx.optimizer.Adam(0.1, wd=0.1)
    np.array(onp.zeros(2, "float32"))
    mx.set_defaults("1.9")
    for meet in MEETINGS.values():
        meet()


@pytest.mark.filterwarnings("error")
def test_a_program_for_1_9_is_not_warned(unchosen):
    for meet in MEETINGS.values():
        meet()


@pytest.mark.parametrize("passed_on", [mx.nd.identity, lambda x: x.copy(), lambda x: x.reshape(2), lambda x: x[:]])
def test_the_gradient_of_a_copy_leaves_out_other_uses_of_its_source(two, passed_on):
    x = mx.nd.ones(2)
    x.attach_grad()
    with autograd.record():
        u = passed_on(x)
        z = u * 2 + x * 3
    assert_array_equal(autograd.grad(z, [u], retain_graph=True)[0].asnumpy(), [2, 2])
    u.attach_grad()
    z.backward()
    assert_array_equal([u.grad.asnumpy(), x.grad.asnumpy()], [[2, 2], [5, 5]])


def test_a_retained_gradient_adds_up_and_can_be_dropped(two):
    x, y = np.array([1, 2]), np.array([3, 4])
    x.attach_grad()
    y.attach_grad()
    with autograd.record():
        u = x * y
        u.attach_grad("add")
        z = u * u
    for _ in range(2):
        z.backward(retain_graph=True)
    assert_array_equal(u.grad, [12, 32])
    kept = y.grad
    u.drop_grad()
    y.drop_grad()
    z.backward(np.array([10, 10]))
    assert u.grad is None and y.grad is None
    assert_array_equal([x.grad.tolist(), kept.tolist()], [[180, 640], [6, 32]])


def test_by_default_attach_grad_cuts_the_graph():
    assert_array_equal(conflicts.intermediate_gradients()[0], onp.zeros(3))


def test_copies_of_one_block_keep_their_own_parameters(two):
    net = gluon.nn.HybridSequential()
    layer = gluon.nn.Dense(1, in_units=1, use_bias=False)
    net.add(*(copy.deepcopy(layer) for _ in range(3)))
    net.initialize()
    for value, param in enumerate(net.collect_params().values(), 2):
        param.set_data(np.full((1, 1), float(value)))
    net.hybridize()
    assert net(np.ones((1, 1))).item() == 24


def test_a_recurrent_layer_opens_the_files_of_the_other_defaults(two, tmp_path):
    def layer(release):
        mx.set_defaults(release)
        return gluon.rnn.LSTM(3, 2, bidirectional=True, projection_size=2, i2h_bias_initializer="ones")

    x = wave(4, 1, 5)
    flat = layer("2.0")
    flat.initialize(mx.init.Xavier())
    expected = flat(x).asnumpy()
    parts = gluon.utils.split_rnn_params(flat.rnn_param.data(), "lstm", 2, 5, 3, True, 2)
    assert (parts["r1_i2h_bias"] == 1).all() and (parts["r1_h2h_bias"] == 0).all() and parts["l0_h2r_weight"].all()
    flat.save_parameters(tmp_path / "layer.params")
    for release in ("1.9", "2.0"):
        other = layer(release)
        other.load_parameters(tmp_path / "layer.params")
        assert_allclose(other(x).asnumpy(), expected, rtol=1e-6)
        other.save_parameters(tmp_path / "layer.params")


@pytest.mark.parametrize("writer, reader", [("1.9", "2.0"), ("2.0", "1.9"), ("2.0", "2.0")])
def test_a_trainers_states_reach_their_parameters_under_other_defaults(two, tmp_path, writer, reader):
    def start(release):
        mx.set_defaults(release)
        net = gluon.Block()
        # The order of the paths is not that of the names.
        net.b, net.a = (gluon.nn.Dense(1, in_units=1, use_bias=False, prefix=prefix) for prefix in "ab")
        net.initialize("zeros")
        return net, gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1, "momentum": 1})

    def step(net, trainer, slopes):
        with autograd.record():
            loss = net.a.weight.data() * slopes[0] + net.b.weight.data() * slopes[1]
        loss.backward()
        trainer.step(1)

    net, trainer = start(writer)
    step(net, trainer, (1, 2))
    trainer.save_states(tmp_path / "states")
    net, trainer = start(reader)
    trainer.load_states(tmp_path / "states")
    step(net, trainer, (0, 0))
    assert [net.a.weight.data().item(), net.b.weight.data().item()] == [-1, -2]


def test_cells_learn_their_shapes_through_a_stack(two):
    rnn = gluon.rnn
    cell = rnn.SequentialRNNCell()
    cell.add(rnn.BidirectionalCell(rnn.LSTMCell(2), rnn.GRUCell(3)))
    cell.add(rnn.DropoutCell(0.5))
    cell.add(rnn.ZoneoutCell(rnn.RNNCell(4)))
    cell.infer_shape(0, np.ones((1, 7)), False)
    assert [param.shape for param in cell.collect_params(".*i2h_weight").values()] == [(8, 7), (9, 7), (4, 5)]


@pytest.mark.parametrize("name", ["resnet18_v1", "resnet18_v2", "mobilenetv2_0.25"])
def test_the_model_zoo_takes_numpy_arrays(two, name):
    net = gluon.model_zoo.vision.get_model(name, classes=3)
    net.initialize()
    eager = net(wave(1, 3, 32, 32))
    net.hybridize()
    assert isinstance(eager, np.ndarray)
    assert_allclose(net(wave(1, 3, 32, 32)), eager, rtol=1e-3, atol=1e-6)


def test_a_single_array_is_saved_for_numpy(two, tmp_path):
    npx.save(tmp_path / "x.npy", wave(2, 3))
    assert_array_equal(onp.load(tmp_path / "x.npy"), wave(2, 3).asnumpy())


def test_an_iterator_keeps_the_class_of_its_arrays(two):
    batch = next(mx.io.NDArrayIter(wave(4, 2), onp.arange(4), 2))
    assert isinstance(batch.data[0], np.ndarray) and isinstance(batch.label[0], np.ndarray)


def test_numpys_functions_are_traced():
    class Floor(gluon.HybridBlock):
        def forward(self, x):
            return onp.sum(onp.ones(3, "float32") * onp.floor(x))

    block = Floor()
    block.hybridize()
    assert block(np.array([0.5, 1.5, 2.5])).item() == 3


def test_the_array_api_finds_the_module():
    assert np.ones(1).__array_namespace__("2021.12") is np
    with pytest.raises(ValueError, match=r"2020\.09"):
        np.ones(1).__array_namespace__("2020.09")


def test_memory_that_is_shared_with_numpy_is_seen():
    values = onp.zeros(4, "float32")
    array = npx.from_numpy(values)
    assert np.shares_memory(values[:2], array[1:]) and not np.shares_memory(array[2:], values[:2])


def test_a_multilabel_metric_counts_examples():
    metric = gluon.metric.F1(class_type="multilabel")
    metric.update([np.ones((2, 3))], [np.ones((2, 3))])
    assert metric.num_inst == 2


def test_multinomial_takes_the_arguments_of_either_release():
    chances = mx.nd.array([[0, 1, 0]])
    assert mx.nd.random.multinomial(chances, 2).tolist() == mx.nd.random.categorical(chances, 2).tolist() == [[1, 1]]
    assert mx.nd.random.multinomial(mx.nd.array([5]), chances).tolist() == [[0, 5, 0]]


def test_boxes_follow_their_picture():
    vision = gluon.contrib.data.vision
    picture = np.zeros((8, 10, 3), "uint8")
    picture[2:4, 1:5] = 1
    boxes = np.array([[1, 2, 5, 4, 7]])
    random.seed(0)
    transforms = [
        vision.ImageBboxRandomFlipLeftRight(1),
        vision.ImageBboxCrop((2, 1, 6, 5)),
        vision.ImageBboxResize(20, 24, interp=0),
        vision.ImageBboxRandomExpand(1, keep_ratio=False),
    ]
    for transform in transforms:
        moved, box = transform(picture, boxes)
        rows, columns = moved.asnumpy()[..., 0].nonzero()
        assert box.tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1, 7]]
    assert vision.ImageBboxCrop((4, 0, 5, 5))(picture, boxes)[1].shape == (0, 5)


def test_a_sparse_parameter_takes_its_rows_back_from_a_trainer_that_goes(two):
    table = gluon.Parameter("table", shape=(3, 1), stype="row_sparse", grad_stype="row_sparse")
    table.initialize("ones")
    trainer = gluon.Trainer([table], "sgd", {"learning_rate": 0.25})
    rows = table.row_sparse_data(mx.nd.array([1]))
    with autograd.record():
        loss = mx.nd.sparse.Embedding(mx.nd.array([1]), rows, input_dim=3, output_dim=1, sparse_grad=True)
    loss.backward()
    trainer.step(1)
    gone = weakref.ref(trainer)
    del trainer
    assert gone() is None
    trainer = gluon.Trainer([table], "sgd")
    assert table.row_sparse_data(mx.nd.arange(3)).asnumpy().tolist() == [[1], [0.75], [1]]
    assert table._trainer is trainer


def test_use_np_passes_the_instance_to_a_static_method_that_asks_for_it():
    @mx.util.use_np
    class Both:
        plain = staticmethod(lambda x: (x, mx.util.is_np_array()))
        asking = staticmethod(lambda self, x: (self, x))

    both = Both()
    assert (both.plain(1), Both.plain(2), both.asking(3)) == ((1, True), (2, True), (both, 3))


def test_a_symbol_is_renamed_and_keeps_its_variables():
    x = mx.sym.var("x")
    y = x + 1
    y._set_attr(name="next")
    assert (y.list_outputs(), (y + x).list_arguments()) == (["next_output"], ["x"])


def test_a_block_refuses_to_mix_kinds(two):
    class Mixing(gluon.HybridBlock):
        def forward(self, x, y=None):
            return x, x.as_nd_ndarray()

    with pytest.raises(TypeError, match=r"both mx\.np and mx\.nd"):
        Mixing()(np.ones(2))
    with pytest.raises(ValueError, match="all are None"):
        Mixing()(None, None)
    with pytest.raises(TypeError, match="all arrays or all symbols"):
        gluon.nn.Identity()(np.ones(2), mx.sym.var("y"))


def test_a_list_names_pictures_and_labels(tmp_path):
    from PIL import Image

    Image.new("RGB", (3, 2), (9, 8, 7)).save(tmp_path / "a.png")
    (tmp_path / "all.lst").write_text("0\t1\t2\ta.png\n")
    for listing in "all.lst", [[1, 2, "a.png"]], [[[1, 2], "a.png"]]:
        [(picture, label)] = gluon.data.vision.ImageListDataset(tmp_path, listing)
        assert picture[0, 0].tolist() == [9, 8, 7] and label.tolist() == [1, 2]
