"""Times some workloads in float32 and in bfloat16: `python bench/mixed_precision.py [WORKLOAD ...]`.

The variants of a workload take turns, and each figure is the median of its steps in milliseconds.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import mxnet as mx
import on_mxnet
from mxnet.contrib import amp

INFERENCE = ["bert_infer", "resnet50_infer", "mobilenet_infer", "resnet18_infer_batch16"]
TRAINING = ["resnet18_train", "lstm_train"]
ROUNDS = 3
SECONDS_A_TURN = 0.1

Step = Callable[[], Any]


def under_amp(step: Step) -> Step:
    """Mixed precision is on for these steps alone, which `amp.init` does not offer."""
    policy = amp._policy.make_policy("bfloat16")

    def mixed_step() -> Any:
        mx._core.set_autocast(policy)
        result = step()
        mx._core.set_autocast(None)
        return result

    return mixed_step


def inference(dtype: str) -> Callable[..., Step]:
    """In the place of `on_mxnet.inference`. The graph is made by the first step."""

    def prepare(net: Any, inputs: Any) -> Step:
        net.initialize(on_mxnet.Seeded())
        net.cast(dtype)
        net.hybridize()
        return lambda: net(mx.nd.array(next(inputs)).astype(dtype, copy=False)).astype("float32").asnumpy()

    return prepare


def variants(name: str) -> dict[str, Step]:
    workload = getattr(on_mxnet, name)
    if name not in INFERENCE:
        return {"float32": workload(), "amp": under_amp(workload())}

    def infer(dtype: str) -> Step:
        run = inference(dtype)
        with mock.patch.object(on_mxnet, "inference", run):
            return workload(run) if workload.__defaults__ else workload()

    return {"float32": infer("float32"), "amp": under_amp(infer("float32")), "cast": infer("bfloat16")}


def times_of(step: Step) -> list[float]:
    times: list[float] = []
    while sum(times) < SECONDS_A_TURN:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return times


def main() -> None:
    for name in sys.argv[1:] or INFERENCE + TRAINING:
        steps = variants(name)
        # Weights are packed over the first calls.
        for step in [*steps.values()] * 4:
            step()
        times: dict[str, list[float]] = {variant: [] for variant in steps}
        for variant in [*steps] * ROUNDS:
            times[variant] += times_of(steps[variant])
        print(f"{name:24}", *(f"{variant} {statistics.median(own) * 1e3:7.2f}  " for variant, own in times.items()))


if __name__ == "__main__":
    main()
