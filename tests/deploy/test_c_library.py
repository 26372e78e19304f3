"""The C library, as `make install-capi` leaves it in `target/capi` or in $REMX_CAPI."""

import ctypes
import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PREFIX = Path(os.environ.get("REMX_CAPI", ROOT / "target/capi")).resolve()
NUMBER = re.compile(r"-?\d+\.\d+")

pytestmark = pytest.mark.skipif(not (PREFIX / "lib").exists(), reason="run `make install-capi PREFIX=target/capi`")


def build(source, folder):
    compiler = ["cc", "-std=c99"] if source.suffix == ".c" else ["c++", "-std=c++11", "-pthread"]
    flags = [f"-I{PREFIX}/include", f"-L{PREFIX}/lib", "-lmxnet"]
    if shutil.which("pkg-config"):
        environment = os.environ | {"PKG_CONFIG_PATH": f"{PREFIX}/lib/pkgconfig"}
        flags = subprocess.check_output(
            ["pkg-config", "--cflags", "--libs", "mxnet"], env=environment, text=True
        ).split()
    subprocess.run([*compiler, "-Wall", "-Wextra", "-Werror", source, *flags, "-o", folder / source.stem], check=True)
    return folder / source.stem


def run(folder, *command, library=PREFIX / "lib", **variables):
    environment = os.environ | {"LD_LIBRARY_PATH": str(library), **variables}
    done = subprocess.run(list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-500:] + done.stderr
    return done.stdout


def assert_same_text(actual, expected):
    assert NUMBER.sub("#", actual).splitlines() == NUMBER.sub("#", expected).splitlines()
    np.testing.assert_allclose(*(np.float64(NUMBER.findall(text)) for text in (actual, expected)), rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    return build(HERE / "tour.c", tmp_path_factory.mktemp("tour"))


def test_tour_prints_what_it_did_on_mxnet(tour, tmp_path):
    assert_same_text(run(tmp_path, tour), (HERE / "tour.txt").read_text())


@pytest.mark.skipif("MXNET_LIBRARY" not in os.environ, reason="$MXNET_LIBRARY names the folder of MXNet's libmxnet.so")
def test_the_same_program_runs_on_mxnet(tour, tmp_path):
    # MXNet makes predictors for several threads only with this engine, and a monitor misses the nodes that it fuses.
    settings = {"MXNET_ENGINE_TYPE": "NaiveEngine", "MXNET_SUBGRAPH_BACKEND": "NONE"}
    printed = run(tmp_path, tour, library=os.environ["MXNET_LIBRARY"], **settings)
    assert_same_text(printed, (HERE / "tour.txt").read_text())


@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs valgrind")
def test_tour_is_clean_under_valgrind(tour, tmp_path):
    options = "--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=definite,indirect"
    printed = run(tmp_path, "valgrind", *options, f"--suppressions={HERE}/valgrind.supp", tour, REMX_ALLOCATOR="system")
    assert_same_text(printed, (HERE / "tour.txt").read_text())


def test_examples_train_a_model_and_run_it(tmp_path):
    sources = "cpp/train_mlp.cpp", "cpp/predict_threads.cpp", "c/predict.c"
    train, threads, plain = (build(ROOT / "examples" / source, tmp_path) for source in sources)
    assert float(run(tmp_path, train, "spiral").split()[-1]) > 0.95
    files = "spiral-symbol.json", "spiral-0000.params"
    assert run(tmp_path, threads, *files, 64, 2).count("20 of 20 runs agree") == 4
    convolutional = ROOT / "tests/checkpoints/1.9.1/module_conv"
    shape = np.load(convolutional / "expected.npz")["input/data"].shape
    printed = run(convolutional, threads, "model-symbol.json", "model-0001.params", *shape)
    assert printed.count("20 of 20 runs agree") == 4

    weights, x = {name[4:]: x.asnumpy() for name, x in mx.nd.load(tmp_path / files[1]).items()}, np.ones(2)
    for layer in "hidden1", "hidden2", "scores":
        x = weights[f"{layer}_weight"] @ (x if layer == "hidden1" else x.clip(0)) + weights[f"{layer}_bias"]
    printed = run(tmp_path, plain, *files, 1, 1, 2).splitlines()[-1]
    np.testing.assert_allclose(np.float64(printed.split()), np.exp(x) / np.exp(x).sum(), rtol=1e-3, atol=1e-9)


def test_cpp_header(tmp_path):
    printed = run(tmp_path, build(HERE / "interface.cpp", tmp_path))
    lines = dict(line.split(": ", 1) for line in printed.splitlines())
    a, b = np.arange(1.0, 7).reshape(2, 3), np.array([[2.0, 4, 6], [1, 1, 1]])
    g, h = b / 2, (a - 3.5) / 2
    first_delta = np.sqrt(1e-5 / (0.1 * g**2 + 1e-5)) * g
    first_centred = -0.1 * g / np.sqrt(0.09 * g**2)
    mean, square = 0.09 * g + 0.1 * h, 0.09 * g**2 + 0.1 * h**2
    expected = {
        "arithmetic": (1 - a % 4) * b / 2 + a,
        "elements": [5, 4, 6, 3],
        "named inputs": b @ a.T,
        "by position": a.clip(2, 4.5),
        "a list": [a, b],
        "converted": [7, -3],
        "gradient": (2 * a - 3 / a**2) * b,
        "rows": a,
        "sgd": a - 0.1 * (1.9 * g + h),
        "signum": a - 0.1 * (np.sign(g) + np.sign(h)),
        "rmsprop": a + 1.9 * first_centred - 0.1 * h / np.sqrt(square - mean**2),
        "adam": a - 0.1 - 0.1 * mean / 0.19 / np.sqrt((0.999 * g**2 + h**2) / 1.999),
        "adagrad": a - 0.1 - 0.1 * h / np.hypot(g, h),
        "adadelta": a - first_delta - np.sqrt((0.1 * first_delta**2 + 1e-5) / (square + 1e-5)) * h,
    }
    for title, values in expected.items():
        actual = np.float64(lines[title].strip("[]").split(","))
        np.testing.assert_allclose(actual, np.ravel(values), rtol=1e-4, atol=1e-5, err_msg=title)
    for title, words in {
        "shapes": "(2, 3)",
        "outside": "outside",
        "gpu": "gpu(99)",
        "input": "no input 'image'",
    }.items():
        assert words in lines[title]


@pytest.fixture(scope="module")
def library():
    loaded = ctypes.CDLL(PREFIX / "lib/libmxnet.so")
    loaded.MXGetLastError.restype = ctypes.c_char_p
    return loaded


def declared():
    """The parameters of each function in the headers."""
    text = "".join(path.read_text() for path in (PREFIX / "include").glob("*/c_*.h"))
    return {name: parameters.split(",") for name, parameters in re.findall(r"^int (\w+)\(([^)]*)\);", text, re.M)}


def test_null_pointers_are_errors(library):
    functions = {
        name: parameters for name, parameters in declared().items() if re.search(r"\*|Handle", str(parameters))
    }
    assert len(functions) > 100
    for name, parameters in functions.items():
        status = getattr(library, name)(*[None] * len(parameters))
        # As with `free`, there is nothing wrong with freeing nothing. Nor is there with an empty list.
        if re.search("Free|Destroy|MarkVariables|SetProfilerConfig", name):
            assert status == 0, name
        elif re.search("Autograd(Backward|ComputeGradient)", name):
            assert status == -1 and b"nothing to differentiate" in library.MXGetLastError()
        else:
            assert status == -1 and re.fullmatch(rf"{name}: \w+ is a null pointer", library.MXGetLastError().decode())


def test_bad_arguments_name_their_cause(library):
    def refused(words, name, *arguments):
        assert getattr(library, name)(*arguments) == -1
        assert words in library.MXGetLastError().decode()

    array, out, size = ctypes.c_void_p(), ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t
    assert library.MXNDArrayCreate((ctypes.c_uint32 * 2)(2, 3), 2, 1, 0, 0, ctypes.byref(array)) == 0
    refused("not the handle of a Symbol", "MXSymbolCopy", array, out)
    refused("not the handle of a Predictor", "MXPredFree", array)
    refused("data is a null pointer", "MXNDArraySyncCopyFromCPU", array, None, size(6))
    refused("data is a null pointer", "MXNDArraySyncCopyToCPU", array, None, size(6))
    refused("size is 5, but shape (2, 3) has 6", "MXNDArraySyncCopyFromCPU", array, out, size(5))
    refused("from 1 to 3 does not fit", "MXNDArraySlice", array, 1, 3, out)
    refused("needs more elements", "MXNDArrayReshape", array, 1, (ctypes.c_int * 1)(7), out)
    refused("dims cannot have -1 items", "MXNDArrayReshape", array, -1, out, out)
    refused("shape is a null pointer", "MXNDArrayCreate", None, 2, 1, 0, 0, out)
    refused("too large", "MXNDArrayCreateEx64", (ctypes.c_int64 * 2)(1 << 40, 1 << 40), 2, 1, 0, 0, 0, out)
    refused("a length is -4", "MXNDArrayCreateEx64", (ctypes.c_int64 * 1)(-4), 1, 1, 0, 0, 0, out)
    refused("99 is not the code of a dtype", "MXNDArrayCreateEx", (ctypes.c_uint32 * 1)(1), 1, 1, 0, 0, 99, out)
    refused("args is a null pointer", "MXNDArraySave", b"unwritten", 1, (ctypes.c_void_p * 1)(), None)
    refused("name is not UTF-8", "MXSymbolCreateVariable", b"\xff", out)
    refused("only 'local', 'device' and 'nccl'", "MXKVStoreCreate", b"dist_sync", out)
    refused("gpu(99)", "MXGetGPUMemoryInformation64", 99, out, out)
    refused("gpu(99)", "MXRandomSeedContext", 1, 2, 99)
    refused("not the handle of a Profile", "MXProfileDurationStart", array)
    refused("state is 2", "MXSetProfilerState", 2)
    assert library.MXNDArrayFree(array) == 0


def test_the_profiler_saves_its_trace_when_it_stops(library, tmp_path):
    keys, values = ((ctypes.c_char_p * 1)(text) for text in (b"filename", bytes(tmp_path / "trace.json")))
    event, totals = ctypes.c_void_p(), ctypes.c_char_p()
    assert library.MXSetProfilerConfig(1, keys, values) == library.MXSetProfilerState(1) == 0
    assert library.MXProfileCreateEvent(b'a "quoted" step', ctypes.byref(event)) == 0
    assert library.MXProfileDurationStop(event) == -1 and b"not started" in library.MXGetLastError()
    assert library.MXProfileDurationStart(event) == library.MXProfileDurationStop(event) == 0
    assert library.MXSetProfilerState(0) == library.MXProfileDestroyHandle(event) == 0
    [found] = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (found["name"], found["ph"]) == ('a "quoted" step', "X")
    assert library.MXAggregateProfileStatsPrintEx(ctypes.byref(totals), 1, 1, 4, 0) == 0
    assert json.loads(totals.value)["Time"]["event"]['a "quoted" step']["Count"] == 1


def test_a_predictor_does_not_run_without_its_weights(library, tmp_path):
    mx.nd.save(tmp_path / "some.params", {"arg:fc_weight": mx.nd.ones((2, 3))})
    graph = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc").tojson().encode()
    weights, predictor, floats = (tmp_path / "some.params").read_bytes(), ctypes.c_void_p(), ctypes.c_float * 2
    shapes = 1, (ctypes.c_char_p * 1)(b"data"), (ctypes.c_uint32 * 2)(0, 2), (ctypes.c_uint32 * 2)(1, 3)
    assert library.MXPredCreate(graph, weights, len(weights), 1, 0, *shapes, ctypes.byref(predictor)) == 0
    assert library.MXPredForward(predictor) == -1
    assert b"'fc_bias' is not among the parameters" in library.MXGetLastError()
    assert library.MXPredSetInput(predictor, b"fc_bias", floats(4, 5), 2) == library.MXPredForward(predictor) == 0
    assert library.MXPredGetOutput(predictor, 0, output := floats(), 2) == library.MXPredFree(predictor) == 0
    assert list(output) == [4, 5]


def predictor_of(library, graph, folder, device=(1, 0)):
    """A predictor with no weights of the graph's, for `data` of shape (1, 2), or `None`."""
    mx.nd.save(folder / "other.params", {"arg:other": mx.nd.ones(1)})
    weights, predictor = (folder / "other.params").read_bytes(), ctypes.c_void_p()
    shapes = 1, (ctypes.c_char_p * 1)(b"data"), (ctypes.c_uint32 * 2)(0, 2), (ctypes.c_uint32 * 2)(1, 2)
    status = library.MXPredCreate(
        graph.tojson().encode(), weights, len(weights), *device, *shapes, ctypes.byref(predictor)
    )
    return predictor if status == 0 else None


@pytest.mark.parametrize(
    "use",
    [
        lambda x, w: x * w,
        lambda x, w: mx.sym.dot(x, w, transpose_b=True),
        lambda x, w: mx.sym.FullyConnected(x, w * 2, num_hidden=1, no_bias=True),
        lambda x, w: mx.sym.softmax_cross_entropy(x, w.sum(1)),
        lambda x, w: mx.sym.LinearRegressionOutput(x + w, w),
    ],
)
def test_a_missing_variable_is_noticed_wherever_it_is_read(library, use, tmp_path):
    predictor = predictor_of(library, use(mx.sym.var("data"), mx.sym.var("w", shape=(1, 2))), tmp_path)
    assert library.MXPredForward(predictor) == -1 and b"'w' is not among" in library.MXGetLastError()
    assert library.MXPredSetInput(predictor, b"w", (ctypes.c_float * 2)(), 2) == library.MXPredForward(predictor) == 0
    assert library.MXPredFree(predictor) == 0


def test_a_predictor_needs_no_label_and_keeps_to_its_device(library, tmp_path):
    graph = mx.sym.SoftmaxOutput(mx.sym.var("data"), mx.sym.var("answers", shape=(1, 1)).reshape(-1))
    predictor = predictor_of(library, graph, tmp_path, (3, 0))
    assert library.MXPredForward(predictor) == 0
    assert (
        library.MXPredGetOutput(predictor, 0, output := (ctypes.c_float * 2)(), 2) == library.MXPredFree(predictor) == 0
    )
    assert list(output) == [0.5, 0.5]
    assert not predictor_of(library, graph, tmp_path, (2, 99)) and b"gpu(99)" in library.MXGetLastError()


def test_an_output_lies_on_the_device_of_its_group(library):
    with mx.AttrScope(ctx_group="second"):
        graph = mx.sym.var("x") * 2
    symbol, x, executor = (ctypes.c_void_p() for _ in range(3))
    assert library.MXSymbolCreateFromJSON(graph.tojson().encode(), ctypes.byref(symbol)) == 0
    assert library.MXNDArrayCreate((ctypes.c_uint32 * 1)(2), 1, 1, 2, 0, ctypes.byref(x)) == 0
    integers, handles = ctypes.c_int * 2, ctypes.c_void_p * 1
    groups = 2, (ctypes.c_char_p * 2)(b"first", b"second"), integers(1, 1), integers(1, 2)
    arrays = 1, handles(x), handles(), integers(), 0, None
    assert library.MXExecutorBindEX(symbol, 1, 0, *groups, *arrays, None, ctypes.byref(executor)) == 0
    assert library.MXExecutorForward(executor, 0) == 0
    outputs, kind, number = ctypes.POINTER(ctypes.c_void_p)(), ctypes.c_int(), ctypes.c_int()
    assert library.MXExecutorOutputs(executor, ctypes.byref(ctypes.c_uint32()), ctypes.byref(outputs)) == 0
    output = ctypes.c_void_p(outputs[0])
    assert library.MXNDArrayGetContext(output, ctypes.byref(kind), ctypes.byref(number)) == 0
    assert (kind.value, number.value) == (1, 2)
    assert library.MXNDArrayFree(output) == library.MXNDArrayFree(x) == 0
    assert library.MXExecutorFree(executor) == library.MXSymbolFree(symbol) == 0


def test_the_kind_of_a_store_lives_with_it(library):
    stores, kinds = [ctypes.c_void_p() for _ in range(4)], [ctypes.c_char_p() for _ in range(4)]
    for store, kind, name in zip(stores, kinds, [b"local", b"device", b"device", b"local"], strict=True):
        assert library.MXKVStoreCreate(name, ctypes.byref(store)) == 0
        assert library.MXKVStoreGetType(store, ctypes.byref(kind)) == 0
    assert [kind.value for kind in kinds] == [b"local", b"device", b"device", b"local"]
    assert [library.MXKVStoreFree(store) for store in stores] == [0] * 4


def test_the_catalogue_of_operators_stays_valid(library):
    count, lists = ctypes.c_uint32(), [ctypes.c_void_p(), ctypes.c_void_p()]
    for found in lists:
        assert library.MXSymbolListAtomicSymbolCreators(ctypes.byref(count), ctypes.byref(found)) == 0
    assert lists[0].value == lists[1].value
    firsts, unused = [], ctypes.byref(ctypes.c_uint64())
    for name in b"Convolution", b"dot", b"where", b"take":
        creator, names = ctypes.c_void_p(), ctypes.POINTER(ctypes.c_void_p)()
        assert library.NNGetOpHandle(name, ctypes.byref(creator)) == 0
        assert library.MXSymbolGetAtomicSymbolInfo(creator, *[unused] * 3, ctypes.byref(names), *[unused] * 4) == 0
        firsts.append(names[0])
    assert list(map(ctypes.string_at, firsts)) == [b"data", b"lhs", b"condition", b"a"]


def test_numpy_shapes_for_one_thread_or_for_all(library):
    def state():
        flag, array, rank = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_int()
        assert library.MXIsNumpyShape(ctypes.byref(flag)) == library.MXNDArrayCreateNone(ctypes.byref(array)) == 0
        assert library.MXNDArrayGetShapeEx(array, ctypes.byref(rank), ctypes.byref(ctypes.c_void_p())) == 0
        assert library.MXNDArrayFree(array) == 0
        return flag.value, rank.value

    before, found = ctypes.c_int(), []
    with ThreadPoolExecutor(1) as other:
        for setting in 1, 2, 1, 0:
            assert library.MXSetIsNumpyShape(setting, ctypes.byref(before)) == 0
            found.append((before.value, state(), other.submit(state).result()))
    assert found == [(0, (1, -1), (0, 0)), (1, (2, -1), (2, -1)), (1, (2, -1), (2, -1)), (1, (0, 0), (0, 0))]


@pytest.mark.parametrize("role", ["Worker", "Server", "Scheduler"])
def test_the_role_of_a_process(library, role, monkeypatch):
    monkeypatch.setenv("DMLC_ROLE", role.lower())
    for asked in "Worker", "Server", "Scheduler":
        assert getattr(library, f"MXKVStoreIs{asked}Node")(ctypes.byref(answer := ctypes.c_int())) == 0
        assert answer.value == (asked == role)


def test_the_index_of_a_batch_lives_with_its_iterator(library, tmp_path):
    (tmp_path / "a.csv").write_text("1\n2\n3\n4\n")
    kinds, name = ctypes.POINTER(ctypes.c_void_p)(), ctypes.c_char_p()
    unused = ctypes.byref(ctypes.c_uint64())
    assert library.MXListDataIters(unused, ctypes.byref(kinds)) == 0
    kind = ctypes.c_void_p(kinds[0])
    assert library.MXDataIterGetIterInfo(kind, ctypes.byref(name), *[unused] * 5) == 0 and name.value == b"CSVIter"
    keys = (ctypes.c_char_p * 3)(b"data_csv", b"data_shape", b"batch_size")
    values = (ctypes.c_char_p * 3)(bytes(tmp_path / "a.csv"), b"(1,)", b"2")
    iterators, indices = [ctypes.c_void_p(), ctypes.c_void_p()], []
    for steps, iterator in enumerate(iterators, 1):
        assert library.MXDataIterCreateIter(kind, 3, keys, values, ctypes.byref(iterator)) == 0
        for _ in range(steps):
            assert library.MXDataIterNext(iterator, unused) == 0
        for _ in range(2):
            indices.append(ctypes.POINTER(ctypes.c_uint64)())
            assert library.MXDataIterGetIndex(iterator, ctypes.byref(indices[-1]), unused) == 0
    assert [index[:2] for index in indices] == [[0, 1], [0, 1], [2, 3], [2, 3]]
    assert [library.MXDataIterFree(iterator) for iterator in iterators] == [0, 0]


@pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")
def test_the_library_shares_its_build_with_the_extension():
    features = "--features=gpu" if mx._core.HAS_PORTABLE_GPU else "--features="

    def crates(package):
        command = "cargo", "tree", "--offline", "-p", package, "-e", "normal,build", "--prefix=none", "--format={p}|{f}"
        lines = subprocess.check_output([*command, features], cwd=ROOT, text=True).replace(" (*)", "").splitlines()
        return {tuple(line.split("|")) for line in lines}

    library, extension = crates("remx-capi"), crates("remx-python")
    # A crate that has other features here would be built again, and so would all that depends on it. The library may
    # have a second build of one, for its build script.
    assert {crate for crate in extension - library if crate[0] in dict(library)} == set()
