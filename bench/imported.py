"""Checks that imported ONNX models agree with ONNX Runtime, at two sizes of their dynamic axes, and times both.

    python bench/export_to_onnx.py FOLDER
    python bench/imported.py FOLDER/*.onnx

Both use OMP_NUM_THREADS threads. The error is the largest difference, as a share of the largest value.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import mxnet as mx
import numpy as np
import onnxruntime

TOLERANCE = 1e-3
#: The batch and the length of a text, for each dynamic axis in turn. The first is timed.
SIZES = (1, 128), (2, 37)


def example(session: onnxruntime.InferenceSession, sizes: tuple[int, int]) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    inputs = {}
    for port in session.get_inputs():
        shape = [length if isinstance(length, int) else sizes[axis] for axis, length in enumerate(port.shape)]
        if port.type == "tensor(float)":
            inputs[port.name] = rng.normal(size=shape).astype("float32")
        elif "mask" in port.name:
            # Each text is shorter than the one before.
            inputs[port.name] = (np.arange(shape[1]) < shape[1] - 5 * np.arange(shape[0])[:, None]).astype("int64")
        else:
            inputs[port.name] = rng.integers(2 if "type" in port.name else 20_000, size=shape)
    return inputs


def milliseconds(run: Callable[[], object], repeats: int) -> float:
    """The median time of a call, once weights are packed. On one thread it is CPU time, which others do not disturb."""
    clock = time.process_time if os.environ.get("OMP_NUM_THREADS") == "1" else time.perf_counter
    times = []
    for _ in range(2 + repeats):
        start = clock()
        run()
        times.append(clock() - start)
    return 1000 * statistics.median(times[2:])


def compare(path: Path, repeats: int) -> float:
    """Prints a line for a model, and gives its error."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0"))
    session = onnxruntime.InferenceSession(path, options)
    net = mx.contrib.onnx.import_to_gluon(path)

    def run(inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        outputs = net(*(mx.nd.array(value, dtype=value.dtype) for value in inputs.values()))
        return [output.asnumpy() for output in (outputs if isinstance(outputs, list | tuple) else [outputs])]

    examples = [example(session, sizes) for sizes in SIZES]
    pairs = [pair for inputs in examples for pair in zip(run(inputs), session.run(None, inputs), strict=True)]
    assert all(ours.shape == theirs.shape for ours, theirs in pairs)
    error = float(np.max([np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs]))
    ours = milliseconds(lambda: run(examples[0]), repeats)
    theirs = milliseconds(lambda: session.run(None, examples[0]), repeats)
    print(f"{path.stem:16} error {error:.1e}   remx {ours:7.1f} ms   ONNX Runtime {theirs:7.1f} ms", flush=True)
    return error


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=9)
    arguments = parser.parse_args()
    errors = [compare(path, arguments.repeats) for path in arguments.models]
    sys.exit(not all(error <= TOLERANCE for error in errors))
