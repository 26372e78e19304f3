import contextlib
import functools
import os
import re
import shutil
import subprocess
import sys
import textwrap

import mxnet as mx
import numpy as np
import pytest
from gpu import standin

RANDOM = np.random.default_rng(0)
ON_CUDA = os.environ.get("REMX_GPU_BACKEND") != "portable"
HAS_CARD = (
    bool(shutil.which("nvidia-smi")) and subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0
)
ON_STANDIN = ON_CUDA and (not HAS_CARD or "standin" in os.environ.get("REMX_CUDA_PATH", ""))

needs_cuda = pytest.mark.skipif(not ON_CUDA, reason="only CUDA has this")
needs_standin = pytest.mark.skipif(not ON_STANDIN, reason="only the stand-in can show this")
needs_portable = pytest.mark.skipif(ON_CUDA, reason="this is about Vulkan and Metal")


def normal(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def assert_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def figure(name):
    return mx._core.gpu_report(0)[name]


@contextlib.contextmanager
def staying_on_the_gpu():
    before = figure("downloads")
    yield
    assert figure("downloads") == before, "something was copied to the host"


@contextlib.contextmanager
def never_waiting():
    with staying_on_the_gpu(), standin.counting() if ON_STANDIN else contextlib.nullcontext() as grown:
        yield
    # A wait counts at least twice. An upload that begins a new staging slot asks, once, whether an old one is free.
    assert not ON_STANDIN or grown["host_waits"] < 2, "the host waited for the card"


def raises_as_the_cpu(function):
    """Gives `pytest.raises` for the type and the cause of the error that a function raises."""
    with pytest.raises((mx.MXNetError, IndexError)) as refusal:
        function()
    return functools.partial(pytest.raises, refusal.type, match=re.escape(str(refusal.value).split(": ")[-1]))


def on_gpu(function, *inputs):
    arrays = [mx.nd.array(x, mx.gpu(), x.dtype) for x in inputs]
    with staying_on_the_gpu():
        result = function(*arrays)
    return result.asnumpy()


def run_script(script, timeout=110, first_on_path=None, **variables):
    """Runs a script in a process of its own, and gives what it printed."""
    command = [sys.executable, "-c", "import mxnet as mx\n" + textwrap.dedent(script)]
    variables["PYTHONPATH"] = os.pathsep.join([str(first_on_path), *sys.path] if first_on_path else sys.path)
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stderr
    return done.stdout
