"""The build backend: maturin's, but for where a wheel puts the package.

pip installs Apache MXNet for any library that requires `mxnet`, and lets it overwrite another distribution's files.
So a wheel holds remx's package in `_remx/mxnet`, and the files in `root` serve it under its name.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def build_wheel(
    wheel_directory: str, config_settings: Mapping[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch, maturin.build_wheel(scratch, config_settings, metadata_directory))
        return relocate(built, Path(wheel_directory)).name


def relocate(wheel: Path, destination: Path) -> Path:
    """Writes a copy of a wheel to a folder, with its package moved out of Apache MXNet's way."""
    with tempfile.TemporaryDirectory() as scratch:
        _wheel_tool("unpack", wheel, "--dest", scratch)
        [tree] = Path(scratch).iterdir()
        shutil.copytree(
            Path(__file__).with_name("root"), tree, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__")
        )
        (tree / "mxnet").rename(tree / "_remx" / "mxnet")
        _wheel_tool("pack", tree, "--dest-dir", scratch)
        [packed] = Path(scratch).glob("*.whl")
        return Path(shutil.copy(packed, destination))


def _wheel_tool(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "wheel", *arguments], check=True)
