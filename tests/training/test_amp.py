"""Mixed precision computes in the types that it lists, stays close to float32, and skips steps that overflow."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon
from mxnet.contrib import amp
from mxnet.gluon import nn
from training import test_modules as modules
from training.fixed import ByName, classes, normal

IMAGES = (4, 2, 5, 5)


@pytest.fixture(autouse=True)
def switched_off_afterwards(monkeypatch):
    monkeypatch.setattr(amp.amp, "_amp_initialized", False)
    yield
    mx._core.set_autocast(None)


class Net(gluon.HybridBlock):
    def __init__(self, hybrid=True, ctx=None):
        super().__init__(prefix="net_")
        with self.name_scope():
            self.conv, self.norm = nn.Conv2D(2, 3, padding=1, use_bias=False), nn.BatchNorm()
            self.head = nn.Dense(3)
        self.initialize(ByName(), ctx)
        self.hybridize(hybrid)

    def hybrid_forward(self, F, x):
        return self.head(F.concat(self.norm(self.conv(x)).tanh() + x, self.conv(x)))


def close(found, expected, tolerance=0.01):
    np.testing.assert_allclose(found.astype("float32").asnumpy(), expected.asnumpy(), rtol=tolerance, atol=tolerance)


def step(net, trainer, images=None, clip=None):
    parts = (gluon.utils.split_and_load(x, net.head.bias.list_ctx()) for x in (normal(*IMAGES), classes(3, 4)))
    with mx.autograd.record():
        losses = [
            gluon.loss.SoftmaxCELoss()(net(x if images is None else images), y) for x, y in zip(*parts, strict=True)
        ]
    if amp.amp._amp_initialized:
        with amp.scale_loss(losses, trainer) as scaled:
            mx.autograd.backward(scaled)
        if clip:
            amp.unscale(trainer)
    else:
        mx.autograd.backward(losses)
    if clip:
        gluon.utils.clip_global_norm([net.head.weight.grad()], clip)
    trainer.step(4)


def trained(hybrid, devices, clip):
    net = Net(hybrid, modules.cpus(devices))
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    if amp.amp._amp_initialized:
        amp.init_trainer(trainer)
        trainer._amp_loss_scaler.loss_scale = 128
    for _ in range(3):
        step(net, trainer, clip=clip)
    return net


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.003), ("bfloat16", 0.03)])
@pytest.mark.parametrize(("hybrid", "devices", "clip"), [(False, 1, None), (True, 1, 0.5), (True, 2, None)])
def test_training_follows_float32_and_keeps_its_weights_in_that(dtype, tolerance, hybrid, devices, clip):
    expected = trained(hybrid, devices, clip).collect_params()
    amp.init(dtype)
    net = trained(hybrid, devices, clip)
    assert mx.base.dtype_name(net(normal(*IMAGES)).dtype) == dtype
    for name, param in net.collect_params().items():
        assert param.data(mx.cpu()).dtype == np.float32
        close(param.data(mx.cpu()), expected[name].data(mx.cpu()), tolerance)


def test_functions_and_methods_compute_in_their_listed_types():
    amp.init()
    wide, narrow = mx.nd.full((2, 2), 20), mx.nd.full((2, 2), 20, dtype="float16")
    results = {
        np.float16: [mx.nd.FullyConnected(wide, wide, no_bias=True, num_hidden=2), narrow * narrow, narrow.relu()],
        np.float32: [narrow.exp(), narrow**4, narrow + wide, mx.nd.maximum(wide, narrow), mx.nd.stack(narrow, wide)],
    }
    results[np.float32] += [mx.nd.Activation(narrow, "softrelu"), mx.nd.Activation(narrow, act_type="softrelu")]
    for dtype, arrays in results.items():
        assert [array.dtype for array in arrays] == [dtype] * len(arrays)
    assert narrow.exp()[0, 0].asscalar() == pytest.approx(np.exp(20))
    narrow += wide
    assert narrow.dtype == np.float16 and (narrow.asnumpy() == 40).all()


def test_an_operator_has_one_type_however_it_is_called():
    exp = mx.nd.exp
    amp.init()
    narrow = mx.nd.full((2, 2), 20, dtype="float16")
    results = [exp(narrow), 2 / narrow, mx.nd.divide(2, narrow), mx.nd.sparse.sum(narrow), narrow.sum()]
    assert [result.dtype for result in results] == [np.float32] * len(results)
    graph = amp.convert_symbol(mx.sym.add_n(mx.sym.var("x")), target_dtype_ops=["ElementWiseSum"])
    assert graph.infer_type(x="float32")[1] == [np.float16]


def test_a_layer_with_a_sparse_weight_stays_in_float32():
    amp.init()
    x, weight = normal(2, 3), normal(4, 3, seed=1)
    found = mx.nd.FullyConnected(x, weight.tostype("row_sparse"), no_bias=True, num_hidden=4)
    np.testing.assert_allclose(found.asnumpy(), x.asnumpy() @ weight.asnumpy().T, rtol=1e-5, atol=1e-6)


def test_an_overflow_skips_the_step_and_the_scale_recovers():
    amp.init()
    net = Net()
    amp.init_trainer(trainer := gluon.Trainer(net.collect_params(), "sgd"))
    scaler = trainer._amp_loss_scaler = amp.loss_scaler.LossScaler(64, patience=2)
    step(net, trainer)
    before, scales = net.head.weight.data().asnumpy(), []
    step(net, trainer, normal(*IMAGES) * 1e6)
    np.testing.assert_array_equal(net.head.weight.data().asnumpy(), before)
    for _ in range(3):
        scales.append(scaler.loss_scale)
        step(net, trainer)
    assert scales == [32, 32, 64]


@pytest.mark.parametrize("narrow_weights", [False, True])
def test_a_converted_block_is_close_and_keeps_its_casts_in_a_file(narrow_weights, tmp_path):
    net, x = Net(), normal(*IMAGES)
    expected = net(x)
    converted = amp.convert_hybrid_block(net, cast_optional_params=narrow_weights)
    narrow = {name for name, param in converted.collect_params().items() if param.data().dtype == np.float16}
    assert narrow == ({"net_conv0_weight", "net_dense0_weight", "net_dense0_bias"} if narrow_weights else set())
    close(converted(x), expected)
    graph, weights = converted.export(tmp_path / "net", remove_amp_cast=False)
    reloaded = gluon.SymbolBlock.imports(graph, "data", weights)(x)
    assert reloaded.dtype == np.float16
    close(reloaded, expected)


def test_lists_and_names_choose_the_types_in_a_graph():
    def types(**options):
        graph = amp.convert_symbol(modules.classifier(), **options).get_internals()
        found = dict(
            zip(graph.list_outputs(), graph.infer_type(**dict.fromkeys(graph.list_inputs(), "float32"))[1], strict=True)
        )
        return [np.dtype(found[f"{name}_output"]).itemsize * 8 for name in ("first", "last", "softmax")]

    assert types() == [16, 16, 32]
    assert types(excluded_sym_names=["last"]) == [16, 32, 32]
    assert types(fp32_ops=["FullyConnected"]) == types(target_dtype_ops=[]) == [32, 32, 32]
    assert types(conditional_fp32_ops=[("FullyConnected", "num_hidden", ["4"])]) == [32, 16, 32]
    assert "FullyConnected" in amp.list_lp16_ops("float16") and "softmax" in amp.list_fp32_ops("float16")
    assert "Concat" in amp.list_widest_type_cast("float16") and "relu" in amp.list_lp16_fp32_ops("float16")


def test_modules_train_in_mixed_precision():
    expected = modules.fitted(mx.mod.Module(modules.classifier(norm=True))).predict(modules.batches())
    amp.init()
    found = modules.fitted(mx.mod.Module(modules.classifier(norm=True))).predict(modules.batches())
    close(found, expected)
    assert (found != expected).sum() > 0


def test_every_bucket_is_converted():
    module, longest = mx.mod.BucketingModule(modules.language_model, 5), modules.sentence_batch(5)
    module.bind(longest.provide_data, longest.provide_label)
    module.init_params(ByName())
    converted = amp.convert_bucketing_module(module, cast_optional_params=True)
    converted.bind(longest.provide_data, longest.provide_label)
    for each in (module, converted):
        each.forward(modules.sentence_batch(3))
    close(converted.get_outputs()[0], module.get_outputs()[0])
    assert converted.get_params()[0]["next_weight"].dtype == np.float16


def test_misuse_is_named():
    net = Net()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    with pytest.raises(mx.MXNetError, match=r"Call amp.init\(\)"):
        amp.init_trainer(trainer)
    with pytest.raises(ValueError, match="needs to be float16 or bfloat16"):
        amp.init("int8")
    with pytest.raises(ValueError, match="no operator 'Dense'"):
        amp.init(fp32_ops=["Dense"])
    amp.init()
    with pytest.raises(mx.MXNetError, match="init_trainer"):
        step(net, trainer)
    amp.init_trainer(trainer)
    with mx.autograd.record():
        loss = mx.nd.SoftmaxOutput(net(normal(*IMAGES)), classes(3, 4))
    with pytest.raises(mx.MXNetError, match="SoftmaxOutput makes its own gradient"), amp.scale_loss(loss, trainer):
        pass


def test_a_change_to_the_lists_becomes_the_default(monkeypatch):
    from mxnet.contrib.amp.lists import symbol_bf16, symbol_fp16

    assert "FullyConnected" in symbol_bf16.BF16_FUNCS and "exp" in symbol_fp16.FP32_FUNCS
    monkeypatch.setattr(symbol_fp16, "FP32_FUNCS", [*symbol_fp16.FP32_FUNCS, "relu"])
    monkeypatch.setattr(symbol_fp16, "FP16_FUNCS", [*symbol_fp16.FP16_FUNCS, "dot"])
    amp.init()
    product = mx.nd.dot(mx.nd.ones((2, 2)), mx.nd.ones((2, 2)))
    assert (product.dtype, mx.nd.relu(product).dtype) == (np.float16, np.float32)
