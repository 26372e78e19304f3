"""Docstrings describe every argument, and their examples run."""

import ast
import doctest
import functools
import importlib
import inspect
import re
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet._internal.docstrings import operator_examples

PACKAGE = Path(mx.__file__).parent

#: The names that most public code bases use. Modules and classes show their special methods themselves.
MOST_USED = {
    "": "autograd context cpu gluon gpu initializer metric ndarray symbol autograd.record random.seed",
    "gluon": """Block Block.__call__ Block.__setattr__ Block.collect_params Block.name_scope Block.params Trainer data
        ParameterDict.get data.ArrayDataset data.DataLoader data.Dataset loss.Loss loss.SoftmaxCrossEntropyLoss nn rnn
        rnn.GRUCell""",
    "gluon.nn": "Activation BatchNorm Conv2D Dense Dropout Embedding HybridSequential HybridSequential.add Sequential",
    "initializer": "Constant Initializer Normal Uniform Xavier Zero",
    "metric": "EvalMetric",
    "operator": "CustomOp CustomOpProp register",
    "nd": """L2Normalization LeakyReLU NDArray abs arange array batch_dot broadcast_div cast clip concat dot empty exp
        expand_dims full log max maximum mean one_hot ones power relu reshape save slice_axis softmax split sqrt stack
        sum take transpose waitall where zeros zeros_like""",
    "nd.NDArray": "asnumpy asscalar astype expand_dims reshape squeeze sum transpose",
    "sym": """Activation Concat Custom Dropout Symbol Symbol.__iter__ broadcast_add broadcast_div broadcast_minus
        broadcast_mul concat expand_dims log log_softmax max mean one_hot pick reshape slice_axis split sqrt sum
        transpose zeros_like""",
}

#: The modules of layers, losses, optimizers, initializers, metrics and iterators.
DESCRIBED = """gluon.block gluon.nn gluon.rnn gluon.loss gluon.metric gluon.contrib.nn gluon.contrib.cnn rnn optimizer
    optimizer.contrib initializer metric io image.iterators contrib.io gluon.data.dataloader gluon.trainer
    gluon.data.vision.transforms"""
NOT_DESCRIBED = {"DataBatch", "DataDesc", "InitDesc", "MXDataIter", "RNNParams", "Updater"}


def find(path):
    return functools.reduce(getattr, filter(None, path.split(".")), mx)


def examples():
    """Each docstring that has an example, once, under a name."""
    found = {text: name for name, text in operator_examples().items()}
    found |= {getattr(mx.nd, name).__doc__: f"nd.{name}" for name in mx.nd.ndarray.__all__}
    for path in sorted(PACKAGE.rglob("*.py")):
        if ">>>" in path.read_text(encoding="utf-8"):
            name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
                    found[ast.get_docstring(node)] = f"{name}:{getattr(node, 'name', '')}"
    return [pytest.param(text, id=name) for text, name in found.items() if ">>>" in text]


@pytest.mark.parametrize("text", examples())
def test_an_example_prints_what_it_shows(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mx.random.seed(0)
    names = {"mx": mx, "np": np, "nn": mx.gluon.nn} | {name: find(name) for name in ("autograd", "gluon", "nd", "sym")}
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, names, "example", None, 0))
    assert result.attempted and not result.failed


def test_the_most_used_names_have_examples():
    paths = [f"{owner}.{name}" for owner, names in MOST_USED.items() for name in names.split()]
    assert [path for path in [*paths, *operator_examples()] if ">>>" not in find(path).__doc__] == []


@pytest.mark.parametrize("module", DESCRIBED.split())
def test_every_argument_is_described(module):
    lacking = {}
    for name, cls in vars(importlib.import_module(f"mxnet.{module}")).items():
        if not isinstance(cls, type) or not cls.__module__.startswith(f"mxnet.{module}") or name.startswith("_"):
            continue
        entries = re.findall(r"^(\w+(?:, \w+)*)(?: :.*)?$", inspect.cleandoc(cls.__doc__), re.MULTILINE)
        taken = inspect.signature(cls.__init__).parameters.values()
        arguments = {each.name for each in taken if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
        if name not in NOT_DESCRIBED and (missing := arguments - {"self", *", ".join(entries).split(", ")}):
            lacking[name] = missing
    assert lacking == {}


def test_a_class_lists_only_the_inherited_arguments_that_it_takes():
    assert "\nclip_gradient\n" in mx.optimizer.Adam.__doc__ and "\nprefix\n" in mx.gluon.nn.Conv2D.__doc__
    assert "\nbatch_axis\n" not in mx.gluon.loss.CTCLoss.__doc__ and "\nbeta\n" not in mx.gluon.metric.F1.__doc__

    class Own(mx.gluon.nn.Dense):
        """Mine."""

    assert Own.__doc__ == "Mine."
