"""The type stubs match the operators, and mypy finds mistakes with them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

#: mypy complains about exactly the lines that say so.
PROGRAM = """
from typing import assert_type
import mxnet as mx
from mxnet import nd, np, npx, sym

x = nd.zeros((1, 3, 8, 8))
assert_type(mx.nd.Convolution(x, x, kernel=(3, 3), num_filter=4, no_bias=True), nd.NDArray)
assert_type((2 * x[0] + 1).sum(axis=0).reshape(-1).astype("int32"), nd.NDArray)
assert_type(nd.random.uniform(shape=3), nd.NDArray)
assert_type(nd.split(x, num_outputs=3), list[nd.NDArray])
assert_type(mx.sym.FullyConnected(sym.var("data"), num_hidden=3, lr_mult=0.1).mean(), sym.Symbol)
assert_type(npx.softmax(mx.np.ones(3, np.float32, device=mx.cpu()) @ np.random.normal(size=3)).T.sum(), np.ndarray)
nd.Custom(data=x, op_type="mine", anything=1)
mx.nd.Convolution(x, x, kernel=(3, 3), num_filters=4)  # error
mx.sym.Convolution(sym.var("data"), kernal=(3, 3), num_filter=4)  # error
nd.contrib.box_nms(x, overlap_tresh=0.5)  # error
npx.softmax(np.ones(3), axes=0)  # error
np.concatenate([np.ones(3)], dim=0)  # error
x.sum(keep_dims=True)  # error
nd.concatenat  # error
nd.relu(sym.var("data"))  # error
"""


def test_the_stubs_are_fresh():
    checked = subprocess.run([sys.executable, ROOT / "tools/stubs.py", "--check"], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr


def test_mypy_finds_misspelt_keywords_and_knows_arrays(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--ignore-missing-imports", "program.py"]
    environment = os.environ | {"MYPYPATH": str(ROOT / "python")}
    report = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# error")}
    assert set(map(int, re.findall(r"^program.py:(\d+): error", report, re.MULTILINE))) == wrong, report
    assert 'did you mean "num_filter"?' in report
