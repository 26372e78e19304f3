"""The lists of operators, as the modules `symbol_fp16` and `symbol_bf16`.

A change to `FP16_FUNCS` or `BF16_FUNCS`, `FP32_FUNCS` or `CONDITIONAL_FP32_FUNCS` becomes the default of `init` and of
the `convert_` functions. The other lists describe the default policy, and follow from those.
"""

import sys
import types

from . import _policy


def _module(dtype: str, short: str) -> types.ModuleType:
    module = types.ModuleType(f"{__name__}.symbol_{short.lower()}", f"The lists of operators for {dtype}.")
    lists = {
        f"{short}_FUNCS": _policy.list_lp16_ops,
        f"{short}_FP32_FUNCS": _policy.list_lp16_fp32_ops,
        "FP32_FUNCS": _policy.list_fp32_ops,
        "CONDITIONAL_FP32_FUNCS": _policy.list_conditional_fp32_ops,
        "WIDEST_TYPE_CASTS": _policy.list_widest_type_cast,
        "LOSS_OUTPUT_FUNCTIONS": _policy.list_loss_output_functions,
    }
    vars(module).update({name: listed(dtype) for name, listed in lists.items()})
    sys.modules[module.__name__] = module
    _policy.user_lists[dtype] = lambda: (
        vars(module)[f"{short}_FUNCS"],
        module.FP32_FUNCS,
        module.CONDITIONAL_FP32_FUNCS,
    )
    return module


symbol_fp16 = _module("float16", "FP16")
symbol_bf16 = _module("bfloat16", "BF16")
