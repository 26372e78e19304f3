"""What all metrics share, and those that are made of other metrics or of functions."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import _core, registry
from .._internal.docstrings import inherit_parameters

Names = Sequence[str] | None


def listed(arrays: Any) -> Any:
    """A single array as a list of one."""
    return [arrays] if isinstance(arrays, _core.Array | np.ndarray) else arrays


def values(array: Any) -> np.ndarray:
    """An array in NumPy, with float16 widened so that sums do not overflow."""
    result = array.asnumpy() if isinstance(array, _core.Array) else np.asarray(array)
    return result.astype(np.float32) if result.dtype == np.float16 else result


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """Checks that both have the same length, or the same `shape`. With `wrap`, single arrays come back in lists."""
    if wrap and not shape:
        labels, preds = listed(labels), listed(preds)
    given, needed = (part.shape if shape else len(part) for part in (labels, preds))
    if given != needed:
        raise ValueError(f"the labels have {'shape' if shape else 'length'} {given}, but the predictions have {needed}")
    return (listed(labels), listed(preds)) if wrap else (labels, preds)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _pairs(name: Any, value: Any) -> list[tuple[str, Any]]:
    names, numbers = (part if isinstance(part, list) else [part] for part in (name, value))
    return list(zip(names, numbers, strict=False))


class EvalMetric:
    """The base of all metrics, whose value is `sum_metric / num_inst`. A subclass adds to those in `update`.

    One that `has_global_stats` also keeps `global_sum_metric` and `global_num_inst`, which `reset_local` leaves alone.

    Parameters
    ----------
    name
        What `get` calls the value.
    output_names, label_names
        The predictions and the labels that `update_dict` passes on. `None` is all of them.

    Examples
    --------
    >>> class Bias(mx.metric.EvalMetric):
    ...     def update(self, labels, preds):
    ...         self.sum_metric += (preds[0] - labels[0]).sum().item()
    ...         self.num_inst += labels[0].size
    >>> metric = Bias("bias")
    >>> metric.update([nd.array([1, 2])], [nd.array([2, 5])])
    >>> metric.get()
    ('bias', 2.0)
    """

    sum_metric: Any
    num_inst: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        inherit_parameters(cls)

    def __init__(self, name: Any, output_names: Names = None, label_names: Names = None, **kwargs: Any) -> None:
        self.name = str(name)
        self.output_names = output_names
        self.label_names = label_names
        self._has_global_stats = kwargs.pop("has_global_stats", False)
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """The arguments that `create` makes this metric from again."""
        names = {"name": self.name, "output_names": self.output_names, "label_names": self.label_names}
        return {**self._kwargs, "metric": type(self).__name__, **names}

    def update_dict(self, label: dict[str, Any], pred: dict[str, Any]) -> None:
        """`update`, from arrays by name."""
        chosen = (self.label_names, label), (self.output_names, pred)
        self.update(*([arrays[name] for name in (arrays if names is None else names)] for names, arrays in chosen))

    def update(self, labels: Any, preds: Any) -> None:
        """Takes in a batch: a list of labels, and a list of the predictions for them."""
        raise NotImplementedError(f"{type(self).__name__} needs to define update")

    def reset(self) -> None:
        """Forgets all batches."""
        self.sum_metric = 0.0
        self.num_inst = 0
        self.global_sum_metric = 0.0
        self.global_num_inst = 0

    def reset_local(self) -> None:
        """Forgets the batches for `get`, but not for `get_global`."""
        self.sum_metric = 0.0
        self.num_inst = 0

    def _add(self, total: Any, count: Any) -> None:
        total, count = _plain(total), _plain(count)
        self.sum_metric, self.global_sum_metric = self.sum_metric + total, self.global_sum_metric + total
        self.num_inst, self.global_num_inst = self.num_inst + count, self.global_num_inst + count

    def _finish(self, mean: Any) -> Any:
        """The value of the metric, from the mean of what was added up."""
        return mean

    def _result(self, total: Any, count: Any) -> tuple[Any, Any]:
        return self.name, _plain(self._finish(total / count)) if count else math.nan

    def get(self) -> tuple[Any, Any]:
        """The name and the value, or a list of each. The value is NaN before the first batch."""
        return self._result(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        """`get`, for all batches since the last `reset`."""
        return self._result(self.global_sum_metric, self.global_num_inst) if self._has_global_stats else self.get()

    def get_name_value(self) -> list[tuple[str, Any]]:
        """`get`, as a list of pairs."""
        return _pairs(*self.get())

    def get_global_name_value(self) -> list[tuple[str, Any]]:
        """`get_global`, as a list of pairs."""
        return _pairs(*self.get_global()) if self._has_global_stats else self.get_name_value()


class Summed(EvalMetric):
    """A metric to which each pair of a label and a prediction adds a total and a count."""

    def __init__(self, name: Any, output_names: Names, label_names: Names, **settings: Any) -> None:
        vars(self).update(settings)
        super().__init__(name, output_names, label_names, has_global_stats=True, **settings)

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in zip(*check_label_shapes(labels, preds, wrap=True), strict=True):
            self._add(*self._measure(label, pred))

    def _measure(self, label: Any, pred: Any) -> tuple[Any, Any]:
        raise NotImplementedError


class Tallied(EvalMetric):
    """A metric that is a function of some tally of all its examples, and not a mean over them."""

    #: Whether the value is instead the mean of that function over the batches.
    _by_batch = False
    _local: Any
    _global: Any

    def __init__(self, name: Any, output_names: Names, label_names: Names, **settings: Any) -> None:
        vars(self).update(settings)
        super().__init__(name, output_names, label_names, has_global_stats=True, **settings)

    def _tally(self, label: np.ndarray, pred: np.ndarray) -> Any:
        raise NotImplementedError

    def _count(self, label: Any) -> int:
        return label.size

    def _merge(self, old: Any, new: Any) -> Any:
        return old + new

    def _score(self, tally: Any) -> Any:
        raise NotImplementedError

    def _joined(self, old: Any, new: Any) -> Any:
        return new if old is None else self._merge(old, new)

    def update(self, labels: Any, preds: Any) -> None:
        tally, count = None, 0
        for label, pred in zip(*check_label_shapes(labels, preds, wrap=True), strict=True):
            if label.size:
                tally = self._joined(tally, self._tally(values(label), values(pred)))
                count = count + self._count(label)
        if tally is None:
            return
        if self._by_batch:
            return self._add(self._score(tally), 1)
        self._local, self._global = self._joined(self._local, tally), self._joined(self._global, tally)
        self._add(0.0, count)
        self.sum_metric = _plain(self._score(self._local)) * self.num_inst
        self.global_sum_metric = _plain(self._score(self._global)) * self.global_num_inst

    def reset(self) -> None:
        super().reset()
        self._local = self._global = None

    def reset_local(self) -> None:
        super().reset_local()
        self._local = None


def is_macro(average: str) -> bool:
    """Whether to take the mean over batches, and not all examples together."""
    if average not in ("macro", "micro"):
        raise ValueError(f"average is {average!r}, but needs to be 'macro' or 'micro'")
    return average == "macro"


register = registry.get_register_func(EvalMetric, "metric")
alias = registry.get_alias_func(EvalMetric, "metric")
_by_name = registry.get_create_func(EvalMetric, "metric")


def create(metric: Any, *args: Any, **kwargs: Any) -> Any:
    """Makes a metric from its name or configuration, from a function of a label and a prediction, or from a list."""
    if isinstance(metric, list):
        return CompositeEvalMetric([create(part, *args, **kwargs) for part in metric])
    is_function = callable(metric) and not isinstance(metric, EvalMetric)
    return (CustomMetric if is_function else _by_name)(metric, *args, **kwargs)


@register
@alias("composite")
class CompositeEvalMetric(EvalMetric):
    """Several metrics that are updated and read together.

    Parameters
    ----------
    metrics
        A list of anything that `create` takes. Each gets the same labels and predictions.
    """

    metrics: Any = ()

    def __init__(
        self, metrics: Any = None, name: str = "composite", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self.metrics = list(map(create, metrics or ()))

    def add(self, metric: Any) -> None:
        """Appends anything that `create` takes."""
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        """The metric at a position."""
        return self.metrics[index]

    def update_dict(self, labels: dict[str, Any], preds: dict[str, Any]) -> None:
        def only(names: Names, arrays: dict[str, Any]) -> dict[str, Any]:
            return {name: array for name, array in arrays.items() if names is None or name in names}

        for metric in self.metrics:
            metric.update_dict(only(self.label_names, labels), only(self.output_names, preds))

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    @staticmethod
    def _gathered(results: Iterator[tuple[Any, Any]]) -> tuple[list, list]:
        lists = ((list(name), list(value)) if isinstance(name, tuple) else (name, value) for name, value in results)
        pairs = [pair for result in lists for pair in _pairs(*result)]
        return [name for name, _ in pairs], [value for _, value in pairs]

    def get(self) -> tuple[Any, Any]:
        return self._gathered(metric.get() for metric in self.metrics)

    def get_global(self) -> tuple[Any, Any]:
        return self._gathered(metric.get_global() for metric in self.metrics)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"metrics": [metric.get_config() for metric in self.metrics]}


@register
class CustomMetric(EvalMetric):
    """The mean of a function of your own.

    Parameters
    ----------
    feval
        Takes a label and a prediction as NumPy arrays, of any shape. It gives a number, or a total and a count.
    allow_extra_outputs
        Whether predictions beyond the labels are left out, and not an error.
    """

    def __init__(
        self,
        feval: Callable[[Any, Any], Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        own = getattr(feval, "__name__", type(feval).__name__)
        super().__init__(name or (f"custom({own})" if "<" in own else own), output_names, label_names)
        self._feval = feval
        self._allow_extra_outputs = allow_extra_outputs
        self._has_global_stats = True

    def update(self, labels: Any, preds: Any) -> None:
        if not self._allow_extra_outputs:
            check_label_shapes(labels, preds, wrap=True)
        for label, pred in zip(listed(labels), listed(preds), strict=False):
            result = self._feval(label.asnumpy(), pred.asnumpy())
            self._add(*(result if isinstance(result, tuple) else (result, 1)))

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("a metric that is made from a function has no configuration")


def from_function(numpy_feval: Any, name: str | None = None, allow_extra_outputs: bool = False) -> CustomMetric:
    """A metric from a function of a label and a prediction as NumPy arrays."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
