#!/usr/bin/env python3
"""Time remx beside MXNet 1.9.1, PyTorch, ONNX Runtime and OpenVINO, taking turns, on the same work.

    compare.py --remx PYTHON --mxnet PYTHON --peers PYTHON [WORKLOAD...]

Each PYTHON is an interpreter that has that implementation; any may be left out. Times are
medians in ms. A ratio above 1 means that remx is faster. remx's first results must agree
with MXNet's. The exit status is 1 where they do not, where a ratio is under its floor, or
where remx's peak memory is above MXNet's. Without both remx and MXNet, nothing is judged.
"""

import argparse
import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time

# The least speed-up over the fastest peer.
FLOORS = {
    "resnet50_infer": 1.3,
    "resnet18_infer_batch16": 2.0,
    "mobilenet_infer": 1.2,
    "bert_infer": 1.15,
    "changing_shapes_infer": 1.5,
    "resnet18_train": 2.2,
    "lstm_train": 1.4,
    "mlp_train_eager": 2.0,
    "transformer_decode": 1.0,
    "recommender_train": 2.5,
    "small_ops_x1000": 3.0,
    "jpeg_pipeline": 2.5,
    "resnet50_infer_int8": 1.1,
    "mobilenet_infer_int8": 1.1,
    "bert_infer_int8": 1.1,
}
ROUNDS, ROUND_SECONDS = 5, 0.6
# Shares of the largest value, by the last word of a workload's name. MXNet's own int8 is up to 0.15 from its f32.
TOLERANCE, TOLERANCES = 2e-3, {"pipeline": 1e-2, "int8": 0.2}


def serve(module, workload):
    """Answer each line on standard input with one round's median time."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    build = getattr(importlib.import_module(module), workload, None)
    if build is None:
        print("null", file=replies)
        return
    step = build()
    print(json.dumps([x for _ in range(3) for x in step().ravel()[:256].tolist()]), file=replies)
    for _ in sys.stdin:
        times = []
        while len(times) < 2 or sum(times) < ROUND_SECONDS:
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(json.dumps([statistics.median(times) * 1e3, peak_mib]), file=replies)


class Worker:
    def __init__(self, python, module, workload, threads):
        env = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
        env.update(OMP_NUM_THREADS=str(threads), PYTHONDONTWRITEBYTECODE="1")
        command = [python, __file__, "--serve", module, workload]
        pipe = subprocess.PIPE
        errors = None if os.environ.get("VERBOSE") else subprocess.DEVNULL
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, text=True, env=env)
        self.times, self.peak_mib = [], 0
        self.first_results = self.read()

    def read(self):
        line = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"{' '.join(self.process.args)} failed; VERBOSE=1 shows why")
        return json.loads(line)

    def run_round(self):
        time.sleep(0.25)  # lets the previous worker's threads stop spinning
        print(file=self.process.stdin, flush=True)
        ms, self.peak_mib = self.read()
        self.times.append(ms)


def agree(ours, theirs, tolerance):
    allowed = tolerance * max(map(abs, theirs))
    return len(ours) == len(theirs) and all(abs(a - b) <= allowed for a, b in zip(ours, theirs, strict=True))


def measure(workload, args):
    """Print one row; say whether it holds."""
    wanted = {
        "remx": (args.remx, args.module),
        "mxnet": (args.mxnet, args.module),
        "torch": (args.peers, "on_torch"),
        "compiled": (not args.no_compile and args.peers, "on_torch_compiled"),
        "onnxruntime": (args.peers, "on_onnxruntime"),
        "openvino": (args.peers, "on_openvino"),
    }
    started = {name: Worker(*how, workload, args.threads) for name, how in wanted.items() if how[0]}
    workers = {name: worker for name, worker in started.items() if worker.first_results}
    for _ in range(ROUNDS):
        for worker in workers.values():
            worker.run_round()
    for worker in started.values():
        worker.process.communicate()

    ms = {name: statistics.median(worker.times) for name, worker in workers.items()}
    cells = [f"{name} {ms[name]:.3g} ms" for name in ms]
    cells += [f"{name} {workers[name].peak_mib} MiB" for name in ("remx", "mxnet") if name in ms]
    holds = True
    if "remx" in ms and "mxnet" in ms:
        ours = ms.pop("remx")
        ratios = ms["mxnet"] / ours, min(ms.values()) / ours
        tolerance = TOLERANCES.get(workload.split("_")[-1], TOLERANCE)
        same = agree(workers["remx"].first_results, workers["mxnet"].first_results, tolerance)
        floor = args.floor or FLOORS[workload]
        holds = same and ratios[1] >= floor and workers["remx"].peak_mib <= workers["mxnet"].peak_mib
        cells.append("{:.2f}x MXNet, {:.2f}x fastest peer".format(*ratios))
        cells.append("ok" if holds else f"UNDER {floor}x OR MORE MEMORY" if same else "RESULTS DIFFER")
    print(f"{workload:24}", " | ".join(cells), flush=True)
    return holds


def main():
    if sys.argv[1:2] == ["--serve"]:
        return serve(*sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(FLOORS))
    for name in ("remx", "mxnet", "peers"):
        parser.add_argument(f"--{name}", metavar="PYTHON")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which is slow to start")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--floor", type=float, help="one floor for every workload")
    parser.add_argument("--module", default="on_mxnet", help="where the MXNet-API workloads are")
    args = parser.parse_args()
    workloads, short = args.workloads or list(FLOORS), []
    for workload in workloads:
        try:
            holds = measure(workload, args)
        except RuntimeError as error:
            print(f"{workload:24}", error)
            holds = False
        if not holds:
            short.append(workload)
    print(f"{len(workloads) - len(short)} of {len(workloads)} hold", *short)
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
