"""Metrics for predictions that are quantities."""

import math
from typing import Any, NamedTuple

import numpy as np

from ._base import EvalMetric, Names, Summed, Tallied, alias, check_label_shapes, is_macro, listed, register, values


def errors(label: Any, pred: Any) -> np.ndarray:
    """The differences, where a vector counts as a column."""
    truth, guess = (part[:, None] if part.ndim == 1 else part for part in (values(label), values(pred)))
    return np.subtract(truth, guess, dtype=np.result_type(truth, guess, np.float32))


class _ByBatch(Summed):
    def _measure(self, label: Any, pred: Any) -> tuple[Any, Any]:
        differences = errors(label, pred)
        return (self._size(differences), 1) if differences.size else (0.0, 0)

    def _size(self, differences: np.ndarray) -> Any:
        raise NotImplementedError


@register
class MAE(_ByBatch):
    """The mean absolute error of a batch, averaged over the batches.

    Labels and predictions have the same shape, where a vector counts as a column.
    """

    def __init__(self, name: str = "mae", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _size(self, differences: np.ndarray) -> Any:
        return abs(differences).mean()


@register
class MSE(_ByBatch):
    """The mean squared error of a batch, averaged over the batches.

    Labels and predictions have the same shape, where a vector counts as a column.
    """

    def __init__(self, name: str = "mse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _size(self, differences: np.ndarray) -> Any:
        return np.square(differences).mean()


@register
class RMSE(_ByBatch):
    """The root of the mean squared error of a batch, averaged over the batches.

    Labels and predictions have the same shape, where a vector counts as a column.
    """

    def __init__(self, name: str = "rmse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _size(self, differences: np.ndarray) -> Any:
        return math.sqrt(np.square(differences).mean())


class _Scatter(NamedTuple):
    """The number of some points in a plane, their mean, and the sums of the products of their distances from it."""

    points: int
    mean: np.ndarray
    products: np.ndarray


@register
@alias("pearsonr")
class PearsonCorrelation(Tallied):
    """The correlation of labels and predictions, which have the same shape.

    Parameters
    ----------
    average
        `'macro'` for the mean over batches, or `'micro'` for all examples together.
    """

    def __init__(
        self, name: str = "pearsonr", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        super().__init__(name, output_names, label_names, average=average)
        self._by_batch = is_macro(average)

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in zip(*check_label_shapes(labels, preds, wrap=True), strict=True):
            super().update(label, pred)

    def _tally(self, label: np.ndarray, pred: np.ndarray) -> Any:
        points = np.array(check_label_shapes(label, pred, shape=True), np.float64).reshape(2, -1)
        centred = points - points.mean(1, keepdims=True)
        return _Scatter(label.size, points.mean(1), centred @ centred.T)

    def _merge(self, old: Any, new: Any) -> Any:
        count = old.points + new.points
        shift = new.mean - old.mean
        between = np.outer(shift, shift) * old.points * new.points / count
        return _Scatter(count, old.mean + shift * new.points / count, old.products + new.products + between)

    def _score(self, tally: Any) -> Any:
        spread = math.sqrt(tally.products.diagonal().prod())
        return tally.products[0, 1] / spread if spread else math.nan


@register
class Loss(EvalMetric):
    """The mean of the predictions themselves, for a network whose output is its loss.

    They may have any shape, and the labels are not read.
    """

    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, _: Any, preds: Any) -> None:
        for pred in listed(preds):
            self._add(values(pred).sum(), pred.size)


@register
class Torch(Loss):
    """An old name for `Loss`."""

    def __init__(self, name: str = "torch", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


@register
class Caffe(Loss):
    """An old name for `Loss`."""

    def __init__(self, name: str = "caffe", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)
