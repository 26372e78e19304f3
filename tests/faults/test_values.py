"""Unusual but valid inputs give the right value."""

import mxnet as mx
import numpy as np
import pytest
from faults.symbol_files import evaluated, graph


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_loader_batches_big_endian_samples():
    """DataLoader takes big-endian samples, as FITS readers give them, also in a last batch of one."""
    samples = [np.array([i, i + 0.5], dtype=">f4") for i in range(3)]
    batches = mx.gluon.data.DataLoader(mx.gluon.data.SimpleDataset(samples), batch_size=2)
    assert [batch.asnumpy().tolist() for batch in batches] == [[[0, 0.5], [1, 1.5]], [[2, 2.5]]]


def records_with_a_longer_index(*extra):
    writer = mx.recordio.MXIndexedRecordIO("two.idx", "two.rec", "w")
    writer.write_idx(0, b"first")
    writer.write_idx(1, b"second")
    writer.close()
    with open("two.idx") as file:
        lines = file.read().splitlines()
    with open("two.idx", "w") as file:
        file.writelines("\t".join([line, *extra]) + "\n" for line in lines)


def test_index_file_with_a_third_column():
    """Columns after the key and the position in an .idx file are ignored, as in MXNet."""
    records_with_a_longer_index("7")
    assert mx.recordio.MXIndexedRecordIO("two.idx", "two.rec", "r").read_idx(1) == b"second"


def test_boolean_mask_times_a_number():
    """Arithmetic between a boolean NDArray and a number gives numbers, as in MXNet and NumPy."""
    mask = mx.nd.array([1, 0, 1], dtype="bool")
    assert (mask * 255).asnumpy().tolist() == [255, 0, 255]
    assert (mask * 2 - 1).asnumpy().tolist() == [1, -1, 1]


def test_integers_compared_with_a_fraction():
    """An integer NDArray is compared with the number itself, not with its whole part."""
    counts = mx.nd.array([0, 2, 3], dtype="int32")
    assert (counts < 0.5).asnumpy().tolist() == [1, 0, 0]
    assert (counts == 2.5).asnumpy().tolist() == [0, 0, 0]


def test_gradient_of_smooth_l1_at_infinity():
    """smooth_l1's gradient is the sign of a large error, also of an infinite one."""
    error = mx.nd.array([np.inf, -np.inf, 0.5])
    error.attach_grad()
    with mx.autograd.record():
        loss = mx.nd.smooth_l1(error, scalar=1)
    loss.backward()
    assert error.grad.asnumpy().tolist() == [1, -1, 0.5]


def test_gradient_penalty_through_max_pooling():
    """The gradient of max pooling can be differentiated, like those of convolution and average pooling."""
    x = mx.nd.array([[[[1, 4, 2, 0], [3, 2, -1, 1]]]])
    x.attach_grad()
    with mx.autograd.record():
        pooled = mx.nd.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="max")
        (slope,) = mx.autograd.grad((pooled * pooled).sum(), [x], create_graph=True)
        penalty = (slope * slope).sum()
    penalty.backward()
    assert x.grad.asnumpy().tolist() == [[[[0, 32, 16, 0], [0, 0, 0, 0]]]]


def test_gamma_samples_where_a_scale_is_zero():
    """A scale that has underflowed to zero gives samples of zero there, and the rest of the batch is drawn."""
    found = mx.nd.random.gamma(mx.nd.array([2, 2]), mx.nd.array([0, 1]), shape=4).asnumpy()
    assert (found[0] == 0).all() and (found[1] > 0).all()


def test_np_gamma_with_a_scale_of_zero():
    """mx.np.random.gamma gives zeros for a scale of zero, as NumPy's does."""
    assert mx.np.random.gamma(2, 0, size=3).asnumpy().tolist() == [0, 0, 0]


def test_symbol_file_that_ends_in_a_zero_byte():
    """A symbol file written from a C string with its terminator loads, as in MXNet."""
    assert evaluated(graph(["x"], ("relu", {}, [0])), tail="\0", x=[-1, 2]).tolist() == [0, 2]
