"""Where a wheel puts remx, and what `import mxnet` loads."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from wheel.wheelfile import WheelFile


def python(code, folder):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """A wheel in remx's layout, whose package only says whose it is."""
    folder = tmp_path_factory.mktemp("wheel")
    with WheelFile(folder / "remx-1-py3-none-any.whl", "w") as plain:
        plain.writestr("mxnet/__init__.py", "from .owner import NAME")
        plain.writestr("mxnet/owner.py", "NAME = 'remx'")
        plain.writestr("remx-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: remx\nVersion: 1\n")
        plain.writestr("remx-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    backend = runpy.run_path(str(Path(__file__).parents[1] / "wheels" / "backend.py"))
    return backend["relocate"](Path(plain.filename), tmp_path_factory.mktemp("relocated"))


def owner_of_mxnet(setup, folder):
    code = f"import site, sys; {setup}; import mxnet.owner; print(mxnet.NAME, mxnet.owner.NAME)"
    done = subprocess.run([sys.executable, "-I", "-S", "-c", code], cwd=folder, capture_output=True, text=True)
    return done.stdout.split() or done.stderr


def test_real_mxnet_can_be_installed_beside_remx(wheel, tmp_path):
    shutil.unpack_archive(wheel, tmp_path, "zip")
    (tmp_path / "mxnet").mkdir()
    (tmp_path / "mxnet" / "__init__.py").write_text("NAME = 'apache'")
    (tmp_path / "mxnet" / "owner.py").write_text("NAME = 'apache'")
    assert owner_of_mxnet("site.addsitedir('.')", tmp_path) == ["remx", "remx"]


def test_a_folder_whose_pth_files_are_not_read_serves_remx_too(wheel, tmp_path):
    shutil.unpack_archive(wheel, tmp_path, "zip")
    assert owner_of_mxnet("sys.path.append('.')", tmp_path) == ["remx", "remx"]


def test_importing_leaves_the_heavy_modules_for_their_first_use(tmp_path):
    loaded = python("import sys, mxnet; print(*sys.modules)", tmp_path).stdout.split()
    assert "mxnet.ndarray" in loaded
    assert not {"mxnet.gluon", "mxnet.module", "mxnet.numpy", "scipy", "requests", "tqdm"} & set(loaded)
