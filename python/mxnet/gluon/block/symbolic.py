"""A block made from a finished graph."""

import os
from typing import Any

from ... import symbol
from ..._internal import defaults
from ...base import STORAGE_TYPES, MXNetError, dtype_code, mx_real_t
from ...symbol import Symbol
from .._kinds import as_kind, is_numpy
from ..parameter import ParameterDict
from .hybrid import HybridBlock, _first_tensor
from .nesting import _flatten, restore


def _declared_types(graph: Any, inputs: list) -> dict[str, Any]:
    """The type of each variable, if those that the inputs declare settle them all."""
    if any(variable.attr("__dtype__") is None for variable in inputs):
        return {}
    try:
        given = {variable.name: variable.infer_type()[0][0] for variable in inputs}
        arguments, _, states = graph.infer_type(**given)
    except MXNetError:
        return {}
    names = graph.list_arguments() + graph.list_auxiliary_states()
    return {} if arguments is None else dict(zip(names, arguments + states, strict=True))


class SymbolBlock(HybridBlock):
    """Runs a finished graph as a block. Its variables other than the inputs are parameters.

    Parameters
    ----------
    outputs
        The symbol to compute, or a list of them.
    inputs
        The variable that a call's argument stands for, or a list of them.
    params
        Existing parameters, which are used for the variables of their names.
    """

    @staticmethod
    def imports(
        symbol_file: str | os.PathLike,
        input_names: str | list[str],
        param_file: str | os.PathLike | None = None,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        *,
        device: Any = None,
    ) -> "SymbolBlock":
        """The network that `export` or Module saved, in any release. Its inputs are `data`, or `data0`, `data1`..."""
        graph = symbol.load(symbol_file)
        names = [input_names] if isinstance(input_names, str) else input_names
        block = SymbolBlock(
            graph, [symbol.var(name, dtype=mx_real_t if param_file is None else None) for name in names]
        )
        if param_file is not None:
            block.params.load(param_file, ctx or device, allow_missing, ignore_extra, "", True, "saved")
        return block

    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        super().__init__()
        self._prefix = ""
        self._params = ParameterDict("", params)
        if isinstance(inputs, Symbol):
            inputs = list(as_kind(inputs, False))
        if isinstance(outputs, list | tuple) and len(outputs) == 1:
            outputs = outputs[0]
        inputs, self._in_format = _flatten(as_kind(inputs, False), "input")
        outputs, self._out_format = _flatten(as_kind(outputs, False), "output")
        if any(len(variable.get_internals()) != 1 for variable in inputs):
            raise AssertionError("the inputs of a SymbolBlock need to be variables, not the outputs of operators")
        graph = symbol.Group(outputs)
        row_sparse = str(STORAGE_TYPES.index("row_sparse"))
        if sparse := [name for name, attrs in graph.attr_dict().items() if attrs.get("__storage_type__") == row_sparse]:
            raise AssertionError(f"'{sparse[0]}' is row_sparse, which a SymbolBlock cannot hold. Use Module")
        types = _declared_types(graph, inputs)
        input_names = {variable.name for variable in inputs}
        for name, is_state in sorted(graph._variables(), key=lambda variable: variable[1]):
            if name not in input_names and self._params._get_impl(name) is None:
                options = {"grad_req": "null" if is_state else "write", "dtype": types.get(name, mx_real_t)}
                self._params.get(name, allow_deferred_init=True, **options)
        common = "" if defaults.is_2() else os.path.commonprefix(list(self._params))  # noqa: RUF071
        self._reg_params = {name.removeprefix(common): param for name, param in self._params.items()}
        self._cached_graph = (inputs, graph)

    def __repr__(self) -> str:
        inputs, graph = self._cached_graph
        return f"{type(self).__name__}(\n{graph} : {len(inputs)} -> {len(graph)}\n)"

    def forward(self, x: Any, *args: Any) -> Any:
        """Runs the graph on arrays, or continues it from symbols."""
        if isinstance(_first_tensor((x, *args)), Symbol):
            return self._on_symbols(x, *args)
        return self._call_cached_op(x, *args)

    def hybrid_forward(self, F: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        """The same as `forward`."""
        return SymbolBlock.forward(self, x, *args)

    def _on_symbols(self, *args: Any) -> Any:
        inputs, graph = self._cached_graph
        given, found = _flatten(args, "input")
        if found != self._in_format:
            raise AssertionError(f"the graph takes inputs nested as {self._in_format}, but got {found}")
        # The parameters' own variables declare their present types, and are the same in every use of the block.
        values = {name: param.var() for name, param in self._params.items() if param._data}
        values |= {x.name: value for x, value in zip(inputs, (x for x in given if x is not None), strict=True)}
        used = graph.list_inputs()
        outputs = Symbol(graph._substitute(None, {name: value for name, value in values.items() if name in used}))
        return as_kind(restore(iter(outputs), self._out_format), is_numpy(args))

    def _retrace(self, args: tuple) -> tuple[bool, list]:
        return False, []

    def _graph_for_inference(self, args: tuple) -> tuple:
        return self._cached_graph

    def _clear_cached_op(self) -> None:
        self._cached_op = None

    def cast(self, dtype: Any) -> None:
        """Converts every parameter to another type. Those of BatchNorm stay float32 beside float16."""
        kept = set()
        if dtype_code(dtype) == dtype_code("float16"):
            norms = {name for name, operator, _ in self._cached_graph[1]._nodes() if "BatchNorm" in (operator or "")}
            nodes = (node for node in self._cached_graph[1].get_internals() if node.name in norms)
            kept = {name for node in nodes for name in node.get_children().list_outputs()[1:]}
        for name, param in self._params.items():
            param.cast("float32" if name in kept else dtype)
