"""MXNet 1.9.1 opens the states and pickles that remx saves, and goes on from them as remx does.

These need `MXNET_PYTHON`, a Python that has MXNet, which `make ecosystem` gives them. It runs this file as a script.
"""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon
from training import fixed
from training import test_layers as layers
from training import test_modules as modules
from training import test_optimizers as optimizers
from training import test_recurrent as recurrent
from training import test_trainer as trainers
from training.conftest import compare, plain
from training.fixed import ByName, classes, normal

pytestmark = pytest.mark.skipif("MXNET_PYTHON" not in os.environ, reason="needs real MXNet")


def pickled(make, use):
    """The function that saves something to a file, and the one that loads and uses it."""
    return lambda file: file.write_bytes(pickle.dumps(make())), lambda file: use(pickle.loads(file.read_bytes()))


def block(expression, run, hybrid=False):
    def make():
        made = recurrent.made(expression, layers.NAMES | recurrent.GLUON | {"zoo": gluon.model_zoo.vision})
        made.initialize(ByName())
        made.hybridize(hybrid)
        run(made)
        return made

    return pickled(make, run)


def trainer(expression, devices=1):
    def start():
        net = trainers.network(devices)
        return net, gluon.Trainer(net.collect_params(), optimizers.make(expression))

    def save(file):
        net, first = start()
        trainers.train(net, first)
        net.save_parameters(f"{file}.params")
        first.save_states(str(file))

    def resume(file):
        net, second = start()
        net.load_parameters(f"{file}.params")
        second.load_states(str(file))
        return trainers.train(net, second, [3, 4])

    return save, resume


def module(devices):
    def save(file):
        first = mx.mod.Module(modules.classifier(), context=modules.cpus(devices))
        modules.fitted(first).save_checkpoint(str(file), 2, True)

    def resume(file):
        return modules.fitted(mx.mod.Module.load(str(file), 2, True, context=modules.cpus(devices))).get_params()

    return save, resume


def measure(metric):
    metric.update([classes(2, 6)], [normal(6, 2).softmax()])
    return metric.get()


def measured(name, **options):
    """A metric that has seen a batch before its local part was reset, and another since."""
    metric = mx.metric.create(name, **options)
    for seed in 1, 2:
        metric.reset_local()
        metric.update([classes(2, 9)], [normal(9, 2, seed=seed).softmax()])
    return metric


def measure_both(metric):
    return metric.get(), measure(metric), metric.get_global()


SCHEDULES = "FactorScheduler(2, 0.5)", "MultiFactorScheduler([4], 0.5)", "PolyScheduler(9)", "CosineScheduler(9)"
OPTIMIZERS = *optimizers.PLAIN, *optimizers.VARIANTS, *(f"SGD(lr_scheduler={schedule})" for schedule in SCHEDULES)
CELLS = "RNNCell(3)", "LSTMPCell(3, 2)", "ZoneoutCell(GRUCell(3))", "BidirectionalCell(LSTMCell(3), GRUCell(3))"
SHAPES = {name: shape for name, shape in layers.LAYERS.items() if not name.startswith("HybridLambda")}
SHAPES["ModulatedDeformableConvolution(3, (3, 3), use_bias=False)"] = layers.IMAGE
SHAPES |= dict.fromkeys(["RNN(3)", "GRU(3)", "LSTM(3, bidirectional=True)", "Embedding(4, 3)"], (2, 5, 3))
CASES = {
    **{name: trainer(name) for name in OPTIMIZERS},
    **{name: block(name, lambda layer, shape=shape: layer(normal(*shape))) for name, shape in SHAPES.items()},
    **{name: block(name, lambda cell: cell.unroll(5, normal(2, 5, 3))) for name in CELLS},
    **{name: pickled(lambda name=name: mx.metric.create(name), measure) for name in ("acc", "ce", "loss")},
    **{name: pickled(lambda name=name: measured(name), measure_both) for name in ("f1", "mcc", "pcc")},
    **{
        f"micro {name}": pickled(lambda name=name: measured(name, average="micro"), measure_both)
        for name in ("f1", "mcc")
    },
    "HybridLambda": pickled(lambda: gluon.nn.HybridLambda(fixed.squared), lambda layer: layer(normal(2, 3))),
    "a loss": block("HuberLoss()", lambda loss: loss(normal(2, 3), normal(2, 3, seed=1))),
    "a compiled network": block("zoo.mobilenet0_25()", lambda net: net(normal(1, 3, 32, 32)), hybrid=True),
    "a Trainer on two devices": trainer("Adam", 2),
    "a Module": module(1),
    "a Module on two devices": module(2),
    "arrays": pickled(lambda: [normal(2, 3).tostype(kind) for kind in ("default", "csr", "row_sparse")], list),
    "a symbol": pickled(modules.classifier, lambda graph: graph.infer_shape(data=(2, 5))),
    "a context": pickled(lambda: mx.cpu(1), str),
    "an initializer": pickled(mx.init.MSRAPrelu, lambda init: init.dumps()),
}


def with_numpy_rate(file):
    updater = mx.optimizer.get_updater(mx.optimizer.SGD(learning_rate=np.float32(0.5)))
    file.write_bytes(updater.get_states(dump_optimizer=True))


CASES["a NumPy number"] = with_numpy_rate, lambda file: pickle.loads(file.read_bytes())[1].lr


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    for name, (save, _) in CASES.items():
        save(folder / name)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([os.environ["MXNET_PYTHON"], __file__, folder], env=environment, check=True)
    return folder, json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_mxnet_goes_on_as_remx_does(name, opened):
    folder, results = opened
    compare(plain(CASES[name][1](folder / name)), results[name], 1e-4, name)


PICKLES = "f1", "mcc", "pcc", "micro f1", "micro mcc", "HybridLambda", *(name for name in SHAPES if "Deform" in name)


@pytest.mark.parametrize("name", PICKLES)
def test_remx_goes_on_from_a_pickle_as_mxnet_does(name, opened):
    folder, results = opened
    compare(plain(CASES[name][1](folder / f"{name} by MXNet")), results[f"{name} by MXNet"], 1e-4, name)


def results_in(folder):
    for name in PICKLES:
        save, use = CASES[name]
        save(folder / f"{name} by MXNet")
        yield f"{name} by MXNet", plain(use(folder / f"{name} by MXNet"))
    for name, (_, use) in CASES.items():
        try:
            yield name, plain(use(folder / name))
        except Exception as error:
            yield name, repr(error)


if __name__ == "__main__":
    Path(sys.argv[1], "results.json").write_text(json.dumps(dict(results_in(Path(sys.argv[1])))))
