"""Large arrays are updated in their own memory, and nothing that holds an old value can tell."""

import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from mxnet import MXNetError, autograd, nd

SHAPE = (301, 257)


def arrays(count, dtype="float32"):
    values = np.random.default_rng(0).normal(size=(count, *SHAPE)).astype(dtype)
    return values, [nd.array(value, dtype=dtype) for value in values]


def check(array, wanted):
    np.testing.assert_allclose(array.asnumpy(), wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_step_changes_the_weight_and_its_state(dtype):
    (w, g, mom), inputs = arrays(3, dtype)
    view = inputs[0][7]
    for _ in range(2):
        nd.sgd_mom_update(*inputs, lr=0.1, momentum=0.9, out=inputs[0])
        mom = 0.9 * mom - 0.1 * g
        w = w + mom
    for array, wanted in zip([*inputs, view], [w, g, mom, w[7]], strict=True):
        check(array, wanted)


def test_copies_and_the_tape_keep_the_old_value():
    (a, b), (x, y) = arrays(2)
    copy = x.copy()
    y.attach_grad()
    with autograd.record():
        product = x * y
    x += 1
    x *= x
    product.backward()
    check(x, (a + 1) ** 2)
    check(copy, a)
    check(y.grad, a)
    check(y, b)


def test_each_weight_of_a_list_sees_the_inputs_as_they_were():
    (a, b), (x, y) = arrays(2)
    nd.multi_sgd_update(x, y, y, x, lrs=(0.5, 0.25), wds=(0, 0), num_weights=2, out=(x, y))
    check(x, a - 0.5 * b)
    check(y, b - 0.25 * a)


def test_an_operand_may_be_a_part_of_its_target():
    (a,), (x,) = arrays(1)
    x -= x[0:1]
    check(x, a - a[0])
    x[:200] += x[100:300]
    check(x[:200], a[:200] + a[100:300] - 2 * a[0])


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("row", [(), (3,), (8,), (16,), (2, 16), (5000,)])
def test_a_sparse_step_changes_only_its_rows_and_no_copy(row, dtype, stype):
    rng, count = np.random.default_rng(0), 100_000 // int(np.prod(row))
    w, mom = rng.integers(-8, 8, (2, count, *row)).astype(dtype)
    weight, momentum = (nd.array(value, dtype=dtype).tostype(stype) for value in (w, mom))
    copies = []
    for step in range(4):
        rows = np.sort(rng.choice(count, count // 3 * (step != 1), replace=False))
        g = rng.integers(-8, 8, (len(rows), *row)).astype(dtype)
        grad = nd.sparse.row_sparse_array((g, rows), shape=w.shape, dtype=dtype)
        if step == 3:
            copies = [(weight.copy(), w.copy()), (momentum.copy(), mom.copy())]
        nd.sgd_mom_update(weight, grad, momentum, lr=0.25, momentum=0.5, out=weight)
        mom[rows] = 0.5 * mom[rows] - 0.25 * g
        w[rows] += mom[rows]
    for array, wanted in [(weight, w), (momentum, mom), *copies]:
        assert array.stype == stype
        check(array, wanted)


def test_a_step_writes_only_where_it_is_told_to():
    (w, g, _), (weight, grad, out) = arrays(3)
    nd.sgd_update(weight, grad, lr=0.5, out=out)
    check(weight, w)
    check(out, w - 0.5 * g)
    nd.sgd_update(weight[:9], grad[:9], lr=0.5, out=weight[9:18])
    nd.sgd_update(grad, grad, lr=0.5, out=grad)
    check(weight, np.concatenate([w[:9], w[:9] - 0.5 * g[:9], w[18:]]))
    check(grad, 0.5 * g)


def test_a_list_with_one_bad_gradient_changes_no_weight():
    (a, b, _), (x, y, grad) = arrays(3)
    with pytest.raises(MXNetError, match="shape"):
        nd.multi_sgd_update(x, grad, y, grad[1:], lrs=(1, 1), wds=(0, 0), num_weights=2, out=(x, y))
    check(x, a)
    check(y, b)


def in_threads(work, count=8):
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(work, range(count)))


@pytest.mark.parametrize("view", [lambda x: x[:64], lambda x: x.reshape((80, -1))[:64], lambda x: x[:64].detach()])
def test_threads_keep_each_others_writes_to_a_view(view):
    base = nd.zeros((80, 3, 100, 100))
    rows = view(base)

    def fill(thread):
        for row in range(thread, 64, 8):
            rows[row] = nd.full(rows.shape[1:], row + 1)
            rows[row] *= 2

    in_threads(fill)
    np.testing.assert_array_equal(base.min(axis=(1, 2, 3)).asnumpy(), [*range(2, 130, 2), *[0] * 16])


@pytest.mark.parametrize("size", [3, 200_000])
@pytest.mark.parametrize("way", ["add", "add to a view", "step", "gradient"])
def test_every_update_counts_whoever_reads_meanwhile(way, size):
    total, one = nd.zeros(size), nd.ones(size)

    def update(_):
        for _ in range(40):
            if way == "step":
                nd.sgd_update(total, one, lr=-1, out=total)
            elif way == "gradient":
                x = nd.ones(size)
                autograd.mark_variables([x], [total], "add")
                with autograd.record():
                    y = x * 1
                y.backward()
            else:
                target = total if way == "add" else total.reshape((1, -1))[0]
                target += one
            total.max()

    in_threads(update)
    np.testing.assert_array_equal(total.asnumpy(), 320)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda x: x.sort(),
        lambda x: mx.np.clip(x, mx.np.zeros(1), 1e6, out=x),
        lambda x: mx.np.clip(x, None, mx.np.full(1, 1e6), out=x),
        lambda x: mx.np.random.choice(x, x.size, out=x),
        lambda x: np.putmask(x, x < 0, 7),
    ],
)
def test_a_function_that_rewrites_an_array_loses_no_update(rewrite):
    total = mx.np.zeros(40_000)

    def update(_):
        for _ in range(10):
            mx.np.add(total, 1, out=total)
            rewrite(total)

    in_threads(update)
    np.testing.assert_array_equal(total.asnumpy(), 80)


def test_numpys_own_updates_count_in_every_thread():
    counts = mx.np.zeros((9, 10_000))

    def update(thread):
        for _ in range(10):
            np.add.at(counts, (8, [1, 1]), 1)
            counts[thread] += 1

    in_threads(update)
    np.testing.assert_array_equal(counts[:8].asnumpy(), 10)
    np.testing.assert_array_equal(counts[8, :3].asnumpy(), [0, 160, 0])


@pytest.mark.parametrize("stype", ["row_sparse", "csr"])
def test_every_update_of_a_sparse_array_counts(stype):
    step = np.zeros((400, 100), "float32")
    step[::7] = 1
    total, sparse_step = nd.zeros(step.shape, stype=stype), nd.array(step).tostype(stype)

    def update(_):
        target = total
        for _ in range(10):
            target += sparse_step * 3
            target -= sparse_step
            target *= 1

    in_threads(update)
    assert total.stype == stype
    assert total.data.size == np.count_nonzero(step)
    np.testing.assert_array_equal(total.asnumpy(), 160 * step)


@pytest.mark.parametrize("statement", ["x[5] += 1", "x[5:9][2] = 3", "x.reshape((-1,))[7] *= 2", "x[[1, 2], 0] = 3"])
def test_a_small_write_copies_no_large_array(statement):
    program = f"""
import re, mxnet as mx, numpy as np
def peak_kib():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
x = mx.nd.array(np.arange(1000)).tile((25_000, 1))
before = peak_kib()
{statement}
assert peak_kib() - before < 20_000
changed, x = x[:10].asnumpy(), np.tile(np.arange(1000), (10, 1))
{statement}
np.testing.assert_array_equal(changed, x)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_large_temporary_reuses_the_pages_of_the_last():
    x = nd.ones(1 << 24)

    def faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        (x + 1).wait_to_read()
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    # New memory would take 32 faults a step in huge pages, and 16,384 in small ones.
    assert min(faults() for _ in range(10)) < 16
