"""The metrics of MXNet 2.0.

They are those of `mx.metric`, except for the ones below: 2.0 weighs all examples alike, where 1.9 averages batches.
"""

import json
import math
from typing import Any

import numpy

from .. import _core, ndarray
from .. import metric as _older
from .._internal import defaults
from ..metric import (
    PCC,
    Accuracy,
    CompositeEvalMetric,
    CustomMetric,
    EvalMetric,
    Loss,
    TopKAccuracy,
    Torch,
    alias,
    check_label_shapes,
    np,
    register,
)
from ..metric._base import Names, Summed, Tallied, values
from ..metric._classes import confusion, correlation, label_chances

defaults.only_in_2("gluon.metric")


def _decisions(pred: Any, threshold: Any) -> numpy.ndarray:
    return values(pred) > values(threshold)


def _binary_decisions(label: numpy.ndarray, pred: numpy.ndarray, threshold: Any) -> tuple[Any, Any]:
    if label.max() > 1 or (pred.shape != label.shape and pred.shape[-1] > 2):
        raise ValueError(f"labels up to {label.max()} and predictions of shape {pred.shape} are not of two classes")
    scores = pred[..., -1] if pred.shape != label.shape else pred
    return check_label_shapes(label.ravel() == 1, _decisions(scores, threshold).ravel())


class Fbeta(Tallied):
    """The weighted harmonic mean of precision and recall, in which recall counts `beta` times as much.

    Parameters
    ----------
    class_type
        `'binary'`, `'multiclass'` or `'multilabel'`.
    beta
        The weight of recall.
    threshold
        The score above which a prediction is a yes. For `'multilabel'` it may be an array, with one for each class.
    average
        `'micro'` to pool the classes, `'macro'` for the mean over them, or `None` for a value for each.

    Shapes
    ------
    labels
        (batch,), holding classes; for `'multilabel'` (batch, classes), holding 0 and 1
    preds
        (batch, classes); for `'binary'` also (batch,), the score of class 1
    """

    class_type: str
    threshold: Any
    average: str | None

    def __init__(
        self,
        name: str = "fbeta",
        output_names: Names = None,
        label_names: Names = None,
        class_type: str = "binary",
        beta: float = 1,
        threshold: Any = 0.5,
        average: str | None = "micro",
    ) -> None:
        if class_type not in ("binary", "multiclass", "multilabel"):
            raise ValueError(f"class_type is {class_type!r}, but needs to be 'binary', 'multiclass' or 'multilabel'")
        settings = {"class_type": class_type, "beta": beta, "threshold": threshold, "average": average}
        super().__init__(name, output_names, label_names, **settings)
        self.beta = beta

    def _tally(self, label: numpy.ndarray, pred: numpy.ndarray) -> Any:
        classes = 1 if self.class_type == "binary" else pred.shape[-1]
        if self.class_type == "binary":
            truth, chosen = _binary_decisions(label, pred, self.threshold)
        elif self.class_type == "multilabel":
            truth, chosen = check_label_shapes(label == 1, _decisions(pred, self.threshold), shape=True)
        elif label.max() < classes:
            truth, chosen = (each.reshape(-1, 1) == numpy.arange(classes) for each in (label, pred.argmax(-1)))
        else:
            raise ValueError(f"a label is {label.max()}, but the predictions have only {classes} classes")
        truth, chosen = check_label_shapes(truth.reshape(-1, classes), chosen.reshape(-1, classes))
        return numpy.array([truth & chosen, truth, chosen]).sum(1)

    def _count(self, label: Any) -> int:
        return label.size // label.shape[-1] if self.class_type == "multilabel" else label.size

    def _score(self, tally: Any) -> Any:
        hits, truths, choices = tally.sum(1) if self.average == "micro" else tally
        scores = (1 + self.beta**2) * hits / numpy.maximum(self.beta**2 * truths + choices, 1e-12)
        return scores.mean() if self.average in ("micro", "macro") else scores


class F1(Fbeta):
    """`Fbeta`, whose shapes it has, in which precision and recall count alike."""

    def __init__(
        self,
        name: str = "f1",
        output_names: Names = None,
        label_names: Names = None,
        class_type: str = "binary",
        threshold: Any = 0.5,
        average: str | None = "micro",
    ) -> None:
        super().__init__(name, output_names, label_names, class_type, 1, threshold, average)
        del self._kwargs["beta"]


class BinaryAccuracy(Summed):
    """The share of right answers to yes-or-no questions.

    Parameters
    ----------
    threshold
        The score above which a prediction is a yes.

    Shapes
    ------
    labels
        Any, holding 0 and 1
    preds
        A score for each label
    """

    threshold: Any

    def __init__(
        self, name: str = "binary_accuracy", output_names: Names = None, label_names: Names = None, threshold: Any = 0.5
    ) -> None:
        super().__init__(name, output_names, label_names, threshold=threshold)

    def _measure(self, label: Any, pred: Any) -> tuple[Any, Any]:
        truth, chosen = check_label_shapes(values(label).ravel(), _decisions(pred, self.threshold).ravel())
        return numpy.count_nonzero(truth == chosen), truth.size


class MCC(Tallied):
    """Matthews's correlation for two classes.

    Shapes
    ------
    labels
        (batch,), holding 0 and 1
    preds
        (batch, 2), or (batch,) for the probability of class 1
    """

    def __init__(self, name: str = "mcc", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _tally(self, label: numpy.ndarray, pred: numpy.ndarray) -> Any:
        return confusion(*_binary_decisions(label, pred, 0.5), 2)

    def _score(self, tally: Any) -> Any:
        return correlation(tally, 0.0)


def _error_rows(label: Any, pred: Any) -> numpy.ndarray:
    """The differences, with a row for each example."""
    truth = values(label).astype(numpy.float64)
    guess = values(pred)
    differences = truth - (guess.reshape(truth.shape) if guess.size == truth.size else guess)
    return differences.reshape(len(truth), math.prod(differences.shape[1:]))


class MAE(Summed):
    """The mean absolute error.

    Labels have the shape (batch, ...), and predictions have as many elements.
    """

    def __init__(self, name: str = "mae", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _measure(self, label: Any, pred: Any) -> tuple[Any, Any]:
        return abs(_error_rows(label, pred)).mean(1).sum(), len(label)


class MSE(Summed):
    """The mean squared error.

    Labels have the shape (batch, ...), and predictions have as many elements.
    """

    def __init__(self, name: str = "mse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _measure(self, label: Any, pred: Any) -> tuple[Any, Any]:
        return numpy.square(_error_rows(label, pred)).mean(1).sum(), len(label)


class RMSE(MSE):
    """The root of the mean squared error.

    Labels have the shape (batch, ...), and predictions have as many elements.
    """

    def __init__(self, name: str = "rmse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _finish(self, mean: Any) -> Any:
        return math.sqrt(mean)


class MeanPairwiseDistance(Summed):
    """The mean distance between a label and its prediction, in the `p`-norm.

    Labels have the shape (batch, ...), and predictions have as many elements.

    Parameters
    ----------
    p
        The order of the norm, which is taken over each example.
    """

    p: float

    def __init__(self, name: str = "mpd", output_names: Names = None, label_names: Names = None, p: float = 2) -> None:
        super().__init__(name, output_names, label_names, p=p)

    def _measure(self, label: Any, pred: Any) -> tuple[Any, Any]:
        return numpy.linalg.norm(_error_rows(label, pred), self.p, axis=1).sum(), len(label)


class MeanCosineSimilarity(Summed):
    """The mean cosine of the angle between a label and its prediction, along the last axis.

    Both have the shape (..., features).

    Parameters
    ----------
    eps
        The least that the product of their lengths counts as.
    """

    eps: float

    def __init__(
        self, name: str = "cos_sim", output_names: Names = None, label_names: Names = None, eps: float = 1e-8
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)

    def _measure(self, label: Any, pred: Any) -> tuple[Any, Any]:
        truth, guess = values(label), values(pred)
        lengths = numpy.linalg.norm(truth, axis=-1) * numpy.linalg.norm(guess, axis=-1)
        cosines = (truth * guess).sum(-1) / numpy.maximum(lengths, self.eps)
        return cosines.sum(), cosines.size


class CrossEntropy(Summed):
    """The mean of `-log(p)`, where `p` is the probability that a prediction gives its label.

    Parameters
    ----------
    eps
        The least that `p` counts as.
    ignore_label
        A class that does not count, such as padding, or `None`.
    axis
        The axis of the classes.
    from_logits
        Whether the predictions are scores that still need a softmax.

    Shapes
    ------
    labels
        One class for each line of the predictions along `axis`
    preds
        (..., classes)
    """

    eps: float
    ignore_label: int | None
    axis: int
    from_logits: bool

    def __init__(
        self,
        eps: float = 1e-12,
        ignore_label: int | None = None,
        axis: int = -1,
        from_logits: bool = False,
        name: str | None = None,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        name = name or ("perplexity" if isinstance(self, Perplexity) else "cross-entropy")
        settings = {"eps": eps, "ignore_label": ignore_label, "axis": axis, "from_logits": from_logits}
        super().__init__(name, output_names, label_names, **settings)

    def _measure(self, label: Any, pred: Any) -> tuple[Any, Any]:
        if self.from_logits:
            pred = pred.as_nd_ndarray() if isinstance(pred, _core.Array) else ndarray.array(pred)
            pred = ndarray.softmax(pred, axis=self.axis)
        chances = label_chances(label, pred, self.axis, self.ignore_label)
        return -numpy.log(chances.clip(min=self.eps)).sum(), chances.size


class Perplexity(CrossEntropy):
    """The exponential of `CrossEntropy`, whose shapes it has."""

    def _finish(self, mean: Any) -> Any:
        return math.exp(mean)


class PearsonCorrelation(_older.PearsonCorrelation):
    """The correlation of labels and predictions, which have the same shape, over all examples together."""

    def __init__(self, name: str = "pearsonr", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names, "micro")
        self._kwargs.clear()


_OWN = [value for value in globals().values() if isinstance(value, type) and value.__module__ == __name__]
_BY_NAME: dict[str, Any] = {kind.__name__.lower(): kind for kind in _OWN}
_BY_NAME |= {"ce": CrossEntropy, "pearsonr": PearsonCorrelation}

__all__ = ["PCC", "Accuracy", "CompositeEvalMetric", "CustomMetric", "EvalMetric", "Loss", "TopKAccuracy", "Torch"]
__all__ += ["alias", "check_label_shapes", "create", "np", "register"]
__all__ += [kind.__name__ for kind in _OWN]


def create(metric: Any, *args: Any, **kwargs: Any) -> Any:
    """`mx.metric.create`, in which a name means the class of this module."""
    if isinstance(metric, list):
        return CompositeEvalMetric([create(part, *args, **kwargs) for part in metric])
    config = json.loads(metric) if isinstance(metric, str) and metric.startswith("{") else metric
    if isinstance(config, dict):
        return create(**config)
    if "metrics" in kwargs:
        kwargs["metrics"] = list(map(create, kwargs["metrics"]))
    own = _BY_NAME.get(metric.lower()) if isinstance(metric, str) else None
    return own(*args, **kwargs) if own else _older.create(metric, *args, **kwargs)
