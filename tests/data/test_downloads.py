"""Downloads, from a server on the loopback address."""

import gzip
import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon.data.vision import CIFAR10, MNIST
from mxnet.gluon.model_zoo import model_store
from mxnet.gluon.utils import download


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if (body := self.server.files.get(self.path)) is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if len(self.server.asked) <= self.server.cuts else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """Serves its `files`, of which the first `cuts` replies stop halfway."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(files={}, asked=[], cuts=0, pauses=[], url=f"http://127.0.0.1:{server.server_port}")
        for name, value in {"MXNET_GLUON_REPO": server.url, "MXNET_HOME": "home", "no_proxy": "*"}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("mxnet.gluon._download.time", SimpleNamespace(sleep=server.pauses.append))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def sha1(data):
    return hashlib.sha1(data).hexdigest()


def files():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file())


def test_a_broken_transfer_is_tried_again_and_a_good_file_is_kept(server, capsys):
    server.files["/a.bin"], server.cuts = b"contents", 2
    for _ in range(2):
        assert Path(download(f"{server.url}/a.bin", sha1_hash=sha1(b"contents"))).read_bytes() == b"contents"
    assert (len(server.asked), files()) == (3, ["a.bin"])
    assert "a.bin: 100%" in capsys.readouterr().err


def test_a_download_follows_a_dangling_link(server):
    server.files["/a"] = b"contents"
    Path("link").symlink_to("stored")
    assert download(f"{server.url}/a", "link") == "link"
    assert (Path("link").is_symlink(), Path("stored").read_bytes()) == (True, b"contents")


def test_the_pause_between_attempts_grows(server):
    server.files["/a"], server.cuts = b"contents", 9
    with pytest.raises(OSError, match="cannot download"):
        mx.test_utils.download(f"{server.url}/a", retries=4)
    assert (len(server.asked), server.pauses) == (4, [0.5, 1, 2])


@pytest.mark.parametrize(
    "fetch",
    ["get_mnist()", "get_mnist_pkl()", "get_mnist_ubyte()", "get_cifar10()", "download_model('imagenet1k-resnet-18')"],
)
def test_the_examples_data_is_asked_for_over_https(fetch, monkeypatch):
    def refuse(url, *_, **__):
        raise LookupError(url)

    monkeypatch.setattr(mx.gluon.utils, "download", refuse)
    with pytest.raises(LookupError, match=r"^https://"):
        eval(f"mx.test_utils.{fetch}")


@pytest.mark.parametrize(
    ("name", "cuts", "complaint"), [("a", 9, "Incomplete|only"), ("a", 0, "SHA-1"), ("b", 0, "404")]
)
def test_a_failure_leaves_the_old_file(server, name, cuts, complaint):
    server.files["/a"], server.cuts = b"contents", cuts
    Path("kept").write_text("old")
    with pytest.raises(OSError, match=f"cannot download {server.url}/{name}.*({complaint})"):
        download(f"{server.url}/{name}", "kept", sha1_hash=sha1(b"other"), retries=2)
    assert (files(), Path("kept").read_text()) == (["kept"], "old")


def test_pretrained_weights_land_where_mxnet_keeps_them(server, monkeypatch):
    net = mx.gluon.model_zoo.vision.mobilenet0_25()
    net.initialize()
    x = mx.nd.ones((1, 3, 32, 32))
    expected = net(x).asnumpy()
    net.save_parameters("own")
    monkeypatch.setitem(model_store._model_sha1, "mobilenet0.25", digest := sha1(Path("own").read_bytes()))
    stem = f"mobilenet0.25-{digest[:8]}"
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.write("own", f"{stem}.params")
        archive.writestr("../../outside", "")
    server.files[f"/gluon/models/{stem}.zip"] = packed.getvalue()
    for _ in range(2):
        np.testing.assert_array_equal(mx.gluon.model_zoo.vision.mobilenet0_25(pretrained=True)(x).asnumpy(), expected)
    assert (len(server.asked), files()) == (1, [f"home/models/{stem}.params", "own"])


def test_weights_that_cannot_be_fetched_say_where_they_go(server):
    with pytest.raises(OSError, match=r"404.*put the alexnet-44335d1f.params that it holds in 'home.models'"):
        model_store.get_model_file("alexnet")


def test_mnist(server, monkeypatch):
    pixels = np.arange(2 * 784).astype("uint8")
    contents = map(gzip.compress, [bytes(16) + pixels.tobytes(), bytes(8) + b"\7\2"])
    served = dict(zip(["t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"], contents, strict=True))
    server.files = {f"/gluon/dataset/mnist/{name}": body for name, body in served.items()}
    monkeypatch.setattr(MNIST, "_test_files", {name: sha1(served[name]) for name in MNIST._test_files})
    x, label = MNIST(train=False)[1]
    np.testing.assert_equal((x.asnumpy(), label), (pixels[784:].reshape(28, 28, 1), 2))
    assert files() == [f"home/datasets/mnist/{name}" for name in served]


def test_cifar_comes_out_of_an_archive_whose_members_cannot_choose_their_place(server, monkeypatch):
    planes = np.arange(3072).astype("uint8").reshape(3, 32, 32)
    row = b"\4" + planes.tobytes()
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name in "../../../outside", "../../test_batch.bin":
            member = tarfile.TarInfo(name)
            member.size = len(row)
            archive.addfile(member, io.BytesIO(row))
    name = "cifar-10-binary.tar.gz"
    server.files[f"/gluon/dataset/cifar10/{name}"] = packed.getvalue()
    monkeypatch.setattr(CIFAR10, "_archive_file", (name, sha1(packed.getvalue())))
    monkeypatch.setattr(CIFAR10, "_test_files", {"test_batch.bin": sha1(row)})
    x, label = CIFAR10(train=False)[0]
    np.testing.assert_equal((x.asnumpy(), label), (planes.transpose(1, 2, 0), 4))
    assert files() == [f"home/datasets/cifar10/{file}" for file in [name, "test_batch.bin"]]
