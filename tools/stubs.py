"""Writes the type stubs of the modules whose names are made at run time, most of them from the operator registry.

With `--check` it writes nothing, and fails if a stub is stale.
"""

import importlib
import inspect
import pkgutil
import sys
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mxnet as mx
from mxnet import _core
from mxnet._internal.registry import operator

PACKAGE = Path(__file__).parents[1] / "python" / "mxnet"

#: Each module below `mxnet`, and the class of what its functions take and give.
MODULES = {
    "": "Any",
    **{f"ndarray{part}": "NDArray" for part in ("", ".contrib", ".image", ".linalg", ".random")},
    **{f"symbol{part}": "Symbol" for part in ("", ".contrib", ".image", ".linalg", ".random", ".sparse")},
    **dict.fromkeys(["numpy", "numpy.linalg", "numpy.random", "numpy_extension"], "ndarray"),
}
HOMES = {"NDArray": "mxnet.ndarray.ndarray", "Symbol": "mxnet.symbol.symbol", "ndarray": "mxnet.numpy"}

#: A function that serves arrays and symbols is annotated `-> Any`, and gives the module's class, except for these.
NOT_ONE_ARRAY = """
    atleast_1d atleast_2d atleast_3d cond diag_indices_from dtype foreach histogram item load load_frombuffer nonzero qr
    to_dlpack_for_read to_dlpack_for_write tolist unique unravel_index while_loop __iter__
"""

#: What `mx.np` takes from NumPy as it is, so that editors offer it.
FROM_NUMPY = """
    dtype e euler_gamma finfo float16 float32 float64 iinfo inf int8 int16 int32 int64 pi uint8 uint16 uint32 uint64
"""

#: How the registry describes an attribute's values, its type, and a value with which the operator can be tried.
ATTRIBUTES = [
    ("a tuple, with each item a number", "Floats", (1,)),
    ("a tuple, with each item a tuple", "Any", ((1, 1),)),
    ("a tuple, with each item an integer, start", "Any", (1,)),
    ("a tuple", "Ints", (1, 1)),
    ("an integer", "Int", 2),
    ("a number", "Float", 1),
    ("True or False", "Bool", False),
    ("a context", "Context", None),
    ("a dtype", "Any", "float32"),
    ("one of", "str", None),
    ("text", "str", ""),
    ("", "Any", None),
]

HEADER = """\
# Written by `make stubs`. Do not edit.
# fmt: off
# ruff: noqa
# mypy: ignore-errors
"""


def attribute_type(values: str) -> tuple[str, Any]:
    """The type of an attribute, and one value of it."""
    kind, sample = next((kind, sample) for start, kind, sample in ATTRIBUTES if values.startswith(start))
    return kind, values.split("'")[1] if values.startswith("one of") else sample


def output_count(function: Any) -> int | None:
    """How many outputs an operator has with its default attributes, or `None` if only a real call can tell."""
    required = {name: attribute_type(values)[1] for name, values, default, _ in function.attributes if default is None}
    inputs = [mx.sym.var("a"), mx.sym.var("b")] if any(is_list for _, is_list in function.inputs) else []
    try:
        return len(operator(function.operator, True)(*inputs, **required))
    except mx.MXNetError:
        return None


def define(name: str, parameters: list[str], result: str, doc: str | None) -> str:
    """A function on one line, with the first paragraph of its docstring."""
    summary = " ".join((doc or "").strip().split("\n\n")[0].split()).replace("\\", "\\\\").replace('"', "'")
    body = f'"""{summary}"""' if summary else "..."
    return f"def {name}({', '.join(parameters)}) -> {result}: {body}"


def submodules(module: Any) -> dict[str, str]:
    """The public modules in a package, by their own names and by shorter ones."""
    found = {info.name: info.name for info in pkgutil.iter_modules(getattr(module, "__path__", []))}
    found = {name: own for name, own in found.items() if not name.startswith("_")}
    if inspect.isfunction(finder := vars(module).get("__getattr__")):
        found |= inspect.getclosurevars(finder).nonlocals.get("short_names", {})
    by_module = {f"{module.__name__}.{own}": own for own in found.values()}
    modules = {name: value for name, value in vars(module).items() if inspect.ismodule(value) and name[0] != "_"}
    return found | {name: by_module[value.__name__] for name, value in modules.items() if value.__name__ in by_module}


class Stub:
    """The text of one stub, in which `array` names the class that functions take and give."""

    def __init__(self, array: str) -> None:
        self.array = array
        self.imports: dict[str, set[str]] = {}
        self.lines: list[str] = []

    def use(self, module: str, name: str) -> str:
        """Imports a name for the stub's own use."""
        self.imports.setdefault(module, set()).add(name)
        return name

    def export(self, module: str, name: str) -> None:
        """Imports a name for the stub's users."""
        self.use(module, f"{name} as {name}")

    def spell(self, hint: Any) -> str:
        """An annotation as text, in the same way on every release of Python."""
        origin, args = typing.get_origin(hint), typing.get_args(hint)
        if origin in (types.UnionType, typing.Union):
            return " | ".join(map(self.spell, args))
        if origin is not None and isinstance(origin, type):
            return f"{self.spell(origin)}[{', '.join(map(self.spell, args))}]"
        if isinstance(hint, list):
            return f"[{', '.join(map(self.spell, hint))}]"
        if hint is None or hint is type(None) or hint is Ellipsis:
            return "..." if hint is Ellipsis else "None"
        if not isinstance(hint, type) or hint is inspect.Parameter.empty:
            return "Any"
        if hint.__module__ == "builtins" or hint is Any:
            return hint.__name__
        if hint.__module__ == "numpy":
            return self.use("numpy", f"{hint.__name__} as _np_{hint.__name__}").split()[-1]
        return self.use(hint.__module__, hint.__name__)

    def operator(self, name: str, function: Any, synonyms: dict[str, str], is_method: bool = False) -> str:
        """An operator, with no keyword but those that it takes."""
        array = self.array
        count = output_count(function)
        has_list = any(is_list for _, is_list in function.inputs)
        parameters = (
            [f"*data: {array}"] if has_list else [f"{port}: {array} | None = ..." for port, _ in function.inputs]
        )
        for key, values, default, _ in function.attributes:
            kind = attribute_type(values)[0]
            if kind == "Context":
                kind = f"{self.spell(mx.Context)} | str"
            elif kind not in ("Any", "str"):
                self.use("mxnet._internal.hints", kind)
            may_be_none = kind != "Any" and (values.endswith("or None") or default == "")
            parameters.append(f"{key}: {kind}{' | None' * may_be_none} = ...")
        parameters += [] if function.symbolic else ["out: Any = ..."]
        parameters.append("name: str | None = ...")
        parameters += [f"{key}: {array} | None = ..." for key in synonyms]
        if has_list and count is None:
            parameters.append("**kwargs: Any")
        elif function.symbolic:
            options = self.use("mxnet._internal.hints", "NodeOptions")
            parameters.append(f"**kwargs: {self.use('typing', 'Unpack')}[{options}]")
        result = array if function.symbolic or count == 1 else f"list[{array}]" if count else "Any"
        return define(name, ["self", *parameters[1:]] if is_method else parameters, result, function.summary)

    def function(self, name: str, function: Any, is_method: bool = False) -> str:
        """A function that is written in Python."""
        signature = inspect.signature(function)
        found = dict(signature.parameters)
        # A decorator may add a keyword, as `takes_device` does.
        outer = inspect.signature(function, follow_wrapped=False).parameters.values()
        found |= {each.name: each for each in outer if each.kind == each.KEYWORD_ONLY}
        ordered = sorted(found.values(), key=lambda each: each.kind)
        parameters: list[str] = []
        for each in ordered:
            if each.kind == each.KEYWORD_ONLY and not any(text.startswith("*") for text in parameters):
                parameters.append("*")
            stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")  # type: ignore[call-overload]
            default = "" if each.default is each.empty else " = ..."
            if each.default is None or isinstance(each.default, int | float | str):
                default = f" = {each.default!r}"
            parameters.append(f"{stars}{each.name}: {self.spell(each.annotation)}{default}")
        if is_method and not parameters[0].startswith("*"):
            parameters[0] = "self"
        result = self.spell(signature.return_annotation)
        if result == "Any" and name not in NOT_ONE_ARRAY.split():
            result = self.array
        return define(name, parameters, result, function.__doc__)

    def member(self, name: str, value: Any) -> None:
        """Adds one of a module's names."""
        wrapped = getattr(value, "__wrapped__", value)
        home = getattr(value, "__module__", None) or ""
        if isinstance(wrapped, _core.Function):
            synonyms = {} if wrapped is value else inspect.getclosurevars(value).nonlocals["synonyms"]
            self.lines.append(self.operator(name, wrapped, synonyms))
        elif value is mx.np.ndarray:
            self.numpy_array()
        elif isinstance(value, type) or (self.array == "Any" and callable(value)):
            self.export(home, value.__name__)
            self.lines += [f"{name} = {value.__name__}"] * (name != value.__name__)
        elif inspect.isfunction(value) or inspect.ismethod(value):
            self.lines.append(self.function(name, value))
        else:
            self.lines.append(
                f"{name}: {self.spell(type(value)) if isinstance(value, int | float | str | None) else 'Any'}"
            )

    def numpy_array(self) -> None:
        """Adds the class of `mx.np`, most of whose methods are assigned."""
        cls = mx.np.ndarray
        self.lines.append(f"class ndarray({self.use(HOMES['NDArray'], 'NDArray')}):")
        for name, value in sorted({**vars(cls.__mro__[1]), **vars(cls)}.items()):
            if name in ("__init_subclass__", "__hash__") or (name[0] == "_" and name[1] != "_"):
                continue
            if inspect.isfunction(value):
                self.lines.append(f"    {self.function(name, value, is_method=True)}")
            elif isinstance(value, property) and value.__doc__:
                self.lines += ["    @property", f"    {self.function(name, value.fget, is_method=True)}"]

    def text(self) -> str:
        """The whole stub."""
        self.use("typing", "Any")
        imports = [f"from {home} import {', '.join(sorted(names))}" for home, names in sorted(self.imports.items())]
        return HEADER + "\n".join([*imports, *self.lines]) + "\n"


def is_own(module: Any, name: str, value: Any) -> bool:
    """Whether a module offers a name, and does not only import it to do its work."""
    if name in ("__version__", "__remx_version__") or name in getattr(module, "__all__", ()):
        return not inspect.ismodule(value)
    if name.startswith("__") or inspect.ismodule(value):
        return False
    home = getattr(value, "__module__", None)
    if hasattr(module, "__path__"):
        return not name.startswith("_") and home != "typing" and name not in ("NAMES", "flexible")
    return home == module.__name__ or (isinstance(value, type) and issubclass(value, Exception))


def module_stub(module: Any, array: str) -> str:
    """The stub of a module."""
    stub = Stub(array)
    inner = submodules(module)
    for name, own in sorted(inner.items()):
        stub.export(".", own)
        stub.lines += [f"{name} = {own}"] * (name != own)
    first_names: dict[Any, str] = {}
    for name in dir(module):
        value = getattr(module, name)
        if name in inner or not is_own(module, name, value):
            continue
        # Aliases of one operator are different objects with the same text.
        identity = (
            (value.summary, str(value.inputs), str(value.attributes))
            if isinstance(value, _core.Function)
            else id(value)
        )
        first = first_names.setdefault(identity, name) if callable(value) else name
        if first == name:
            stub.member(name, value)
        else:
            stub.lines.append(f"{name} = {first}")
    if module is mx.np:
        for name in FROM_NUMPY.split():
            stub.export("numpy", name)
    if module in (mx.np, mx.np.linalg, mx.np.random) and "__getattr__" in vars(module):
        stub.lines.append('def __getattr__(name: str) -> Any: """A name that is left to NumPy."""')
    if array in HOMES:
        stub.use(HOMES[array], array)
    stub.imports.pop(module.__name__, None)
    for names in stub.imports.values():
        names -= {name for name in names if f"{name} as {name}" in names}
    return stub.text()


def methods_stub() -> str:
    """The bases, for type checkers alone, that give `NDArray` and `Symbol` the operators that are methods."""
    stub = Stub("Any")
    for cls, base in (mx.nd.NDArray, "Array"), (mx.sym.Symbol, "Symbol"):
        stub.array = stub.use(HOMES[cls.__name__], cls.__name__)
        stub.lines.append(f"class {base}Methods({stub.use('mxnet', '_core')}.{base}):")
        methods = sorted((name, value) for name, value in vars(cls).items() if isinstance(value, _core.Function))
        stub.lines += [f"    {stub.operator(name, value, {}, is_method=True)}" for name, value in methods]
    return stub.text()


def stubs() -> Iterator[tuple[Path, str]]:
    """Each stub's path and text."""
    for name, array in MODULES.items():
        module = importlib.import_module(f"mxnet.{name}".rstrip("."))
        parts = [*name.split("."), "__init__"] if hasattr(module, "__path__") else name.split(".")
        yield PACKAGE.joinpath(*parts).with_suffix(".pyi"), module_stub(module, array)
    yield PACKAGE / "_internal" / "operator_methods.pyi", methods_stub()


def main() -> None:
    """Writes or checks the stubs."""
    stale = {path: text for path, text in stubs() if not path.exists() or path.read_text(encoding="utf-8") != text}
    if stale and "--check" in sys.argv:
        sys.exit(
            f"These stubs are stale. Run `make stubs`: {', '.join(str(path.relative_to(PACKAGE)) for path in stale)}"
        )
    for path, text in stale.items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
