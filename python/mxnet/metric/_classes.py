"""Metrics for classifiers."""

import math
from typing import Any

import numpy as np

from .. import _core, ndarray
from . import _pickles
from ._base import Names, Summed, Tallied, alias, check_label_shapes, is_macro, register, values


def _array(array: Any) -> Any:
    return array.as_nd_ndarray() if isinstance(array, _core.Array) else ndarray.array(array, dtype=array.dtype)


def _flat_classes(label: Any, chosen: Any) -> tuple[np.ndarray, np.ndarray]:
    truth, guess = (values(classes).astype(np.int64).ravel() for classes in (label, chosen))
    return check_label_shapes(truth, guess)


def label_chances(label: Any, pred: Any, axis: int, ignore_label: int | None = None) -> np.ndarray:
    """The probability that each prediction gives its label, leaving out the labels to ignore."""
    classes = values(label).ravel()
    pred = _array(pred)
    if classes.size * pred.shape[axis] != pred.size:
        raise ValueError(f"labels of shape {label.shape} do not fit predictions of shape {pred.shape}")
    shape = np.delete(pred.shape, axis).tolist() or [1]
    chances = values(ndarray.pick(pred, ndarray.array(classes.reshape(shape), pred.context, np.int64), axis=axis))
    return chances.ravel() if ignore_label is None else chances.ravel()[classes != ignore_label]


def confusion(label: np.ndarray, chosen: np.ndarray, classes: int) -> np.ndarray:
    """How often each class, by row, was taken for each, by column."""
    if min(label.min(), chosen.min()) < 0:
        raise ValueError("a class is negative, but classes are numbered from 0")
    return np.bincount(label * classes + chosen, minlength=classes**2).reshape(classes, classes).astype(np.float64)


def correlation(matrix: np.ndarray, otherwise: float) -> float:
    """Matthews's correlation for a matrix of `confusion`; or `otherwise`, if either side has only one class."""
    count = matrix.sum()
    truths = matrix.sum(1)
    choices = matrix.sum(0)
    spread = (count * count - truths @ truths) * (count * count - choices @ choices)
    return (count * matrix.trace() - truths @ choices) / math.sqrt(spread) if spread else otherwise


@register
@alias("acc")
class Accuracy(Summed):
    """The share of right predictions.

    Parameters
    ----------
    axis
        The axis of the classes in scores.

    Shapes
    ------
    labels
        (batch, ...), holding classes
    preds
        The same, or scores with one more axis

    Examples
    --------
    >>> metric = mx.metric.Accuracy()
    >>> metric.update(nd.array([1, 1]), nd.array([[0.1, 0.9], [0.8, 0.2]]))
    >>> metric.get()
    ('accuracy', 0.5)
    """

    axis: int

    def __init__(
        self, axis: int = 1, name: str = "accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis)

    def _measure(self, label: Any, pred: Any) -> tuple[Any, Any]:
        truth, chosen = _flat_classes(label, pred if pred.shape == label.shape else values(pred).argmax(self.axis))
        return np.count_nonzero(truth == chosen), truth.size


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(Summed):
    """The share of labels that are among the `top_k` highest scores.

    Parameters
    ----------
    top_k
        How many guesses an example gets. It is added to the name.

    Shapes
    ------
    labels
        (batch,), holding classes
    preds
        (batch, classes)
    """

    top_k: int

    def __init__(
        self, top_k: int = 1, name: str = "top_k_accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        if top_k < 1:
            raise ValueError(f"top_k is {top_k}, but needs to be at least 1")
        super().__init__(f"{name}_{top_k}", output_names, label_names, top_k=top_k)

    def _measure(self, label: Any, pred: Any) -> tuple[Any, Any]:
        if pred.ndim != 2:
            raise ValueError(f"the predictions have shape {pred.shape}, but need a row of scores for each label")
        truth, scores = check_label_shapes(values(label).astype(np.int64).reshape(-1, 1), values(pred))
        first = max(scores.shape[1] - self.top_k, 0)
        return np.count_nonzero(scores.argpartition(first)[:, first:] == truth), len(truth)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"name": self.name.removesuffix(f"_{self.top_k}")}


class _Binary(Tallied):
    """The argument of the metrics for two classes.

    Parameters
    ----------
    average
        `'macro'` for the mean over batches, or `'micro'` for all examples together.
    """

    #: What MXNet puts before the names of two attributes.
    _pickle_prefix = ""

    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        super().__init__(name, output_names, label_names, average=average)
        self._by_batch = is_macro(average)

    def _tally(self, label: np.ndarray, pred: np.ndarray) -> Any:
        truth, chosen = _flat_classes(label, pred.argmax(1))
        # Counting the classes takes a sort, which their range mostly saves.
        if truth.size and np.ptp(truth) > 1 and len(classes := np.unique(truth)) > 2:
            raise ValueError(f"{type(self).__name__} is for two classes, but the labels have {len(classes)}")
        return confusion(truth == 1, chosen == 1, 2)

    def __getstate__(self) -> dict[str, Any]:
        return _pickles.binary_state(vars(self), self._pickle_prefix)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_pickles.from_binary_state(state, self._pickle_prefix))


@register
class F1(_Binary):
    """The harmonic mean of precision and recall, from scores for two classes, of which 1 is the positive.

    Shapes
    ------
    labels
        (batch,), holding 0 and 1
    preds
        (batch, 2)
    """

    def __init__(
        self, name: str = "f1", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, tally: Any) -> Any:
        (_, false_alarms), (misses, hits) = tally
        return hits and 2 * hits / (2 * hits + false_alarms + misses)


@register
class MCC(_Binary):
    """Matthews's correlation, from scores for two classes. It runs from -1 to 1, and guessing gives 0.

    Shapes
    ------
    labels
        (batch,), holding 0 and 1
    preds
        (batch, 2)
    """

    _pickle_prefix = "_"

    def __init__(
        self, name: str = "mcc", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, tally: Any) -> Any:
        return correlation(tally, 0.0)


@register
class PCC(Tallied):
    """Matthews's correlation for any number of classes, over all examples together.

    Parameters
    ----------
    has_global_stats
        Whether `get_global` covers the batches from before `reset_local` too.

    Shapes
    ------
    labels
        (batch,), holding classes
    preds
        The same, or scores of (batch, classes)
    """

    def __init__(
        self, name: str = "pcc", output_names: Names = None, label_names: Names = None, has_global_stats: bool = True
    ) -> None:
        super().__init__(name, output_names, label_names)
        self._has_global_stats = has_global_stats

    def _tally(self, label: np.ndarray, pred: np.ndarray) -> Any:
        truth, chosen = _flat_classes(label, pred if pred.shape == label.shape else pred.argmax(1))
        return confusion(truth, chosen, max(truth.max(), chosen.max()) + 1)

    def _merge(self, old: Any, new: Any) -> Any:
        return sum(np.pad(matrix, (0, max(len(old), len(new)) - len(matrix))) for matrix in (old, new))

    def _score(self, tally: Any) -> Any:
        return correlation(tally, math.nan)

    def __getstate__(self) -> dict[str, Any]:
        return _pickles.matrix_state(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_pickles.from_matrix_state(state))
        # MXNet computes these when they are read.
        self.sum_metric = 0.0 if self._local is None else float(self._score(self._local)) * self.num_inst
        self.global_sum_metric = (
            0.0 if self._global is None else float(self._score(self._global)) * self.global_num_inst
        )


@register
class Perplexity(Summed):
    """The exponential of the mean cross-entropy, over the labels other than `ignore_label`.

    Parameters
    ----------
    ignore_label
        A class that does not count, such as padding, or `None`.
    axis
        The axis of the classes.

    Shapes
    ------
    labels
        One class for each line of the predictions along `axis`
    preds
        (..., classes), holding probabilities
    """

    ignore_label: int | None
    axis: int

    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, ignore_label=ignore_label, axis=axis)

    def _measure(self, label: Any, pred: Any) -> tuple[Any, Any]:
        chances = label_chances(label, pred, self.axis, self.ignore_label)
        return -np.log(chances.clip(min=1e-10)).sum(), chances.size

    def _finish(self, mean: Any) -> Any:
        return math.exp(mean)


@register
@alias("ce")
class CrossEntropy(Summed):
    """The mean of `-log(p + eps)`, where `p` is the probability that a row of predictions gives its label.

    Parameters
    ----------
    eps
        Keeps the logarithm finite.

    Shapes
    ------
    labels
        (batch,), holding classes
    preds
        (batch, classes), holding probabilities
    """

    eps: float

    def __init__(
        self, eps: float = 1e-12, name: str = "cross-entropy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)

    def _measure(self, label: Any, pred: Any) -> tuple[Any, Any]:
        truth, rows = check_label_shapes(values(label).astype(np.int64).ravel(), values(pred))
        return -np.log(rows[np.arange(len(rows)), truth] + self.eps).sum(), len(rows)


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """Another name for `CrossEntropy`."""

    def __init__(
        self, eps: float = 1e-12, name: str = "nll-loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(eps, name, output_names, label_names)
