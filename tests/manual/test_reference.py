"""The API reference has an entry for every public name. `make docs` turns its pages into a site."""

import functools
import importlib
import re
import subprocess
import sys
from pathlib import Path

import mxnet as mx
import pytest

TOOLS = Path(__file__).parents[2] / "tools"
MODULES = """gluon gluon.data gluon.loss gluon.nn gluon.rnn image io metric module ndarray ndarray.contrib
    ndarray.random numpy numpy_extension optimizer symbol symbol.contrib"""


def test_every_public_name_has_an_entry():
    # It imports every module, `old_names` among them, so it gets a process of its own.
    program = "import reference; print(*reference.Reference().pages().values(), sep='')"
    text = subprocess.check_output([sys.executable, "-X", "utf8", "-c", program], cwd=TOOLS, encoding="utf-8")
    _, *parts = re.split(r"^```\{py:module\} mxnet\.?(\S*)$", text, flags=re.MULTILINE)
    pages = dict(zip(parts[::2], parts[1::2], strict=True))
    for path in MODULES.split():
        module = functools.reduce(getattr, path.split("."), mx)
        names = dir(module) if hasattr(module, "__path__") else module.__all__
        offered = {name for name in names if not name.startswith("_") and callable(getattr(module, name))}
        offered = {name for name in offered if getattr(module, name).__module__.startswith("mxnet")}
        entries = set(re.findall(r"^`{5}\{py:\w+\} (\w+)", pages[path], re.MULTILINE))
        assert offered - entries <= {"flexible", "submodules"}, path
    assert "{py:method} asnumpy()" in pages["ndarray"] and "{py:property} shape" in pages["ndarray"]
    assert "`kernel_size`\n: The lengths of a filter." in pages["gluon.nn"]


def test_a_name_that_only_a_submodule_has_gets_an_entry_there():
    program = "import reference; print(reference.Reference().pages()['mxnet.gluon.model_zoo.vision.resnet.md'])"
    text = subprocess.check_output([sys.executable, "-X", "utf8", "-c", program], cwd=TOOLS, encoding="utf-8")
    assert "{py:data} resnet_spec" in text and "resnet18_v1" not in text


def test_the_files_of_mx_np_are_not_found_under_mx_nd():
    with pytest.raises(ModuleNotFoundError, match=r"No module named 'mxnet\.ndarray\.numpy\.creation'"):
        importlib.import_module("mxnet.ndarray.numpy.creation")
    assert importlib.import_module("mxnet.ndarray.numpy.random") is mx.np.random
