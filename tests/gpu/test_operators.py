"""The cases of `tests/operators` give on gpu(0) what they give on the CPU, forward and backward."""

import re
from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from gpu.helpers import assert_close, normal, staying_on_the_gpu
from operators import checks, runner, ways

#: Between them, these use every primitive.
SAMPLE = [
    "transpose",
    "Concat",
    "_slice_assign",
    "Cast",
    "broadcast_add",
    "broadcast_power",
    "tanh",
    "sum",
    "max",
    "prod",
    "cumsum",
    "sort",
    "topk",
    "take",
    "pick",
    "Embedding",
    "gather_nd",
    "scatter_nd",
    "dot",
    "batch_dot",
    "FullyConnected",
    "Convolution",
    "Deconvolution",
    "Pooling",
    "softmax",
    "log_softmax",
    "one_hot",
    "_random_uniform",
    "_random_normal",
    "Dropout",
    "BatchNorm",
    "LayerNorm",
    "RNN",
    "adam_update",
    "mp_sgd_mom_update",
    "_linalg_potrf",
    "_contrib_box_nms",
    "cast_storage",
]


def pytest_generate_tests(metafunc):
    if "case" not in metafunc.fixturenames:
        return
    cases = {name: case for path in runner.files() for name, case in runner.load(path).items()}
    assert {case.op for case in cases.values()} >= set(SAMPLE)
    if not metafunc.config.getoption("--all-cases"):
        cases = {name: case for name, case in cases.items() if case.op in SAMPLE}
    metafunc.parametrize("case", cases.values(), ids=cases)


def in_single_precision(case):
    def narrowed(x):
        if isinstance(x, runner.Sparse):
            return runner.Sparse(x.stype, narrowed(x.values))
        return x.astype("float32") if x.dtype == np.float64 else x

    return replace(case, inputs=[narrowed(x) for x in case.inputs], varied=ways.varied(case))


def agree(case, way):
    try:
        expected = way(case)
    except Exception as refusal:
        with mx.gpu(), pytest.raises(type(refusal), match=re.escape(str(refusal)[-30:])):
            way(case)
        return
    with mx.gpu():
        actual = way(case)
    assert actual.storages == expected.storages
    checks.assert_same(case, actual, expected)


def test_the_gpu_agrees_with_the_cpu(case):
    single = in_single_precision(case)
    agree(case, ways.eager)
    agree(single, ways.eager)
    if not case.error and "bound" not in case.skip:
        agree(single, ways.bound)


@pytest.mark.parametrize(
    ("operator", "options", "shapes"),
    [
        ("LRN", {"nsize": 3}, [(2, 6, 5, 5)]),
        ("BilinearSampler", {}, [(2, 3, 5, 5), (2, 2, 4, 4)]),
        ("one_hot", {"depth": 3}, [(20,)]),
        ("RNN", {"mode": "gru", "state_size": 2, "num_layers": 1}, [(5, 1, 3), (42,), (1, 1, 2)]),
    ],
)
def test_a_graph_takes_none_of_the_host_steps_that_suit_the_cpu(operator, options, shapes):
    inputs = {f"x{at}": normal(*shape) for at, shape in enumerate(shapes)}
    graph = getattr(mx.sym, operator)(*map(mx.sym.var, inputs), **options)
    there, here = (
        graph.bind(ctx, {name: mx.nd.array(x, ctx) for name, x in inputs.items()}) for ctx in (mx.gpu(), mx.cpu())
    )
    with staying_on_the_gpu():
        there.forward()
    assert_close(there.outputs[0].asnumpy(), here.forward()[0].asnumpy())
