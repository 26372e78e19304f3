"""The C library on gpu(0), if `make install-capi PREFIX=target/capi` has left it there."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint32, c_uint64, c_void_p

import mxnet as mx
import numpy as np
import pytest
from deploy.test_c_library import PREFIX
from gpu.helpers import ON_STANDIN

# The library does not look for NVIDIA's wheels, so it may not run on a card that Python can use.
pytestmark = pytest.mark.skipif(
    not (ON_STANDIN and (PREFIX / "lib").exists()), reason="needs the stand-in and the library"
)
GPU = 2, 0


def call(name, *arguments):
    library = ctypes.CDLL(PREFIX / "lib/libmxnet.so")
    library.MXGetLastError.restype = c_char_p
    assert getattr(library, name)(*arguments) == 0, library.MXGetLastError()


def write(array, values):
    call("MXNDArraySyncCopyFromCPU", array, (c_float * len(values))(*values), c_size_t(len(values)))


def read(array, size):
    """The values of an array, which has to lie on the GPU."""
    values, kind, number = (c_float * size)(), c_int(), c_int()
    call("MXNDArrayGetContext", array, byref(kind), byref(number))
    call("MXNDArraySyncCopyToCPU", array, values, c_size_t(size))
    assert (kind.value, number.value) == GPU
    return list(values)


def test_the_memory_of_a_card():
    free, total = c_uint64(), c_uint64()
    call("MXRandomSeedContext", 1, *GPU)
    call("MXStorageEmptyCache", *GPU)
    call("MXGetGPUMemoryInformation64", 0, byref(free), byref(total))
    assert 0 < free.value <= total.value == mx.context.gpu_memory_info(0)[1]


def test_autograd():
    x, grad, square, outputs = c_void_p(), c_void_p(), c_void_p(), POINTER(c_void_p)()
    for array in x, grad:
        call("MXNDArrayCreate", (c_uint32 * 1)(3), 1, *GPU, 0, byref(array))
    write(x, [1, 2, 3])
    call("NNGetOpHandle", b"square", byref(square))
    call("MXAutogradMarkVariables", 1, byref(x), byref(c_uint32(1)), byref(grad))
    call("MXAutogradSetIsRecording", 1, byref(c_int()))
    call("MXImperativeInvoke", square, 1, byref(x), byref(c_int()), byref(outputs), 0, None, None)
    call("MXAutogradSetIsRecording", 0, byref(c_int()))
    call("MXAutogradComputeGradient", 1, outputs)
    assert read(grad, 3) == [2, 4, 6]


def test_simple_bind():
    graph = mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=1, no_bias=True)
    symbol, executor, args, grads = c_void_p(), c_void_p(), POINTER(c_void_p)(), POINTER(c_void_p)()
    call("MXSymbolCreateFromJSON", graph.tojson().encode(), byref(symbol))
    requests = 0, None, byref(c_char_p(b"write"))
    shapes = 1, byref(c_char_p(b"x")), (c_int * 2)(2, 2), (c_uint32 * 2)(0, 2)
    nothing = 0, None, None
    sharing = 0, None, byref(c_int(-1)), None, None, None, None
    arrays = byref(c_uint32()), byref(args), byref(grads), byref(c_uint32()), byref(c_void_p())
    before = symbol, *GPU, *nothing, None, *requests, *shapes, *nothing, *nothing
    call("MXExecutorSimpleBindEx", *before, *sharing, *arrays, None, byref(executor))
    write(c_void_p(args[0]), [1, 2, 3, 4])
    write(c_void_p(args[1]), [5, 6])
    call("MXExecutorForward", executor, 1)
    call("MXExecutorBackward", executor, 0, None)
    np.testing.assert_allclose(read(c_void_p(grads[0]), 4) + read(c_void_p(grads[1]), 2), [5, 6, 5, 6, 4, 6])
