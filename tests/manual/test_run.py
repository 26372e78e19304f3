"""`remx run` starts a program as Python does, with the names that old libraries use."""

import multiprocessing
import subprocess
import sys

import pytest

LIBRARY = """
from collections import Iterable, Mapping
import inspect
import numpy as np

WIDTH = np.zeros(1, np.float).itemsize

def width():
    return WIDTH

assert isinstance({}, Mapping) and np.int is int and np.NINF < 0 < np.Inf and np.product([2, 3]) == 6
assert np.asscalar(np.array([4])) == 4 and np.asfarray([1], int).dtype == "float64"
assert np.in1d([[1, 2], [3, 4]], [2, 3]).tolist() == [False, True, True, False]
assert inspect.getargspec(lambda a, b=1, **rest: 0) == (["a", "b"], None, "rest", (1,))
"""

PROGRAM = """
import multiprocessing, sys
import library

def work():
    print(library.width(), flush=True)

if __name__ == "__main__":
    print(sys.argv[1:], flush=True)
    for method in set(sys.argv) & set(multiprocessing.get_all_start_methods()):
        worker = multiprocessing.get_context(method).Process(target=work)
        worker.start()
        worker.join()
    sys.exit(7)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/library.py").write_text(LIBRARY)
    (tmp_path / "project/train.py").write_text(PROGRAM)
    (tmp_path / "project/fails.py").write_text("raise ValueError('mine')")

    def start(*arguments, folder=""):
        command = [sys.executable, "-m", "mxnet.cli", "run", *arguments]
        return subprocess.run(command, cwd=tmp_path / folder, capture_output=True, text=True)

    return start


def test_a_script_and_its_workers_have_the_old_names(run):
    methods = multiprocessing.get_all_start_methods()
    result = run("project/train.py", "--help", "--", "-m", *methods)
    assert result.stdout.splitlines() == [str(["--help", "--", "-m", *methods]), *["8"] * len(methods)], result.stderr
    assert result.returncode == 7


def test_a_module_runs(run):
    assert run("-m", "train", "-h", folder="project").stdout == "['-h']\n"


def test_a_failure_keeps_its_traceback(run):
    result = run("project/fails.py")
    assert result.returncode == 1 and 'fails.py", line 1' in result.stderr


def test_a_missing_program_is_named(run):
    result = run("trian.py")
    assert result.returncode == 2 and "there is no file 'trian.py'" in result.stderr
