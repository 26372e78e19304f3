"""Metrics give MXNet's values, as Python's own numbers."""

import copy
import math
import pickle

import mxnet as mx
import numpy as np
import pytest
from training.fixed import cases, classes, normal


def batch(kind, seed):
    count = 9 + seed
    if kind == "values":
        return normal(count, seed=seed), normal(count, seed=seed + 5)
    if kind == "columns":
        return normal(count, 3, seed=seed), normal(count, 3, seed=seed + 5)
    if kind == "chosen":
        return classes(3, count, seed=seed), classes(3, count, seed=seed + 5)
    if kind == "pixels":
        return classes(3, count, 2, seed=seed), normal(count, 3, 2, seed=seed).softmax(axis=1)
    return classes(kind, count, seed=seed), normal(count, kind, seed=seed).softmax()


@cases(
    {
        "Accuracy()": 4,
        "Accuracy(name='chosen')": "chosen",
        "Accuracy(axis=1)": "pixels",
        "TopKAccuracy(2)": 4,
        "F1()": 2,
        "F1(average='micro')": 2,
        "MCC()": 2,
        "MCC(average='micro')": 2,
        "PCC()": 4,
        "Perplexity(None)": 4,
        "Perplexity(ignore_label=1)": 4,
        "CrossEntropy()": 4,
        "NegativeLogLikelihood(eps=0.1)": 4,
        "MAE()": "values",
        "MSE()": "columns",
        "RMSE()": "columns",
        "PearsonCorrelation()": "values",
        "Loss()": "columns",
        "create('acc')": 4,
        "create('top_k_accuracy', top_k=3)": 4,
        "create(['acc', 'ce', 'nll_loss'])": 4,
        "create(lambda label, pred: abs(label - pred).max())": "values",
        "np(lambda label, pred: (float((label > pred).sum()), label.size), 'above')": "values",
    }
)
def test_metric(expression, given, as_in_mxnet):
    metric, readings = eval(expression, vars(mx.metric).copy()), []
    for seed in range(3):
        metric.update(*([part] for part in batch(given, seed)))
        readings.append(metric.get_name_value())
        if seed == 0:
            metric.reset_local()
    as_in_mxnet([*readings, metric.get_global_name_value()])
    metric.reset()
    assert all(math.isnan(value) for _, value in metric.get_name_value())


def test_correlation_over_all_batches():
    metric, batches = mx.metric.PearsonCorrelation(average="micro"), [batch("values", seed) for seed in range(3)]
    for label, pred in batches:
        metric.update(label, pred)
    expected = np.corrcoef([np.concatenate([part.asnumpy() for part in side]) for side in zip(*batches, strict=True)])
    assert type(metric.get()[1]) is float and metric.get()[1] == pytest.approx(expected[0, 1])


def test_names_choose_the_arrays_and_the_configuration_makes_the_metric_again(as_in_mxnet):
    parts = mx.metric.Accuracy(output_names=["a"], label_names=["x"]), mx.metric.MSE("error", ["b"], ["y"])
    metric = mx.metric.create(mx.metric.CompositeEvalMetric(parts).get_config())
    (x, a), (y, b) = batch(4, 0), batch("values", 0)
    metric.update_dict({"y": y, "x": x}, {"a": a, "b": b})
    as_in_mxnet([metric.get(), metric.get_config()])


@pytest.mark.parametrize("name", ["acc", "f1", "mcc", "pcc", "ce", "pearsonr", "mse"])
def test_labels_that_do_not_match_the_predictions_are_refused(name):
    with pytest.raises(ValueError, match=r"labels|shapes"):
        mx.metric.create(name).update([classes(2, 5)], [normal(6, 2).softmax()])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda metric: pickle.loads(pickle.dumps(metric))])
def test_a_copy_of_a_metric_goes_on_from_its_counts(duplicate):
    # In all: 2 hits, 1 miss, no false alarm and 3 right rejections.
    labels, scores = mx.nd.array([1, 1, 0, 0, 1, 0]), mx.nd.one_hot(mx.nd.array([1, 0, 0, 0, 1, 0]), 2)
    made = {mx.metric.F1(average="micro"): 0.8, mx.metric.MCC(average="micro"): 0.5**0.5, mx.metric.PCC(): 0.5**0.5}
    for first, expected in made.items():
        first.update([labels[:3]], [scores[:3]])
        second = duplicate(first)
        assert second.get() == first.get()
        second.update([labels[3:]], [scores[3:]])
        assert second.get()[1] == second.get_global()[1] == pytest.approx(expected)
