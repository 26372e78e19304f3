"""Checks of optimizers and Gluon blocks."""

from collections.abc import Callable
from itertools import product
from typing import Any

import mxnet as mx

from .._internal import defaults
from ..io import DataIter
from .closeness import assert_almost_equal, compare_ndarray_tuple
from .inputs import rand_ndarray


def compare_optimizer(
    opt1: Any,
    opt2: Any,
    shape: Any,
    dtype: Any,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
    ntensors: int | None = None,
) -> None:
    """Asserts that two optimizers take the same step. The first gets dense arrays, one at a time.

    With a list of `ntensors` shapes, the second optimizer updates all the weights in one call.
    """

    def draw(shape: Any, stype: str, density: float | None) -> Any:
        dense = stype == "default"
        return mx.nd.random.uniform(shape=shape, dtype=dtype) if dense else rand_ndarray(shape, stype, density, dtype)

    shapes = shape if isinstance(shape, list) else [shape]
    ntensors = len(shapes) if ntensors is None else ntensors
    assert len(shapes) == ntensors, f"there are {len(shapes)} shapes for {ntensors} tensors"
    weights = [draw(one, w_stype, 1) for one in shapes]
    grads = [draw(one, g_stype, None) for one in shapes]
    copies = [[array.copy().tostype("default") for array in pair] for pair in zip(weights, grads, strict=True)]
    states = [opt2.create_state_multi_precision(*numbered) for numbered in enumerate(weights)]
    step: Any = (list(range(ntensors)), weights, grads, states)
    opt2.update_multi_precision(*(step if isinstance(shape, list) else next(zip(*step, strict=True))))
    for index, (weight, grad) in enumerate(copies):
        state = opt1.create_state_multi_precision(index, weight)
        opt1.update_multi_precision(index, weight, grad, state)
        compare_ndarray_tuple((weight, state if compare_states else None), (weights[index], states[index]), rtol, atol)


def compare_optimizer_noise_seeded(
    opt1: Any,
    opt2: Any,
    shapes: list,
    dtype: Any,
    noise_seed: int,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
) -> None:
    """`compare_optimizer` for optimizers that add noise, which both draw from `noise_seed`."""
    for shape in shapes:
        first, second = (_Seeded(optimizer, noise_seed) for optimizer in (opt1, opt2))
        compare_optimizer(first, second, [shape], dtype, w_stype, g_stype, rtol, atol, compare_states)


class _Seeded:
    """An optimizer that seeds the generator before each update."""

    def __init__(self, optimizer: Any, seed: int) -> None:
        self._optimizer = optimizer
        self._seed = seed
        self.create_state_multi_precision = optimizer.create_state_multi_precision

    def update_multi_precision(self, *args: Any) -> None:
        mx.random.seed(self._seed)
        self._optimizer.update_multi_precision(*args)


def check_gluon_hybridize_consistency(
    net_builder: Callable,
    data_l: list,
    numpy_func: Callable | None = None,
    test_grad: bool = True,
    rtol: float = 1e-4,
    atol: float = 1e-4,
) -> None:
    """Asserts that a block on NumPy-style arrays computes the same when hybridized, and what `numpy_func` does."""
    weights: dict[str, Any] = {}
    first: dict[Any, Any] = {}
    if numpy_func:
        first["output"] = numpy_func(*(data.asnumpy() for data in data_l))

    @mx.util.use_np
    def run(hybrid: bool, record: bool) -> dict[Any, Any]:
        net = net_builder() if defaults.is_2() else net_builder(prefix="net_")
        inputs = [data.copy() for data in data_l]
        net.initialize()
        for name, value in weights.items():
            net.collect_params()[name].set_data(value)
        net.hybridize(hybrid)
        for data in inputs if record else []:
            data.attach_grad()
        with mx.autograd.record() if record else mx.autograd.pause():
            output = net(*inputs)
        if record:
            output.backward(output)
        weights.update({name: parameter.data() for name, parameter in net.collect_params().items()})
        return {"output": output} | {at: data.grad for at, data in enumerate(inputs) if record}

    for mode in product([False, True], [False, True] if test_grad else [False]):
        for key, value in run(*mode).items():
            assert_almost_equal(value, first.setdefault(key, value), rtol, atol)


class DummyIter(DataIter):
    """Repeats the first batch of an iterator without end, to time a model apart from its input."""

    def __init__(self, real_iter: Any) -> None:
        super().__init__(real_iter.batch_size)
        self.real_iter = real_iter
        self.the_batch = next(real_iter)
        self.provide_data = real_iter.provide_data
        self.provide_label = real_iter.provide_label

    def next(self) -> Any:
        """The batch."""
        return self.the_batch
