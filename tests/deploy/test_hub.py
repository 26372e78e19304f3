"""The weights of other libraries, from a folder or from a hub on the loopback address."""

import json
import os
import subprocess
import sys
import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer

import mxnet as mx
import numpy as np
import pytest
from mxnet.cli import main
from mxnet.gluon.model_zoo import hub
from PIL import Image
from safetensors.numpy import save_file

#: What torchvision 0.29's ResNets give for `IMAGES` with `weights(depth)`.
EXPECTED = {
    18: [-6.804229, -5.384202, -12.35573],
    50: [-18.28113, -12.4032, 5.240747],
}
IMAGES = np.random.RandomState(0).normal(size=(1, 3, 40, 56)).astype("float32")


def convolutions(depth):
    """The names of each convolution and of its BatchNorm in torchvision, and the shape of its weight."""
    yield "conv1", "bn1", (64, 3, 7, 7)
    before = 64
    for stage, count in enumerate([2, 2, 2, 2] if depth == 18 else [3, 4, 6, 3]):
        width = 64 << stage
        for block in (f"layer{stage + 1}.{number}" for number in range(count)):
            layers = [(width, 3), (width, 3)] if depth == 18 else [(width, 1), (width, 3), (4 * width, 1)]
            if before != layers[-1][0]:
                yield f"{block}.downsample.0", f"{block}.downsample.1", (layers[-1][0], before, 1, 1)
            for number, (channels, size) in enumerate(layers, 1):
                yield f"{block}.conv{number}", f"{block}.bn{number}", (channels, before, size, size)
                before = channels


def weights(depth):
    def uniform(name, *shape):
        return np.random.default_rng(zlib.crc32(name.encode())).random(shape, "float32") - 0.5

    found = {"fc.weight": uniform("fc", 3, 512 if depth == 18 else 2048), "fc.bias": uniform("bias", 3)}
    for conv, norm, shape in convolutions(depth):
        found[f"{conv}.weight"] = uniform(conv, *shape) * float(12 / np.prod(shape[1:])) ** 0.5
        for name, centre in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            found[f"{norm}.{name}"] = centre + uniform(norm + name, shape[0]) / 4
        found[f"{norm}.num_batches_tracked"] = np.array(7)
    return found


def write(folder, arrays, **config):
    folder.mkdir(parents=True, exist_ok=True)
    save_file(arrays, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": "resnet18"} | config))
    return folder


@pytest.fixture(scope="module")
def small():
    return weights(18)


@pytest.fixture(scope="module")
def folder(small, tmp_path_factory):
    settings = {"input_size": [3, 32, 32], "crop_pct": 0.5, "mean": [0.1, 0.2, 0.3], "std": [0.5, 0.25, 1]}
    names = ["owl", "fox", "eel"]
    return write(tmp_path_factory.mktemp("home") / "models/me/birds", small, label_names=names, pretrained_cfg=settings)


def assert_gives_torchvisions_outputs(net, depth):
    np.testing.assert_allclose(net(mx.nd.array(IMAGES)).asnumpy()[0], EXPECTED[depth], rtol=1e-4, atol=1e-3)


def test_a_bottleneck_has_its_stride_where_torchvision_has_it(tmp_path):
    save_file(weights(50), tmp_path / "own.safetensors")
    assert_gives_torchvisions_outputs(hub.load(tmp_path / "own.safetensors", "resnet50"), 50)
    with pytest.raises(ValueError, match=r"the shapes of weights do not tell\. Give architecture="):
        hub.load(tmp_path / "own.safetensors")


def test_a_name_is_found_in_the_home_folder(folder, monkeypatch):
    monkeypatch.setenv("MXNET_HOME", str(folder.parents[2]))
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    net = hub.load("me/birds")
    assert net.card == hub.ModelCard(32, 0.5, (0.1, 0.2, 0.3), (0.5, 0.25, 1), ("owl", "fox", "eel"))
    assert_gives_torchvisions_outputs(net, 18)
    with pytest.raises(ImportError, match=r"remx\[hub\].*models.me.fish'"):
        hub.load("me/fish")


def test_it_takes_the_arrays_of_mx_np(folder):
    with mx.np_shape(), mx.util.np_array():
        scores = hub.load(folder)(mx.np.array(IMAGES))
    np.testing.assert_allclose(scores.asnumpy()[0], EXPECTED[18], rtol=1e-4)


def test_a_new_head_can_be_trained(folder, small):
    net = hub.load(folder, classes=5)
    net.hybridize()
    with mx.autograd.record():
        scores = net(mx.nd.array(IMAGES))
    scores.backward()
    assert (scores.shape, net.card.classes) == ((1, 5), ())
    assert net.features[0].weight.grad().asnumpy().any()
    np.testing.assert_array_equal(net.features[0].weight.data().asnumpy(), small["conv1.weight"])


def test_every_misfit_is_reported(small, tmp_path):
    changed = small | {"conv1.weight": small["conv1.weight"][:, :1].copy(), "se.weight": small["fc.bias"]}
    del changed["bn1.bias"]
    with pytest.raises(mx.MXNetError) as error:
        hub.load(write(tmp_path, changed))
    for words in "missing: 'bn1.bias'", "extra: 'se.weight'", "'conv1.weight' has shape (64, 1, 7, 7)":
        assert words in str(error.value)


@pytest.mark.parametrize(
    "config, words",
    [
        ({"architecture": "resnetblur18"}, "a resnetblur18, which no model of the zoo computes"),
        ({"model_args": {"act_layer": "silu"}}, "silu"),
        ({"global_pool": "max"}, "'global_pool': 'max'"),
        ({"model_type": "resnet", "depths": [3, 4, 6, 3], "downsample_in_bottleneck": True}, "in_bottleneck"),
    ],
)
def test_another_network_with_the_same_shapes_is_refused(config, words, tmp_path):
    with pytest.raises(ValueError, match=words):
        hub.load(write(tmp_path, {}, **config))


def test_predict_names_the_classes(folder, tmp_path, capsys):
    """The middle half of the picture has one colour, so that no filter matters."""
    pixels = np.zeros((120, 160, 3), "uint8")
    pixels[24:96, 44:116] = colour = 200, 40, 90
    Image.fromarray(pixels).save(picture := tmp_path / "picture.png")
    net = hub.load(folder)
    example = np.tile((np.divide(colour, 255) - [0.1, 0.2, 0.3]) / [0.5, 0.25, 1], (32, 32, 1)).transpose(2, 0, 1)
    np.testing.assert_allclose(net.card.transform()(mx.image.imread(str(picture))).asnumpy(), example, atol=1e-5)
    scores = net(mx.nd.array(example[None])).asnumpy()[0]
    assert main(["predict", str(folder), str(picture), "--json"]) == 0
    ((found,),) = json.loads(capsys.readouterr().out).values()
    assert [entry["name"] for entry in found] == [net.card.classes[at] for at in np.argsort(-scores)]
    np.testing.assert_allclose([entry["score"] for entry in found], -np.sort(-scores), rtol=1e-3)


def test_a_hub_is_asked_once_and_then_its_cache_serves(folder, tmp_path):
    pytest.importorskip("huggingface_hub")

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = (folder / self.path.rpartition("/")[2]).read_bytes()
            self.send_response(200)
            for name, value in {"Content-Length": len(body), "ETag": len(body), "X-Repo-Commit": "0" * 40}.items():
                self.send_header(name, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    def inspect(name, **variables):
        variables |= {"HF_HOME": "cache", "HF_HUB_CACHE": "cache", "MXNET_HOME": "home", "no_proxy": "*"}
        variables |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_DISABLE_TELEMETRY": "1"}
        command = [sys.executable, "-m", "mxnet.cli", "inspect", f"hf://{name}"]
        return subprocess.run(command, env=os.environ | variables, cwd=tmp_path, capture_output=True, text=True)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        fetched = inspect("me/birds", HF_HUB_OFFLINE="0")
        server.shutdown()
    assert "Convolution" in fetched.stdout, fetched.stderr
    assert "Convolution" in inspect("me/birds", HF_HUB_OFFLINE="1").stdout
    refused = inspect("me/fish", HF_HUB_OFFLINE="1")
    assert "not cached" in refused.stderr and f"in '{os.path.join('home', 'models', 'me', 'fish')}'" in refused.stderr


def test_load_dict_takes_numpys_arrays():
    net = mx.gluon.nn.Dense(2, prefix="")
    arrays = {"weight": np.float32([[1, 2, 3], [4, 5, 6]]), "bias": np.float64([7, 8])}
    with pytest.raises(mx.MXNetError, match="'bias' is float64"):
        net.load_dict(arrays)
    with pytest.raises(mx.MXNetError, match="'bias' is a list"):
        net.load_dict(arrays | {"bias": [7, 8]})
    for owner in net, net.collect_params():
        owner.load_dict(arrays | {"epoch": 3}, ignore_extra=True, cast_dtype=True)
        arrays["weight"] += 1
    np.testing.assert_array_equal(net(mx.nd.ones((1, 3))).asnumpy(), [[16, 26]])
