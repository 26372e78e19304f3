#!/usr/bin/env python3
"""How often int8 keeps the answer of a pretrained float32 model, in remx and in ONNX Runtime.

    int8_agreement.py [--pictures FOLDER] [--sentences FILE]

ResNet-50 classifies crops of the pictures, and DistilBERT the sentiment of each line of the file. Both engines
calibrate on the same samples, and are judged on the others. The exit status is 1 if remx keeps fewer answers. This
needs remx, torch, timm, transformers, onnxruntime, onnx and pillow, and downloads the two models.
"""

import argparse
import sys
import tempfile
import types
from pathlib import Path

import mxnet as mx
import nets
import numpy as np
import on_mxnet
import onnxruntime
import torch
from mxnet.contrib.quantization import quantize_model
from onnxruntime import quantization
from PIL import Image

CALIBRATED, TOKENS = 16, 24


def crops(folder, count):
    random = np.random.RandomState(0)
    pictures = [Image.open(path).convert("RGB") for path in sorted(Path(folder).iterdir())]
    for at in range(count):
        picture = pictures[at % len(pictures)]
        side = int(min(picture.size) * random.uniform(0.5, 1))
        left, top = (random.randint(length - side + 1) for length in picture.size)
        pixels = np.float32(picture.crop((left, top, left + side, top + side)).resize((224, 224), Image.BICUBIC))
        yield np.float32((pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1)[None].copy()


def resnet(folder, count):
    """The model for PyTorch, its graph and parameters for remx, and the samples."""
    import timm

    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    net = nets.resnet50(on_mxnet.Kit())
    # Both list their parameters in the order of the layers.
    values = [x for name, x in model.state_dict().items() if not name.endswith("tracked")]
    parameters = {name: mx.nd.array(x.numpy()) for name, x in zip(net.collect_params(), values, strict=True)}
    return model, net(mx.sym.var("data")), parameters, list(crops(folder, count))


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        return self.model(tokens).logits


def bert(file, count):
    """As `resnet`. Sentences are cut to one length, and shorter ones left out, so that none needs a mask."""
    import transformers

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, attn_implementation="eager").eval()
    lines = Path(file).read_text().splitlines()
    encoded = transformers.AutoTokenizer.from_pretrained(name)(lines, truncation=True, max_length=TOKENS)["input_ids"]
    samples = [np.int64([tokens]) for tokens in encoded if len(tokens) == TOKENS][:count]
    sym = mx.sym

    def dense(x, name, units):
        return sym.FullyConnected(x, num_hidden=units, flatten=False, name=name)

    def norm(x, name):
        return sym.LayerNorm(x, sym.var(f"{name}_weight"), sym.var(f"{name}_bias"), eps=1e-12)

    def embed(x, name, rows):
        return sym.Embedding(x, input_dim=rows, output_dim=768, name=f"embeddings.{name}_embeddings")

    x = embed(sym.var("data").reshape(-1), "word", 30522) + embed(sym.arange(TOKENS), "position", 512)
    x = norm(x, "embeddings.LayerNorm")
    for layer in (f"transformer.layer.{at}" for at in range(6)):
        q, k, v = (dense(x, f"{layer}.attention.{part}_lin", 768).reshape((0, 12, 64)).swapaxes(0, 1) for part in "qkv")
        attended = sym.batch_dot(sym.softmax(sym.batch_dot(q, k, transpose_b=True) / 8), v).swapaxes(0, 1).flatten()
        x = norm(x + dense(attended, f"{layer}.attention.out_lin", 768), f"{layer}.sa_layer_norm")
        widened = sym.LeakyReLU(dense(x, f"{layer}.ffn.lin1", 3072), act_type="gelu")
        x = norm(x + dense(widened, f"{layer}.ffn.lin2", 768), f"{layer}.output_layer_norm")
    graph = dense(sym.relu(dense(x.slice_axis(0, 0, 1), "pre_classifier", 768)), "classifier", 2)
    named = {"_".join(key.removeprefix("distilbert.").rsplit(".", 1)): x for key, x in model.state_dict().items()}
    return Logits(model).eval(), graph, {key: mx.nd.array(x.numpy()) for key, x in named.items()}, samples


def on_remx(graph, parameters, samples, **options):
    """The scores of the samples after those for calibration, in int8 if there are options."""
    if options:
        calibration = [mx.nd.array(x) for x in samples[:CALIBRATED]]
        options |= {"calib_data": calibration, "quantized_dtype": "auto", "quantize_granularity": "channel-wise"}
        graph, arguments, states = quantize_model(graph, parameters, {}, **options)
        parameters = arguments | states
    net = mx.gluon.SymbolBlock(graph, mx.sym.var("data"))
    net.params.load_dict(parameters, cast_dtype=True, dtype_source="saved")
    return np.concatenate([net(mx.nd.array(x)).asnumpy() for x in samples[CALIBRATED:]])


def on_onnxruntime(path, samples, dynamic=False, reduce_range=False):
    """The same. With `reduce_range` the weights have seven bits, which keeps sums from saturating without VNNI."""
    target = path.with_name("int8.onnx")
    kinds = None if samples[0].ndim == 4 else ["MatMul", "Gemm"]
    options = {"per_channel": True, "reduce_range": reduce_range, "op_types_to_quantize": kinds}
    if dynamic:
        quantization.quantize_dynamic(path, target, **options)
    else:
        feeds = iter([{"x": x} for x in samples[:CALIBRATED]])
        reader = types.SimpleNamespace(get_next=lambda: next(feeds, None))
        quantization.quantize_static(path, target, reader, activation_type=quantization.QuantType.QUInt8, **options)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(target, settings)
    return np.concatenate([session.run(None, {"x": x})[0] for x in samples[CALIBRATED:]])


def compare(title, model, graph, parameters, samples):
    """Prints a table, and says whether remx's best way keeps as many answers as ONNX Runtime's."""
    exact = on_remx(graph, parameters, samples)
    example = torch.from_numpy(samples[CALIBRATED])
    with torch.no_grad():
        np.testing.assert_allclose(exact[:1], model(example).numpy(), atol=2e-3)
    scores = {
        f"remx, {mode}": on_remx(graph, parameters, samples, calib_mode=mode) for mode in ("naive", "entropy", "none")
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "net.onnx")
        torch.onnx.export(model, (example,), path, input_names=["x"], dynamo=False, opset_version=17)
        scores["ONNX Runtime, static"] = on_onnxruntime(path, samples)
        scores["ONNX Runtime, static, 7 bits"] = on_onnxruntime(path, samples, reduce_range=True)
        if example.ndim == 2:
            scores["ONNX Runtime, dynamic"] = on_onnxruntime(path, samples, dynamic=True)
            scores["ONNX Runtime, dynamic, 7 bits"] = on_onnxruntime(path, samples, dynamic=True, reduce_range=True)
    best = {}
    for name, found in scores.items():
        kept = int((found.argmax(1) == exact.argmax(1)).sum())
        engine = name.split(",")[0]
        best[engine] = max(kept, best.get(engine, 0))
        print(f"{title:11} {name:30} {kept} of {len(exact)}, RMS error {(found - exact).std():.3f}", flush=True)
    return best["remx"] >= best["ONNX Runtime"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pictures", metavar="FOLDER")
    parser.add_argument("--sentences", metavar="FILE")
    parser.add_argument("--count", type=int, default=200, help="the samples to judge on")
    args = parser.parse_args()
    cases = [("ResNet-50", resnet, args.pictures), ("DistilBERT", bert, args.sentences)]
    holds = [compare(title, *load(source, CALIBRATED + args.count)) for title, load, source in cases if source]
    if not holds:
        parser.error("give --pictures, --sentences or both")
    return 0 if all(holds) else 1


if __name__ == "__main__":
    sys.exit(main())
