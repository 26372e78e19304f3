"""Submodules that are imported on their first use, which keeps `import mxnet` quick."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def submodules(
    package: str, otherwise: Callable[[str], Any] | None = None, /, **short_names: str
) -> Callable[[str], Any]:
    """A `__getattr__` for a package, which finds its submodules by their own or by shorter names."""

    def find(name: str) -> Any:
        full_name = f"{package}.{short_names.get(name, name)}"
        if not name.isidentifier() or importlib.util.find_spec(full_name) is None:
            if otherwise:
                return otherwise(name)
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        module = importlib.import_module(full_name)
        setattr(sys.modules[package], name, module)
        return module

    return find


def forwarded(module: str, package: Any) -> Callable[[str], Any]:
    """A `__getattr__` for a module that has the names of a package. Its files cannot be imported from there."""

    def find(name: str) -> Any:
        if name == "__path__":
            raise AttributeError(f"module '{module}' has no attribute '{name}'")
        return getattr(package, name)

    return find


def aliases(package: str, *own: str, **modules: Any) -> None:
    """Lets `import` find modules below a package where MXNet has them. Those in `own` stand for the package itself."""
    for name, module in (dict.fromkeys(own, sys.modules[package]) | modules).items():
        sys.modules[f"{package}.{name}"] = module
        setattr(sys.modules[package], name, module)


def standard_submodules(package: str, *names: str) -> None:
    """Lets `package.name` import a module of the standard library on its first use.

    MXNet imports these, so programs and libraries use them after `import package` alone.
    """

    def find(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        return importlib.import_module(f"{package}.{name}")

    def extend(module: ModuleType) -> None:
        vars(module).setdefault("__getattr__", find)

    if package in sys.modules:
        extend(sys.modules[package])
    else:
        sys.meta_path.insert(0, _AfterImport(package, extend))


class _AfterImport:
    """Calls a function on a module when the program imports that, which it may never do."""

    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._then = then

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name != self._name:
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is not None:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                # A zip file has one loader for all its modules.
                if module.__name__ == name:
                    self._then(module)

            spec.loader.exec_module = exec_module
        return spec
