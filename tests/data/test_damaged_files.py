"""A damaged file is refused at once, and a save changes nothing but its own file."""

import io
import os
import pickle
import struct
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from data.inputs import encoded, epochs, picture, records
from mxnet.base import MXNetError


def saved(arrays):
    mx.nd.save("a.params", arrays)
    return Path("a.params").read_bytes()


def one_array(*fields):
    return struct.pack("<3QI", 0x112, 0, 1, 0xF993FAC9) + b"".join(fields) + bytes(8)


def shape(*lens):
    return struct.pack(f"<I{len(lens)}q", len(lens), *lens)


def words(*numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def npy(header):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode()


def parameters():
    eye = mx.nd.eye(3)
    return saved({"csr": eye.tostype("csr"), "rows": eye.tostype("row_sparse"), "dense": eye})


def archive():
    np.savez_compressed(file := io.BytesIO(), a=np.eye(3), b=np.arange(4))
    return file.getvalue()


def read_records(path):
    return epochs(mx.io.ImageRecordIter(path_imgrec=path, data_shape=(3, 4, 4), batch_size=1))


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (parameters, mx.nd.load),
        (archive, mx.nd.load),
        (lambda: Path(records([picture(0, 4, 4)] * 2)).read_bytes(), read_records),
        (lambda: encoded(picture(), "JPEG"), mx.image.imread),
        (lambda: mx.sym.Pooling(mx.sym.var("x"), kernel=(2, 2)).tojson().encode(), mx.sym.load),
    ],
)
def test_changed_bytes_give_a_result_or_a_plain_error(make, read):
    whole, rng = np.frombuffer(make(), "uint8"), np.random.RandomState(0)
    for _ in range(300):
        changed = whole.copy()
        changed[rng.randint(len(whole), size=2)] = rng.choice([0, 1, 48, 127, 255, rng.randint(256)], 2)
        changed.tofile("changed")
        try:
            read("changed")
        except MXNetError as error:
            assert "worth reporting" not in str(error)


def test_zeros_in_place_of_any_end_of_a_checkpoint_are_noticed():
    whole = parameters()
    for length in range(len(whole)):
        with pytest.raises(MXNetError):
            mx.nd.load_frombuffer(whole[:length].ljust(len(whole), b"\0"))
    assert list(mx.nd.load_frombuffer(whole + b"\0")) == ["csr", "rows", "dense"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (struct.pack("<3Q", 0x112, 0, 2**60), "cut short"),
        (one_array(words(0), shape(2**40), words(1, 0, 0)), "4398046511104 more bytes"),
        (one_array(words(0), shape(2**40, 2**40), words(1, 0, 0)), "elements|large"),
        (one_array(words(0, 10**9)), "1000000000 dimensions"),
        (one_array(words(2), shape(0), shape(2**31, 1), words(1, 0, 0), *[words(6), shape(0)] * 2), "limit"),
        (one_array(words(1), shape(1), shape(2), words(1, 0, 0, 6), shape(1), words(0, 9, 0)), "row 9"),
        (npy("{'descr': '<f8', 'fortran_order': False, 'shape': (1099511627776,)}"), "cut short"),
        (npy("{'descr': '|O', 'fortran_order': False, 'shape': (1,)}"), "not numbers"),
        (npy("{'descr': '<f8', 'fortran_order': False, 'shape': (1099511627776, 1099511627776)}"), "elements|large"),
        (npy("{'descr': " + "[" * 1000), "not numbers"),
        (npy("{'descr': '<f8', 'shape': (1,)}"), "its header is"),
        (b"\x93NUMPY\2\0" + words(2**32 - 1), "header claims"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_claim_that_the_file_cannot_hold_is_refused(content, complaint):
    with pytest.raises(MXNetError, match=complaint):
        mx.nd.load_frombuffer(content)


def test_a_picture_that_claims_too_many_pixels_is_refused():
    with pytest.raises(MXNetError, match="20000x20000 pixels is outside the limits"):
        mx.image.imdecode(b"P6 20000 20000 255\n")


def test_deep_nesting_in_a_symbol_is_refused():
    with pytest.raises(MXNetError, match="recursion limit"):
        mx.sym.load_json('{"nodes": [{"subgraphs": [' * 10_000)


def test_numpys_orders_of_bytes_and_of_elements():
    values = np.asfortranarray(np.arange(24).reshape(2, 3, 4).astype(">i4"))
    np.savez_compressed("a.npz", values=values)
    np.testing.assert_array_equal(mx.nd.load("a.npz")["values"].asnumpy(), values)
    with zipfile.ZipFile("a.npz", "w") as other:
        other.writestr("notes.txt", "")
    with pytest.raises(MXNetError, match="holds no arrays"):
        mx.nd.load("a.npz")


def test_the_lengths_that_python_2_wrote():
    content = npy("{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L), }\n") + b"\7\5"
    assert mx.nd.load_frombuffer(content)[0].asnumpy().tolist() == [[7, 5]]


def test_a_device_or_a_pipe_without_a_writer_is_refused():
    os.mkfifo("pipe")

    def refuses(read):
        for path, words in (os.devnull, "not a regular file"), ("pipe", "no writer"):
            with pytest.raises(MXNetError, match=words):
                read(path)

    # They wait side by side.
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(refuses, [mx.nd.load, mx.image.imread, read_records]))


def test_optimizer_states_run_no_code():
    class Touch:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    with pytest.raises(MXNetError, match="mkdir"):
        mx.optimizer.get_updater(mx.optimizer.SGD()).set_states(pickle.dumps({0: Touch()}))
    assert not Path("ran").exists()


def test_a_save_follows_a_link_and_keeps_permissions():
    saved([])
    Path("a.params").chmod(0o640)
    Path("latest").symlink_to("a.params")
    mx.nd.save("latest", [mx.nd.arange(2)])
    assert mx.nd.load("a.params")[0].asnumpy().tolist() == [0, 1]
    assert (Path("a.params").stat().st_mode & 0o777, sorted(os.listdir())) == (0o640, ["a.params", "latest"])


def test_a_matrix_of_zeros_with_many_rows_is_a_small_file():
    kinds, parts = words(1, 0, 0), words(6) + shape(0)
    loaded = mx.nd.load_frombuffer(one_array(words(2), shape(0), shape(1 << 26, 3), kinds, parts, parts))[0]
    assert (loaded.stype, loaded.shape, loaded.data.size) == ("csr", (1 << 26, 3), 0)
    assert loaded[-2:].asnumpy().tolist() == [[0, 0, 0]] * 2
