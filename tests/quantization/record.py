"""Has MXNet 1.9.1 fuse and quantize the networks, and keeps its files and outputs in `saved_by_mxnet.npz`."""

import json
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.contrib import quantization
from networks import NETWORKS, build, run

WAYS = {
    "smart": {
        "calib_mode": "naive",
        "quantized_dtype": "auto",
        "quantize_mode": "smart",
        "quantize_granularity": "channel-wise",
    },
    "full": {"calib_mode": "naive", "quantized_dtype": "auto", "quantize_mode": "full"},
    "uncalibrated": {"calib_mode": "none", "quantize_mode": "smart"},
}
#: Without calibration, MXNet drops the upper bound of ReLU6, and cannot bind its own attention.
BROKEN = {"mobilenet/uncalibrated", "bert/uncalibrated"}


def versions(name, graph, args, aux, x):
    yield f"{name}/fused", graph.get_backend_symbol("MKLDNN"), args, aux
    for way, options in WAYS.items():
        if f"{name}/{way}" not in BROKEN:
            common = {"label_names": None, "calib_data": mx.io.NDArrayIter(x, batch_size=len(x))}
            yield f"{name}/{way}", *quantization.quantize_model_mkldnn(graph, args, aux, **common, **options)


recorded = {}
for name in NETWORKS:
    graph, args, aux, x = build(name)
    exact = recorded[f"{name}/float32"] = run(graph, args, aux, x)
    for key, *model in versions(name, graph, args, aux, x):
        recorded[f"{key}/output"] = run(*model, x)
        recorded[f"{key}/graph"] = np.bytes_(json.dumps(json.loads(model[0].tojson()), separators=(",", ":")))
        recorded.update({f"{key}/arg:{k}": v.asnumpy() for k, v in model[1].items() if k not in args})
        print(key, "is within", abs(recorded[f"{key}/output"] - exact).max() / abs(exact).max(), "of float32")
np.savez_compressed(Path(__file__).with_name("saved_by_mxnet.npz"), **recorded)
