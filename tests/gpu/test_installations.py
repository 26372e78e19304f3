"""What is missing or too old is named, with its remedy. The CPU works all the same."""

import re
import shutil

import pytest
from gpu import standin
from gpu.helpers import needs_standin, run_script

pytestmark = needs_standin

SCRIPT = """
    print(mx.context.num_gpus())
    try:
        x = mx.nd.ones((1, 1, 4, 4), mx.gpu())
        mx.nd.Convolution(mx.nd.dot(x, x[0, 0]), x, kernel=(4, 4), num_filter=1, no_bias=True).wait_to_read()
        print("works")
    except mx.MXNetError as error:
        print(error)
    assert mx.nd.ones(3).sum().asscalar() == 3
"""
WHEELS = re.escape('pip install --upgrade "remx[cuda]"')


def outcome(**variables):
    count, message = run_script(SCRIPT, REMX_GPU_ALLOW_SOFTWARE="", **variables).splitlines()
    return int(count), message


@pytest.mark.parametrize(
    ("library", "title"), [("libnvrtc.so.12", "NVRTC"), ("libcublasLt.so.12", "cuBLASLt"), ("libcudnn.so.9", "cuDNN")]
)
def test_a_missing_library(library, title, tmp_path):
    count, message = outcome(REMX_CUDA_PATH=str(standin.without(tmp_path, library)))
    assert count == 2
    assert re.search(rf"gpu\(0\).*{title} \({library}\) was not found in .*{tmp_path}.*{WHEELS}", message)


def test_a_missing_driver(tmp_path):
    count, message = outcome(REMX_CUDA_PATH=str(standin.without(tmp_path, "libcuda.so.1")))
    assert count == 0
    assert re.search(r"no GPU was found.*driver \(libcuda.so.1\) was not found.*ubuntu-drivers install", message)


def test_a_damaged_library_and_one_that_lacks_a_function(tmp_path):
    folder = standin.without(tmp_path, "libcudnn.so.9")
    (folder / "libcudnn.so.9").write_text("cut short")
    assert re.search(
        rf"cuDNN at {folder}/libcudnn.so.9 did not load \(.*short\).*{WHEELS}", outcome(REMX_CUDA_PATH=str(folder))[1]
    )
    shutil.copy(folder / "libnvrtc.so.12", folder / "libcudnn.so.9")
    assert re.search(rf"cuDNN at .* is too old: it lacks cudnnCreate.*{WHEELS}", outcome(REMX_CUDA_PATH=str(folder))[1])


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"CUDA_STANDIN_DRIVER_VERSION": "11080"}, r"is for CUDA 11\.8, .* need 12\.0 .*ubuntu-drivers install"),
        (
            {"CUDA_STANDIN_COMPUTE_CAPABILITY": "6.1"},
            r"stand-in.*capability is 6\.1, .*7\.0.*pip install .*features gpu",
        ),
        ({"CUDA_STANDIN_POOLS": "0"}, r"no stream-ordered allocator.*pip install"),
        ({"MXNET_GPU_MEM_POOL_RESERVE": "5%"}, r"MXNET_GPU_MEM_POOL_RESERVE is '5%', but needs to be a percentage"),
        ({"CUDA_STANDIN_COMPUTE_CAPABILITY": "13.5"}, "works"),
    ],
)
def test_a_card_that_cannot_be_used_is_counted_and_says_why(variables, message):
    count, said = outcome(**variables)
    assert count == 2 and re.search(message, said), said


@pytest.mark.parametrize("visible", ["", "-1", "7"])
def test_hidden_cards_leave_no_gpu_not_even_through_vulkan(visible):
    variables = {"CUDA_VISIBLE_DEVICES": visible, "REMX_GPU_ALLOW_SOFTWARE": "1", "REMX_GPU_BACKEND": ""}
    count, message = run_script(SCRIPT, **variables).splitlines()
    assert count == "0" and f"CUDA_VISIBLE_DEVICES is '{visible}', which names no card" in message


def test_the_wheels_are_found_beside_the_package(tmp_path):
    """The driver is on the library path, and the rest only where pip puts them."""
    (system := tmp_path / "system").mkdir()
    (system / "libcuda.so.1").symlink_to(standin.build() / "libcuda.so.1")
    for wheel, library in [
        ("cuda_nvrtc", "libnvrtc.so.12"),
        ("cublas", "libcublasLt.so.12"),
        ("cudnn", "libcudnn.so.9"),
    ]:
        (folder := tmp_path / "nvidia" / wheel / "lib").mkdir(parents=True)
        (folder / library).symlink_to(standin.build() / library)
    found = outcome(REMX_CUDA_PATH="", LD_LIBRARY_PATH=str(system), first_on_path=tmp_path)
    assert found == (2, "works")


def test_kernels_are_kept_on_disk_for_the_next_process(tmp_path):
    script = """
        from gpu import standin
        print(mx.nd.ones(5, mx.gpu()).exp().sum().asscalar() > 13, standin.counters()["nvrtc_compilations"] > 0)
    """
    assert [run_script(script, MXNET_HOME=str(tmp_path)) for _ in range(2)] == ["True True\n", "True False\n"]
    for path in (tmp_path / "kernels").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert run_script(script, MXNET_HOME=str(tmp_path)) == "True True\n"
    (tmp_path / "file").touch()
    assert run_script(script, MXNET_HOME=str(tmp_path / "file")) == "True True\n"


def test_a_card_that_others_have_filled_frees_the_cache_and_tries_again():
    script = """
        import ctypes, os
        x = mx.nd.ones(5 << 20, mx.gpu())
        driver = ctypes.CDLL(os.environ["REMX_CUDA_PATH"] + "/libcuda.so.1")
        context, address = ctypes.c_void_p(), ctypes.c_uint64()
        free, total = mx.context.gpu_memory_info()
        assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == driver.cuCtxSetCurrent(context) == 0
        assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(free - (8 << 20))) == 0
        print(total >> 20, mx.context.gpu_memory_info()[0] >> 20)
        del x
        y = mx.nd.ones(6 << 20, mx.gpu())
        try:
            y + 1
        except MemoryError as error:
            print(error)
        print(y[:9].sum().asscalar())
    """
    sizes, error, total = run_script(script, CUDA_STANDIN_MEMORY=str(256 << 20)).splitlines()
    assert sizes == "256 8" and total == "9.0"
    assert re.search(r"gpu\(0\): out of memory: 25165824 bytes were asked for, and \d+ of \d+ .* has \d+ free", error)


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_fault_on_the_card_raises_at_every_later_read(hybridized):
    script = f"""
        import os
        from gpu import standin
        net = mx.gluon.nn.HybridLambda(lambda F, x: x.exp().sum(0).softmax())
        net.hybridize({hybridized})
        x = mx.nd.ones((3, 4), mx.gpu())
        for _ in range(4):
            earlier = net(x)
        standin.inject("kernel_fault")
        for read in (lambda: net(x).asnumpy(), earlier.asnumpy, x.wait_to_read, mx.nd.waitall):
            try:
                print(read())
            except mx.MXNetError as error:
                print(*str(error).splitlines())
        print(mx.nd.ones(2, mx.gpu(1)).sum().asscalar(), flush=True)
        os._exit(0)
    """
    *errors, other = run_script(script).splitlines()
    assert len(errors) == 4 and all(re.search(r"gpu\(0\).*status 700", error) for error in errors), errors
    assert other == "2.0"
