"""Losses. Each gives one number for each example, along `batch_axis`, unless it says otherwise.

`weight` scales the whole loss. A call's `sample_weight` scales it element by element, and is broadcast.
"""

import math
from typing import Any

from .._internal import defaults
from ..base import numeric_types
from ._kinds import classic, is_numpy
from .block import HybridBlock

__all__ = [
    "CTCLoss", "CosineEmbeddingLoss", "HingeLoss", "HuberLoss", "KLDivLoss", "L1Loss", "L2Loss", "LogisticLoss", "Loss",
    "PoissonNLLLoss", "SDMLLoss", "SigmoidBCELoss", "SigmoidBinaryCrossEntropyLoss", "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss", "SquaredHingeLoss", "TripletLoss",
]  # fmt: skip

#: Keeps a logarithm or a quotient away from zero.
_TINY = 1e-12


def _apply_weighting(F: Any, loss: Any, weight: float | None = None, sample_weight: Any = None) -> Any:
    if weight is not None and not isinstance(weight, numeric_types):
        raise AssertionError(f"the weight of a loss needs to be a number, not {type(weight)}. Use sample_weight")
    if sample_weight is not None:
        loss = loss * sample_weight if is_numpy(loss) else F.broadcast_mul(loss, sample_weight)
    return loss if weight is None else loss * weight


@classic
def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    return F.reshape_like(x, y)


def _softplus(F: Any, x: Any) -> Any:
    return F.Activation(x, act_type="softrelu")


class Loss(HybridBlock):
    """The base class of losses. A subclass defines `hybrid_forward`, and gives a number for each example.

    Parameters
    ----------
    weight
        A factor for the whole loss, or `None`.
    batch_axis
        The axis of the examples, which the result keeps.

    Examples
    --------
    >>> class WorstError(gluon.loss.Loss):
    ...     def hybrid_forward(self, F, pred, label):
    ...         return F.max(F.abs(pred - label), axis=self._batch_axis, exclude=True)
    >>> WorstError(weight=None, batch_axis=0)(nd.array([[1, 5]]), nd.array([[2, 2]])).tolist()
    [3.0]
    """

    def __init__(self, weight: float | None, batch_axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight = weight
        self._batch_axis = batch_axis

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_axis={self._batch_axis}, w={self._weight})"

    def _mean(self, F: Any, loss: Any, sample_weight: Any) -> Any:
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight), axis=self._batch_axis, exclude=True)


class _Elementwise(Loss):
    """The mean of a function of each prediction and its label."""

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        raise NotImplementedError

    @classic
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._mean(F, self._each(F, pred, F.reshape_like(label, pred)), sample_weight)


class L2Loss(_Elementwise):
    """Half the squared error.

    Shapes
    ------
    pred
        (batch, ...)
    label
        As many elements as `pred`
    sample_weight
        Optional factors that broadcast to `pred`
    output
        (batch,), the mean over each example

    Examples
    --------
    >>> gluon.loss.L2Loss()(nd.array([1, 5]), nd.array([1, 2])).tolist()
    [0.0, 4.5]
    """

    def __init__(self, weight: float = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(pred - label) * 0.5


class L1Loss(_Elementwise):
    """The absolute error.

    Shapes
    ------
    pred
        (batch, ...)
    label
        As many elements as `pred`
    sample_weight
        Optional factors that broadcast to `pred`
    output
        (batch,), the mean over each example
    """

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.abs(label - pred)


class HuberLoss(_Elementwise):
    """`error² / 2 rho` for an error up to `rho`, and `|error| - rho / 2` beyond.

    Parameters
    ----------
    rho
        The error at which the loss turns from quadratic to linear.

    Shapes
    ------
    pred
        (batch, ...)
    label
        As many elements as `pred`
    sample_weight
        Optional factors that broadcast to `pred`
    output
        (batch,), the mean over each example
    """

    def __init__(self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._rho = rho

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.smooth_l1(pred - label, scalar=self._rho**-0.5)


class _WithMargin(Loss):
    """The argument of the losses that have a margin.

    Parameters
    ----------
    margin
        By how much a prediction has to be right for its loss to be zero.
    """

    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin


class HingeLoss(_WithMargin, _Elementwise):
    """`max(0, margin - pred * label)`, for labels of -1 and 1.

    Shapes
    ------
    pred
        (batch, ...)
    label
        As many elements as `pred`
    sample_weight
        Optional factors that broadcast to `pred`
    output
        (batch,), the mean over each example
    """

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * label)


class SquaredHingeLoss(HingeLoss):
    """The square of `HingeLoss`.

    Shapes
    ------
    pred
        (batch, ...)
    label
        As many elements as `pred`
    sample_weight
        Optional factors that broadcast to `pred`
    output
        (batch,), the mean over each example
    """

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(super()._each(F, pred, label))


class TripletLoss(_WithMargin):
    """How far an embedding is from being closer to `positive` than to `negative` by `margin`, in squared distance.

    Shapes
    ------
    pred
        (batch, ...)
    positive, negative
        As many elements as `pred`
    sample_weight
        Optional factors that broadcast to (batch,)
    output
        (batch,)
    """

    @classic
    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any, sample_weight: Any = None) -> Any:
        near, far = (F.square(F.reshape_like(other, pred) - pred) for other in (positive, negative))
        excess = F.sum(near - far, axis=self._batch_axis, exclude=True) + self._margin
        return _apply_weighting(F, F.relu(excess), self._weight, sample_weight)


class LogisticLoss(_Elementwise):
    """`log(1 + exp(-pred * label))` for `'signed'` labels, -1 and 1. `'binary'` labels are 0 and 1.

    Parameters
    ----------
    label_format
        `'signed'` or `'binary'`.

    Shapes
    ------
    pred
        (batch, ...)
    label
        As many elements as `pred`
    sample_weight
        Optional factors that broadcast to `pred`
    output
        (batch,), the mean over each example
    """

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed", **kwargs: Any
    ) -> None:
        if label_format not in ("signed", "binary"):
            raise ValueError(f"label_format is {label_format!r}, but needs to be 'signed' or 'binary'")
        super().__init__(weight, batch_axis, **kwargs)
        self._label_format = label_format

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        chance = label * 0.5 + 0.5 if self._label_format == "signed" else label
        return chance * _softplus(F, -pred) + (1 - chance) * _softplus(F, pred)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """The cross-entropy of independent yes-or-no predictions, and labels from 0 to 1.

    Parameters
    ----------
    from_sigmoid
        Whether the predictions are probabilities. Otherwise they are logits, which is more exact.

    Shapes
    ------
    pred
        (batch, ...)
    label
        As many elements as `pred`
    sample_weight
        Optional factors that broadcast to `pred`
    pos_weight
        The same, for only the part of the loss that is due to the positive class
    output
        (batch,), the mean over each example
    """

    def __init__(
        self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_sigmoid = from_sigmoid

    @classic
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None) -> Any:
        label = F.reshape_like(label, pred)
        if self._from_sigmoid:
            if_true = -F.log(pred + _TINY)
            if_false = -F.log(1 - pred + _TINY)
        else:
            if_true, if_false = _softplus(F, -pred), _softplus(F, pred)
        positive = label if pos_weight is None else F.broadcast_mul(label, pos_weight)
        return self._mean(F, positive * if_true + (1 - label) * if_false, sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """The cross-entropy of the softmax of some scores, and their labels. It is the usual loss of a classifier.

    Parameters
    ----------
    axis
        The axis of the classes.
    sparse_label
        Whether a label is the number of a class. Otherwise it is a distribution over them.
    from_logits
        Whether the scores are log-probabilities already, and need no softmax.

    Shapes
    ------
    pred
        (batch, ..., classes)
    label
        (batch, ...), or without `sparse_label` that of `pred`
    sample_weight
        Optional factors that broadcast to (batch, ..., 1)
    output
        (batch,), the mean over each example

    Examples
    --------
    >>> loss = gluon.loss.SoftmaxCrossEntropyLoss()
    >>> [round(each, 3) for each in loss(nd.array([[0, 0], [0, 20]]), nd.array([1, 0])).tolist()]
    [0.693, 20.0]
    """

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._axis = axis
        self._sparse_label = sparse_label
        self._from_logits = from_logits

    @classic
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            likelihood = F.pick(logs, label, axis=self._axis, keepdims=True)
        else:
            likelihood = F.sum(logs * F.reshape_like(label, logs), axis=self._axis, keepdims=True)
        return self._mean(F, -likelihood, sample_weight)


SigmoidBCELoss, SoftmaxCELoss = SigmoidBinaryCrossEntropyLoss, SoftmaxCrossEntropyLoss


class KLDivLoss(Loss):
    """The Kullback-Leibler divergence `sum(label * (log(label) - pred))`, where `label` is a distribution.

    Parameters
    ----------
    from_logits
        Whether the predictions are log-probabilities. Otherwise they are scores, and get a log-softmax.
    axis
        The axis of that log-softmax.

    Shapes
    ------
    pred, label
        (batch, ..., classes)
    sample_weight
        Optional factors that broadcast to `pred`
    output
        (batch,), the sum over each example; or under MXNet 2.0's defaults, the mean
    """

    def __init__(
        self, from_logits: bool = True, axis: int = -1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits = from_logits
        self._axis = axis

    @classic
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        terms = _apply_weighting(F, (F.log(label + _TINY) - logs) * label, self._weight, sample_weight)
        reduce = F.mean if defaults.is_2("KLDivLoss") else F.sum
        return reduce(terms, axis=self._batch_axis, exclude=True)


class CTCLoss(Loss):
    """The negative log-likelihood of label sequences over all their alignments. The last class is the blank.

    Parameters
    ----------
    layout
        The order of the predictions' axes: `'NTC'` or `'TNC'`.
    label_layout
        The order of the labels' axes: `'NT'` or `'TN'`.

    Shapes
    ------
    pred
        (batch, time, classes), scores before the softmax
    label
        (batch, longest label), padded with -1 unless `label_lengths` is given
    pred_lengths, label_lengths
        Optional, (batch,)
    sample_weight
        Optional factors that broadcast to (batch,)
    output
        (batch,)
    """

    def __init__(
        self, layout: str = "NTC", label_layout: str = "NT", weight: float | None = None, **kwargs: Any
    ) -> None:
        if layout not in ("NTC", "TNC") or label_layout not in ("NT", "TN"):
            raise AssertionError(f"the layouts are {layout} and {label_layout}: use NTC or TNC, and NT or TN")
        super().__init__(weight, label_layout.index("N"), **kwargs)
        self._layout = layout
        self._label_layout = label_layout

    @classic
    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        scores = pred if self._layout == "TNC" else pred.swapaxes(0, 1)
        labels = label if self._label_layout == "NT" else label.swapaxes(0, 1)
        given = {"use_data_lengths": pred_lengths is not None, "use_label_lengths": label_lengths is not None}
        loss = F.CTCLoss(scores, labels, pred_lengths, label_lengths, blank_label="last", **given)
        return _apply_weighting(F, loss, self._weight, sample_weight)


class PoissonNLLLoss(Loss):
    """The negative log-likelihood of counts under Poisson rates: `rate - target * log(rate)`.

    A call's `epsilon` keeps the logarithm of a rate finite.

    Parameters
    ----------
    from_logits
        Whether the predictions are the logarithms of the rates.
    batch_axis
        The axis of the examples. It matters only under MXNet 2.0's defaults.
    compute_full
        Whether Stirling's estimate of `log(target!)` is added.

    Shapes
    ------
    pred
        Any
    target
        As many elements as `pred`
    sample_weight
        Optional factors that broadcast to `pred`
    output
        (1,), the mean over the whole batch; or under MXNet 2.0's defaults, (batch,)
    """

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits = from_logits
        self._compute_full = compute_full

    @classic
    def hybrid_forward(self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: Any = 1e-8) -> Any:
        count = F.reshape_like(target, pred)
        rate, log_rate = (F.exp(pred), pred) if self._from_logits else (pred, F.log(pred + epsilon))
        loss = rate - count * log_rate
        if self._compute_full:
            n = F.maximum(count, 1)
            loss = loss + (count > 1) * (n * F.log(n) - n + F.log(n * math.tau) * 0.5)
        if defaults.is_2("PoissonNLLLoss"):
            return self._mean(F, loss, sample_weight)
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight))


class CosineEmbeddingLoss(Loss):
    """For a pair of vectors labelled 1, one less their cosine; for one labelled -1, its excess over `margin`.

    Parameters
    ----------
    margin
        The cosine below which a pair labelled -1 costs nothing.

    Shapes
    ------
    input1, input2
        (batch, features)
    label
        (batch,)
    sample_weight
        Optional factors that broadcast to (batch, 1)
    output
        (batch, 1); or under MXNet 2.0's defaults, (batch,), where every label but 1 counts as -1
    """

    def __init__(self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    @classic
    def hybrid_forward(self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None) -> Any:
        first = F.reshape_like(input1, input2)
        label = label.reshape((-1, 1))
        lengths = F.maximum(F.norm(first, axis=-1) * F.norm(input2, axis=-1), _TINY)
        cosine = (F.sum(first * input2, axis=-1) / lengths).reshape((-1, 1))
        if defaults.is_2("CosineEmbeddingLoss"):
            return self._mean(F, F.where(label == 1, 1 - cosine, F.relu(cosine - self._margin)), sample_weight)
        loss = (label == 1) * (1 - cosine) + (label == -1) * F.relu(cosine - self._margin)
        return _apply_weighting(F, loss, self._weight, sample_weight)


class SDMLLoss(Loss):
    """Draws row i of two batches of embeddings together, and uses the other rows as negative examples.

    Parameters
    ----------
    smoothing_parameter
        The share of probability that those others are meant to get.

    Shapes
    ------
    x1, x2
        (batch, features), with at least two rows
    output
        (batch,)
    """

    def __init__(
        self, smoothing_parameter: float = 0.3, weight: float = 1.0, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self.smoothing_parameter = smoothing_parameter
        self.kl_loss = KLDivLoss(weight=weight)

    @classic
    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        closeness = -F.sum(F.square(F.broadcast_sub(x1.expand_dims(1), x2.expand_dims(0))), axis=2)
        same = F.diag(F.ones_like(F.diag(closeness)))
        others = F.broadcast_div(1 - same, F.sum(1 - same, axis=1, keepdims=True))
        wanted = same * (1 - self.smoothing_parameter) + others * self.smoothing_parameter
        return self.kl_loss(F.log_softmax(closeness, axis=1), wanted)
