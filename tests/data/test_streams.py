"""Pipes, and `s3://` and `hdfs://` paths. fsspec's file system in memory stands in for both stores."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from data.inputs import encoded, epochs, picture, records
from mxnet import gluon, recordio
from mxnet.base import MXNetError

fsspec = pytest.importorskip("fsspec")


@pytest.fixture(params=["s3", "hdfs"])
def store(request, monkeypatch):
    """A file system, with the URL of a folder in it as `root`."""

    class Store(fsspec.get_filesystem_class("memory")):
        protocol = request.param
        root = f"{protocol}://bucket/"
        cachable = False

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(str(path).removeprefix(f"{cls.protocol}://"))

    Store.store, Store.pseudo_dirs = {}, [""]
    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, request.param, Store)
    yield Store()
    assert not list(Path().glob(f"{request.param}:*")), "a URL was taken for a local path"


def test_a_checkpoint_and_its_states(store):
    net = gluon.nn.Dense(2, in_units=3)
    net.initialize()
    net.hybridize()
    trainer, x = gluon.Trainer(net.collect_params(), "adam"), mx.nd.ones((1, 3))
    with mx.autograd.record():
        y = net(x)
    y.backward()
    trainer.step(1)
    files = net.export(store.root + "net")
    trainer.save_states(store.root + "states")
    assert sorted(store.ls("bucket", detail=False)) == [
        f"/bucket/{name}" for name in ("net-0000.params", "net-symbol.json", "states")
    ]
    expected = net.weight.data().asnumpy().sum(1) + net.bias.data().asnumpy()
    np.testing.assert_allclose(gluon.SymbolBlock.imports(files[0], "data", files[1])(x).asnumpy()[0], expected, 1e-5)
    resumed = gluon.Trainer(net.collect_params(), "adam")
    resumed.load_states(store.root + "states")
    assert resumed.optimizer.num_update == 1


def test_the_formats_of_arrays(store):
    np.save("a.npy", np.arange(3))
    store.put_file("a.npy", "bucket/a.npy")
    assert mx.npx.load(store.root + "a.npy").tolist() == [0, 1, 2]
    mx.nd.save(store.root + "shard.safetensors", {"w": mx.nd.arange(2)})
    store.pipe("bucket/index.json", b'{"weight_map": {"w": "shard.safetensors"}}')
    for load in mx.nd.load, mx.npx.load:
        assert load(store.root + "index.json")["w"].asnumpy().tolist() == [0, 1]


def test_records_and_pictures(store):
    name = records([picture(0), picture(1)], name=store.root + "all")
    reader = recordio.MXIndexedRecordIO(store.root + "all.idx", name, "r")
    assert recordio.unpack(reader.read_idx(1))[1] == encoded(picture(1))
    batches = mx.io.ImageRecordIter(
        path_imgrec=name, path_imgidx=store.root + "all.idx", data_shape=(3, 20, 26), batch_size=2
    )
    np.testing.assert_array_equal(epochs(batches)[0][1].transpose(1, 2, 0), picture(1))
    store.pipe({"bucket/pictures/a.png": encoded(picture(2)), "bucket/a.lst": b"0\t4\ta.png\n"})
    np.testing.assert_array_equal(mx.image.imread(store.root + "pictures/a.png").asnumpy(), picture(2))
    listed = mx.image.ImageIter(1, (3, 20, 26), path_imglist=store.root + "a.lst", path_root=store.root + "pictures")
    np.testing.assert_array_equal(epochs(listed)[0][0].transpose(1, 2, 0), picture(2))
    with pytest.raises(MXNetError, match="not a regular file"):
        mx.nd._internal._cvimread(store.root + "pictures/a.png")


@pytest.mark.parametrize("names", ["{}rows", "{}rows/", "{}rows/*.csv", "{0}rows/a.csv;{0}rows/b.csv"])
def test_an_iterator_fetches_its_files_once(store, names):
    store.pipe({"bucket/rows/b.csv": b"3\n4\n", "bucket/rows/a.csv": b"1\n2\n", "bucket/rows/.hidden": b"9\n"})
    batches = mx.io.CSVIter(data_csv=names.format(store.root), data_shape=(1,), batch_size=2)
    store.rm("bucket", recursive=True)
    assert epochs(batches, 2)[0].ravel().tolist() == [1, 2, 3, 4] * 2


def test_failures_name_their_cause_and_lose_nothing(store, monkeypatch):
    url = store.root + "a.params"
    for read in mx.nd.load, mx.sym.load, lambda url: mx.io.CSVIter(data_csv=url, data_shape=(1,), batch_size=1):
        with pytest.raises(MXNetError, match=r"bucket/a\.params.*no such file"):
            read(url)
    mx.nd.save(url, [mx.nd.ones(1)])
    with pytest.raises(KeyError), recordio.MXRecordIO(url, "w") as writer:
        writer.write(b"unfinished")
        raise KeyError

    def fail(self, source, target):
        # S3 shows no object until it is whole, but HDFS does.
        if self.protocol == "hdfs":
            self.pipe(target, b"half")
        raise OSError("the quota is used up")

    monkeypatch.setattr(type(store), "put_file", fail)
    with pytest.raises(MXNetError, match=r"cannot save.*quota"):
        mx.nd.save(url, [mx.nd.zeros(1)])
    assert store.find("bucket") == ["/bucket/a.params"] and mx.nd.load(url)[0].asscalar() == 1
    with pytest.raises(MXNetError, match="chain"):
        mx.nd.load(url + "::memory://a")
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(MXNetError, match=rf"pip install .remx\[{store.protocol}\]"):
        recordio.MXRecordIO(url, "w")


def piped(content):
    """The path of a pipe whose writer has sent a little and gone."""
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    return f"/dev/fd/{reading}"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/fd")
def test_every_reader_takes_a_pipe():
    np.save("a.npy", np.arange(3))
    assert mx.npx.load(piped(Path("a.npy").read_bytes())).tolist() == [0, 1, 2]
    assert mx.sym.load(piped(mx.sym.var("x").tojson().encode())).name == "x"
    np.testing.assert_array_equal(mx.image.imread(piped(encoded(picture()))).asnumpy(), picture())
    reader = recordio.MXRecordIO(piped(Path(records([b"content"])).read_bytes()), "r")
    assert recordio.unpack(reader.read())[1] == b"content"
    batches = mx.io.CSVIter(data_csv=piped(b"1\n2\n"), label_csv=piped(b"5\n6\n"), data_shape=(1,), batch_size=1)
    assert [part.ravel().tolist() for part in epochs(batches, 2)[:2]] == [[1, 2, 1, 2], [5, 6, 5, 6]]


def test_a_named_pipe_carries_more_than_it_holds():
    os.mkfifo("pipe")
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(mx.nd.save, "pipe", [mx.nd.arange(100_000)])
        np.testing.assert_array_equal(mx.nd.load("pipe")[0].asnumpy(), np.arange(100_000))
        saving.result()
