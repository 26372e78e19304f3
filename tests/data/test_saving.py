"""Saving to awkward places, by programs that end badly, and in the format that a name asks for."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
import safetensors.numpy
from mxnet import recordio
from mxnet.base import MXNetError

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD")

START = """
import multiprocessing, os, shutil, signal, sys
import mxnet as mx

def start():
    global writer
    writer = mx.recordio.MXIndexedRecordIO("out/a.idx", "out/a.rec", "w")

def write(key):
    writer.write_idx(key, b"new" * key)

def write_all():
    start()
    for key in range(3):
        write(key)
"""
OLD = {7: b"an old record", 8: b"and another"}
NEW = {key: b"new" * key for key in range(3)}

#: Makes the rename that `NTH` counts kill the process, or without it, makes each one fail with `ERRNO`.
RENAME = """
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
int renameat(int, const char *, int, const char *);
int rename(const char *from, const char *to) {
    static int count;
    if (!getenv("NTH")) return errno = atoi(getenv("ERRNO")), -1;
    if (++count == atoi(getenv("NTH"))) raise(SIGKILL);
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
"""


def run(script, **variables):
    command = [sys.executable, "-B", "-c", START + textwrap.dedent(script)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, env=os.environ | variables)


@pytest.fixture(scope="module")
def renames(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library = tmp_path_factory.mktemp("rename") / "rename.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=RENAME, text=True, check=True)
    return {"LD_PRELOAD": str(library)}


def write_old():
    Path("out").mkdir(exist_ok=True)
    with recordio.MXIndexedRecordIO("out/a.idx", "out/a.rec", "w") as writer:
        for key, record in OLD.items():
            writer.write_idx(key, record)


def found():
    reader = recordio.MXIndexedRecordIO("out/a.idx", "out/a.rec", "r")
    return {key: reader.read_idx(key) for key in reader.keys}


@pytest.mark.parametrize(
    "script",
    [
        "write_all()",
        "write_all(); os._exit(0)",
        "child = multiprocessing.get_context('fork').Process(target=write_all); child.start(); child.join()",
        "with multiprocessing.get_context('fork').Pool(1, start) as pool: pool.map(write, range(3))",
        "pool = multiprocessing.get_context('fork').Pool(1, start); pool.map(write, range(3))",
        "start(); write(0); os.fork() or os._exit(0); os.wait(); write(1); write(2)",
    ],
)
def test_a_program_that_ends_well_has_saved_its_records(script):
    write_old()
    done = run(script)
    assert (done.returncode, found()) == (0, NEW), done.stderr
    assert sorted(os.listdir("out")) == ["a.idx", "a.rec"]


@pytest.mark.parametrize("ending", ["os._exit(3)", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_a_program_that_is_cut_off_leaves_the_earlier_records(ending):
    write_old()
    assert run(f"write_all(); {ending}").returncode != 0
    assert found() == OLD


@pytest.mark.parametrize("ending", ["pass", "del writer", "sys.exit(0)", "os._exit(0)"])
def test_a_program_fails_if_its_records_cannot_be_saved(ending):
    write_old()
    done = run(f"write_all(); shutil.rmtree('out'); {ending}")
    assert done.returncode == 1
    assert "cannot save 'out/a.rec'" in done.stderr


def test_a_failure_that_was_handled_does_not_fail_the_program():
    write_old()
    done = run("write_all(); shutil.rmtree('out')\ntry: writer.close()\nexcept mx.MXNetError: print('handled')")
    assert (done.returncode, done.stdout, done.stderr) == (0, "handled\n", "")


@linux
def test_a_kill_at_any_rename_leaves_records_with_their_own_index(renames):
    outcomes = []
    while not outcomes or outcomes[-1][0] != 0:
        write_old()
        assert found() == OLD
        outcomes.append((run("write_all(); writer.close()", NTH=str(len(outcomes) + 1), **renames).returncode, found()))
    assert [records for _, records in outcomes] == [OLD] * (len(outcomes) - 2) + [NEW] * 2
    assert not list(Path("out").glob(".a.*"))


SAVE_ALL = "write_all(); writer.close(); mx.nd.save('out/a.params', [mx.nd.arange(3)])"


def assert_all_saved(done):
    assert (done.returncode, found()) == (0, NEW), done.stderr
    assert mx.nd.load("out/a.params")[0].asnumpy().tolist() == [0, 1, 2]
    assert sorted(os.listdir("out")) == ["a.idx", "a.params", "a.rec"]


@linux
@pytest.mark.parametrize("errno", [1, 16, 18, 38, 95], ids=os.strerror)
def test_a_mount_that_cannot_rename(renames, errno):
    write_old()
    assert_all_saved(run(SAVE_ALL, ERRNO=str(errno), **renames))


@linux
def test_a_rename_that_fails_leaves_the_earlier_files(renames):
    write_old()
    assert "cannot save" in run(SAVE_ALL, ERRNO="5", **renames).stderr
    assert (found(), sorted(os.listdir("out"))) == (OLD, ["a.idx", "a.rec"])


@linux
def test_writable_files_in_a_read_only_folder():
    write_old()
    mx.nd.save("out/a.params", [mx.nd.zeros(1000)])
    Path("out").chmod(0o555)
    # Root may write anywhere until it gives up its capabilities.
    give_up = "import ctypes; ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())"
    done = run(f"{give_up}\ntry: open('out/new', 'w')\nexcept PermissionError: {SAVE_ALL}")
    Path("out").chmod(0o755)
    assert_all_saved(done)


def test_a_chain_of_links_to_a_file_that_is_not_there_yet():
    Path("links").mkdir()
    Path("links/second").symlink_to("../a.params")
    Path("first").symlink_to("links/second")
    mx.nd.save("first", [mx.nd.arange(2)])
    assert Path("first").is_symlink() and Path("links/second").is_symlink()
    assert mx.nd.load("a.params")[0].asnumpy().tolist() == [0, 1]
    Path("loop").symlink_to("loop")
    with pytest.raises(MXNetError, match="symbolic links"):
        mx.nd.save("loop", [])


def test_a_hard_link_keeps_the_earlier_save():
    mx.nd.save("latest.params", [mx.nd.zeros(2)])
    os.link("latest.params", "best.params")
    mx.nd.save("latest.params", [mx.nd.ones(2)])
    assert mx.nd.load("best.params")[0].asnumpy().tolist() == [0, 0]
    assert mx.nd.load("latest.params")[0].asnumpy().tolist() == [1, 1]


def test_file_urls_for_arrays_and_symbols():
    url = f"file://{Path.cwd()}/"
    mx.model.save_checkpoint(url + "net", 1, mx.sym.relu(mx.sym.var("w")), {"w": mx.nd.arange(2)}, {})
    assert sorted(os.listdir()) == ["net-0001.params", "net-symbol.json"]
    graph, weights, _ = mx.model.load_checkpoint(url + "net", 1)
    assert graph.eval(**weights)[0].asnumpy().tolist() == [0, 1]
    mx.npx.save(url + "list", [mx.np.arange(2)])
    assert mx.npx.load(f"file://localhost{Path.cwd()}/list")[0].tolist() == [0, 1]


def test_a_symbol_with_the_terminator_of_a_c_string():
    text = mx.sym.relu(mx.sym.var("x")).tojson() + "\0"
    Path("a.json").write_text(text)
    assert mx.sym.load("a.json").list_arguments() == mx.sym.load_json(text).list_arguments() == ["x"]


def test_the_name_safetensors_gives_that_format():
    net = mx.gluon.nn.Dense(2, in_units=3, prefix="")
    net.initialize()
    arrays = {name: parameter.data() for name, parameter in net.collect_params().items()}
    numpy_arrays = {name: array.as_np_ndarray() for name, array in arrays.items()}
    for save in (
        net.save_parameters,
        net.collect_params().save,
        lambda path: mx.nd.save(path, arrays),
        lambda path: mx.npx.save(path, numpy_arrays),
    ):
        save("a.safetensors")
        np.testing.assert_equal(
            safetensors.numpy.load_file("a.safetensors"), {k: x.asnumpy() for k, x in arrays.items()}
        )
        net.load_parameters("a.safetensors")
        os.remove("a.safetensors")


def test_mxnets_format_under_the_name_safetensors_still_loads():
    mx.nd.save("a.params", {"w": mx.nd.arange(2)})
    os.rename("a.params", "a.safetensors")
    assert mx.nd.load("a.safetensors")["w"].asnumpy().tolist() == [0, 1]


def test_lists_and_sparse_arrays_come_back_from_safetensors():
    arrays = [mx.nd.full(1, number, dtype=["uint8", "float64"][number % 2]) for number in range(12)]
    arrays += [mx.nd.eye(3).tostype(kind) for kind in ("csr", "row_sparse")]
    mx.nd.save("a.safetensors", arrays)
    described = [
        [(x.stype, x.dtype, x.asnumpy().tolist()) for x in each] for each in (arrays, mx.nd.load("a.safetensors"))
    ]
    assert described[0] == described[1]


def test_a_sharded_safetensors_index():
    def load(**files):
        Path("model/a.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}, indent=2))
        return {name: x.asnumpy().tolist() for name, x in mx.nd.load("model/a.safetensors.index.json").items()}

    Path("model").mkdir()
    safetensors.numpy.save_file({"a": np.arange(2), "b": np.ones(1)}, "model/1.safetensors")
    safetensors.numpy.save_file({"c": np.zeros(1)}, "model/2.safetensors")
    assert load(a="1.safetensors", c="2.safetensors", b="1.safetensors") == {"a": [0, 1], "b": [1], "c": [0]}
    for file, complaint in {
        "2.safetensors": "lacks 'a'",
        "3": "shard '3'",
        "../model/1.safetensors": "own folder",
    }.items():
        with pytest.raises(MXNetError, match=complaint):
            load(a=file)
