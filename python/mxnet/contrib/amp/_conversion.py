"""Converts graphs to mixed precision, and the models that are made of them."""

from collections.abc import Iterable
from typing import Any

from ... import symbol
from ...base import dtype_code, dtype_name
from ...gluon import HybridBlock, SymbolBlock
from ...model import Arrays
from ...module import BucketingModule
from ._policy import Condition, Names, make_policy


def convert_symbol(
    sym: Any,
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Iterable[Condition] | None = None,
    excluded_sym_names: Names = None,
    data_names: Names = None,
    cast_optional_params: bool = False,
) -> Any:
    """A graph in mixed precision. Save it with `remove_amp_cast=False` to keep it so.

    The lists of operators replace those of `list_lp16_ops`, `list_fp32_ops` and `list_conditional_fp32_ops`. The nodes
    in `excluded_sym_names` compute in float32. With `cast_optional_params`, a parameter that is only used in 16 bits
    is stored so too. Parameters are the variables outside `data_names`, or by default those that declare a type.
    """
    if not isinstance(sym, symbol.Symbol):
        raise TypeError(f"convert_symbol needs a Symbol, not {type(sym)}")
    attrs = sym.attr_dict()
    if data_names is None:
        data_names = [name for name in sym.list_inputs() if "__dtype__" not in attrs.get(name, ())]
    parameters = set(sym.list_inputs()) - set(data_names) if cast_optional_params else set()
    policy = make_policy(target_dtype, target_dtype_ops, fp32_ops, conditional_fp32_ops)
    return policy.convert(sym, set(excluded_sym_names or ()), parameters)


def convert_model(
    sym: Any,
    arg_params: Arrays,
    aux_params: Arrays,
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Iterable[Condition] | None = None,
    excluded_sym_names: Names = None,
    cast_optional_params: bool = False,
) -> tuple[Any, Arrays, Arrays]:
    """What `convert_symbol` makes of a graph, and its parameters in the types that it then needs."""
    lists = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    data_names = set(sym.list_inputs()) - {*arg_params, *aux_params}
    graph = convert_symbol(sym, target_dtype, *lists, data_names, cast_optional_params)
    code = str(dtype_code(target_dtype))
    narrow = {name for name, attrs in graph.attr_dict().items() if attrs.get("__dtype__") == code}
    arguments = {name: x.astype(dtype_name(target_dtype)) if name in narrow else x for name, x in arg_params.items()}
    return graph, arguments, dict(aux_params)


def convert_hybrid_block(
    block: Any,
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Iterable[Condition] | None = None,
    excluded_sym_names: Names = None,
    ctx: Any = None,
    cast_optional_params: bool = False,
) -> SymbolBlock:
    """`convert_model` for a block that has been hybridized and called. The result is on `ctx`, or where that is."""
    if not (isinstance(block, HybridBlock) and block._cached_graph):
        raise RuntimeError("convert_hybrid_block needs a HybridBlock with a graph. Call hybridize(), then run it once")
    inputs, graph = block._cached_graph
    params = dict(block._params_by_name().items()) | block._traced_params
    values = {name: params[name]._reduce() for name in graph.list_inputs() if name in params}
    lists = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    graph, values, _ = convert_model(graph, values, {}, target_dtype, *lists, cast_optional_params)
    result = SymbolBlock(graph, inputs)
    result._in_format = block._in_format
    result._out_format = block._out_format
    result.params.load_dict(values, ctx or block._params_by_name().list_ctx(), cast_dtype=True, dtype_source="saved")
    for name, param in result.params.items():
        param.grad_req = params[name].grad_req
    return result


def convert_bucketing_module(bucketing_mod: BucketingModule, *args: Any, **kwargs: Any) -> BucketingModule:
    """A module, not yet bound, whose every bucket is converted. The other arguments are those of `convert_model`."""
    params = bucketing_mod.get_params()

    def sym_gen(key: Any) -> tuple:
        graph, *names = bucketing_mod._sym_gen(key)
        return convert_model(graph, *params, *args, **kwargs)[0], *names

    default = bucketing_mod._default_bucket_key
    result = BucketingModule(sym_gen, default, *bucketing_mod._options)
    result._adopt(*convert_model(bucketing_mod._default.symbol, *params, *args, **kwargs)[1:])
    return result
