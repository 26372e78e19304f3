"""Expressions whose results differ between MXNet 1.9 and 2.0. Under 2.0, this script records what they give.

python tests/numpy_api/conflicts.py
"""

import json
from pathlib import Path

import mxnet as mx
import numpy as onp
from mxnet import autograd, gluon, np, npx  # noqa: F401

RECORD = Path(__file__).parent / "recorded" / "conflicts.json"


def wave(*shape, phase=0.0):
    return np.array(onp.sin(onp.arange(onp.prod(shape)) * 1.7 + phase).reshape(shape), "float32")


def trained(name, *args, scale=1.0, **options):
    """A weight after three steps, by a Trainer. A small `scale` shows where epsilon is added."""
    weight = gluon.Parameter("weight", shape=(2, 3))
    weight.initialize()
    weight.set_data(wave(2, 3))
    kind = getattr(mx.optimizer, name, None) or getattr(mx.optimizer.contrib, name)
    trainer = gluon.Trainer([weight], kind(*args, **options))
    for step in range(3):
        with autograd.record():
            loss = (weight.data() * wave(2, 3, phase=step + 1) * scale).sum()
        loss.backward()
        trainer.step(1)
    return weight.data() - wave(2, 3)


def applied(block, *inputs, hybrid=False):
    """A block's output, with parameters that depend only on their shapes."""
    block.initialize()
    block(*inputs)
    for param in block.collect_params().values():
        param.set_data(wave(*param.shape, phase=0.5) / 2)
    block.hybridize(hybrid)
    return block(*inputs)


def stack():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(2), gluon.rnn.GRU(3), gluon.nn.BatchNorm())
    return net


def intermediate_gradients():
    x = wave(3)
    x.attach_grad()
    with autograd.record():
        u = x * x
        z = (u * x).sum()
    u.attach_grad()
    z.backward(retain_graph=True)
    return np.stack([u.grad, x.grad])


def with_default_dtype(function):
    with mx.util.np_default_dtype():
        return function()


CLIPPED = "wd=0.3, clip_gradient=0.4"
OPTIMIZERS = "SGD NAG LARS DCASGD AdaGrad AdaDelta RMSProp Ftrl FTML Adam Adamax Nadam Signum AdamW AdaBelief LAMB"
EXPRESSIONS = [
    *(f"trained({name!r}{options})" for name in OPTIMIZERS.split() for options in ("", f", {CLIPPED}")),
    *(f"trained({name!r}, scale=1e-4)" for name in ("AdaGrad", "GroupAdaGrad", "AdaDelta", "RMSProp")),
    *(f"trained({name!r}, 0.05, 0.5)" for name in ("SGD", "NAG", "DCASGD", "AdaGrad", "AdaDelta", "Ftrl", "FTML")),
    f"trained('RMSProp', centered=True, {CLIPPED})",
    f"trained('DCASGD', momentum=0.5, lamda=2, {CLIPPED})",
    "trained('Ftrl', lr_scheduler=mx.lr_scheduler.FactorScheduler(1, 0.5))",
    "trained('LARS', momentum=0.9, eta=1, lr_scheduler=mx.lr_scheduler.FactorScheduler(1, 0.5))",
    "np.array(mx.optimizer.SGD(wd=1, param_idx2name={0: 'a_bias'})._get_wds([0]))",
    "np.array([mx.optimizer.SGLD().learning_rate])",
    *(
        f"applied({block}, hybrid={hybrid})"
        for hybrid in (False, True)
        for block in (
            "gluon.loss.KLDivLoss(from_logits=False), wave(2, 3), npx.softmax(wave(2, 3, phase=1))",
            "gluon.loss.PoissonNLLLoss(), wave(2, 3), wave(2, 3) + 2",
            "gluon.loss.CosineEmbeddingLoss(margin=-0.1), wave(3, 4), wave(3, 4, phase=1), np.array([1, -1, 0])",
            "gluon.nn.GroupNorm(2), wave(1, 4, 2)",
            "gluon.rnn.LSTM(2, 2, bidirectional=True), wave(2, 1, 3)",
            "gluon.nn.HybridLambda('sum'), wave(2, 3)",
        )
    ),
    "applied(gluon.loss.SDMLLoss(), wave(3, 2), wave(3, 2, phase=1))",
    "list(stack().collect_params())",
    "list(stack().collect_params('0|2.*a$'))",
    "intermediate_gradients()",
    "np.array(onp.arange(2))",
    "np.array(onp.float64(2))",
    "np.asarray(2)",
    "np.full(2, 3)",
    "np.indices((2,))",
    "np.array([1, 2], 'int32') * 0.1",
    "np.array([1, 2], 'int32') / 4.0",
    "with_default_dtype(lambda: np.arange(3))",
    "with_default_dtype(lambda: np.array([1, 2], 'int32').mean())",
    "with_default_dtype(lambda: np.array([1, 2], 'int32') / 4)",
    "np.sort(wave(3), -1, True)",
    "np.argsort(wave(3), -1, True)",
    "np.linalg.eigvalsh(wave(2, 2), True)",
    "npx.fully_connected(wave(1, 2), wave(3, 2), wave(3), num_hidden=3)",
    "npx.pooling(wave(1, 1, 5), (2,), (2,), (0,), 'avg')",
    "npx.pick(wave(2, 3), np.array([4, 0]), -1, 'wrap', True)",
    "npx.deconvolution(wave(1, 1, 2), wave(1, 2, 2), wave(2, phase=1), (2,), num_filter=2)",
    "np.unique_all(np.array([3, 1, 3])).counts",
    "np.unique_inverse(np.array([3, 1, 3])).inverse_indices",
]


def measure(text):
    result = eval(text)
    if isinstance(result, list):
        return {"values": result}
    values = [float(f"{value:.7g}") for value in result.asnumpy().ravel()]
    return {"dtype": result.dtype.name, "shape": list(result.shape), "values": values}


if __name__ == "__main__":
    lines = (f" {json.dumps(text)}: {json.dumps(measure(text))}" for text in EXPRESSIONS)
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
