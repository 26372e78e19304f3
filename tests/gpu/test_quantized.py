"""A GPU hands the layers of a quantized model to the host, and gives the CPU's results."""

import mxnet as mx
import pytest
from gpu.helpers import assert_close
from mxnet.contrib import quantization
from quantization.networks import build, run


@pytest.mark.parametrize("mode", ["naive", "none"])
def test_a_quantized_resnet(mode):
    graph, args, aux, x = build("resnet")
    graph, args, aux = quantization.quantize_model(graph, args, aux, calib_mode=mode, calib_data=[x])
    moved = [{name: array.copyto(mx.gpu()) for name, array in each.items()} for each in (args | {"data": x}, aux)]
    found = graph.bind(mx.gpu(), moved[0], aux_states=moved[1], grad_req="null").forward()[0]
    assert found.context == mx.gpu()
    # A value that lies between two integers may round either way.
    assert_close(found.asnumpy(), run(graph, args, aux, x), 2e-3)


def test_sums_beyond_the_integers_of_float32_are_exact():
    x, weight = (mx.nd.full((1, 2001), 127, mx.gpu(), dtype="int8") for _ in range(2))
    sums = mx.nd.contrib.intgemm_fully_connected(x, weight, num_hidden=1, no_bias=True, out_type="int32")
    assert sums.asscalar() == 2001 * 127 * 127
