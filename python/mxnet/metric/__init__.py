"""Measures of how well predictions match labels, gathered over batches.

Examples
--------
>>> metric = mx.metric.create(["acc", "mae"])
>>> metric.update([nd.array([0, 1])], [nd.array([0, 4])])
>>> metric.get()
(['accuracy', 'mae'], [0.5, 1.5])
"""

import numpy

from .. import ndarray
from ._base import (
    CompositeEvalMetric,
    CustomMetric,
    EvalMetric,
    alias,
    check_label_shapes,
    create,
    register,
)
from ._base import from_function as np
from ._classes import F1, MCC, PCC, Accuracy, CrossEntropy, NegativeLogLikelihood, Perplexity, TopKAccuracy
from ._pickles import _BinaryClassificationMetrics
from ._values import MAE, MSE, RMSE, Caffe, Loss, PearsonCorrelation, Torch

# Pickles name a class by its module, and MXNet has to find it there.
for _class in [value for value in globals().values() if isinstance(value, type)]:
    _class.__module__ = __name__
