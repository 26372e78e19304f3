"""Where the C library is. The Python package does not use it, and `make install-capi` installs it apart."""

import contextlib
import os
import subprocess

from . import __version__

__all__ = ["__version__", "find_include_path", "find_lib_path"]


def find_lib_path(prefix: str = "libmxnet") -> list[str]:
    """The library's file, in a list. `MXNET_LIBRARY_PATH` names it, or else pkg-config finds it."""
    return [_find("MXNET_LIBRARY_PATH", "libdir", f"{prefix}.so")]


def find_include_path() -> str:
    """The folder of its headers. `MXNET_INCLUDE_PATH` names it, or else pkg-config finds it."""
    return _find("MXNET_INCLUDE_PATH", "includedir", "")


def _find(variable: str, folder: str, name: str) -> str:
    if path := os.environ.get(variable):
        if not os.path.exists(path):
            raise RuntimeError(f"{variable} is '{path}', which does not exist")
        return os.path.abspath(path)
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        command = "pkg-config", f"--variable={folder}", "mxnet"
        found = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        if os.path.exists(path := os.path.join(found.replace("\\ ", " "), name)):
            return path
    raise RuntimeError(
        "remx's C library is not part of its Python package, and pkg-config does not find it. "
        f"Run `make install-capi`, then set PKG_CONFIG_PATH or {variable}"
    )
