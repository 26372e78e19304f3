"""The functions of `nd.contrib` and `sym.contrib` that are more than one operator, written once for both."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..base import numeric_types
from ..context import Context
from .common import call_on
from .control_flow import cond, foreach, while_loop

__all__ = [
    "adabelief_update",
    "adamw_update",
    "cond",
    "foreach",
    "isfinite",
    "isinf",
    "isnan",
    "mp_adabelief_update",
    "mp_adamw_update",
    "multi_adabelief_update",
    "multi_adamw_update",
    "multi_lamb_update",
    "multi_lans_update",
    "multi_mp_adabelief_update",
    "multi_mp_adamw_update",
    "multi_mp_lamb_update",
    "multi_mp_lans_update",
    "rand_zipfian",
    "while_loop",
]


def isnan(data: Any) -> Any:
    """1 where an element is not a number."""
    return data != data


def isinf(data: Any) -> Any:
    """1 where an element is infinite."""
    # Comparing with infinity would convert it to the dtype, and so match the largest integer.
    return isnan(data - data) - isnan(data)


def isfinite(data: Any) -> Any:
    """1 where an element is a number, and not infinite."""
    return data - data == 0


def rand_zipfian(true_classes: Any, num_sampled: int, range_max: int, ctx: Context | None = None) -> tuple:
    """Draws classes below `range_max` with replacement, so that class `k` has weight `log((k + 2) / (k + 1))`.

    Gives the samples, and how often each true class and each sample is expected among them.
    """
    span = math.log1p(range_max)
    uniform = call_on(true_classes, "_random_uniform")(0, span, (num_sampled,), ctx, "float64")
    samples = uniform.expm1().astype("int64") % range_max

    def expected(classes: Any) -> Any:
        return (1 / (classes.astype("float64") + 1)).log1p() * (num_sampled / span)

    return samples, expected(true_classes), expected(samples)


def _update(operator: str, arrays: Sequence[Any], rescale_grad: Any = None, **attrs: Any) -> Any:
    if isinstance(rescale_grad, numeric_types):
        rescale_grad = call_on(arrays[0], "_full")(shape=(1,), value=rescale_grad)
    return call_on(arrays[0], operator)(*arrays, *([] if rescale_grad is None else [rescale_grad]), **attrs)


def _for_many(operator: str, lists: Sequence[Sequence[Any]], count: str, given: int, **attrs: Any) -> Any:
    if len(set(counts := [len(arrays) for arrays in lists])) > 1:
        raise ValueError(f"the lists have {counts} arrays, but each needs one for every weight")
    arrays = [array for of_one_weight in zip(*lists, strict=True) for array in of_one_weight]
    return _update(operator, arrays, **{count: given or len(lists[0])}, **attrs)


def _named(function: Callable, name: str, doc: str) -> Callable:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _scaled_updates(rule: str, title: str) -> tuple[Callable, ...]:
    """The four forms of a rule whose `rescale_grad` is an input: for one weight or many, with or without a copy."""

    def options(values: Sequence[Any]) -> dict[str, Any]:
        names = ["lr", "eta", "beta1", "beta2", "epsilon", "wd", "clip_gradient", "out", "name"]
        return dict(zip(names[: len(values)], values, strict=True))

    def one(weight: Any, grad: Any, mean: Any, var: Any, rescale_grad: Any, *args: Any, **kwargs: Any) -> Any:
        return _update(f"_{rule}_update", [weight, grad, mean, var], rescale_grad, **options(args), **kwargs)

    def one_mixed(
        weight: Any, grad: Any, mean: Any, var: Any, weight32: Any, rescale_grad: Any, *args: Any, **kwargs: Any
    ) -> Any:
        arrays = [weight, grad, mean, var, weight32]
        return _update(f"_mp_{rule}_update", arrays, rescale_grad, **options(args), **kwargs)

    def many(
        weights: Any, grads: Any, mean: Any, var: Any, rescale_grad: Any, lrs: Any, wds: Any, etas: Any,
        out: Any = None, name: str | None = None, size: int = 0, **kwargs: Any,
    ) -> Any:  # fmt: skip
        kwargs.update(rescale_grad=rescale_grad, lrs=lrs, wds=wds, etas=etas, out=out, name=name)
        return _for_many(f"_multi_{rule}_update", [weights, grads, mean, var], "num_weights", size, **kwargs)

    def many_mixed(
        weights: Any, grads: Any, mean: Any, var: Any, weights32: Any, rescale_grad: Any, lrs: Any, wds: Any, etas: Any,
        out: Any = None, name: str | None = None, size: int = 0, **kwargs: Any,
    ) -> Any:  # fmt: skip
        kwargs.update(rescale_grad=rescale_grad, lrs=lrs, wds=wds, etas=etas, out=out, name=name)
        lists = [weights, grads, mean, var, weights32]
        return _for_many(f"_multi_mp_{rule}_update", lists, "num_weights", size, **kwargs)

    doc = (
        f"A step of {title}. `rescale_grad` is a number or an array of one element.\n\n"
        "The other arguments are `lr, eta, beta1, beta2, epsilon, wd, clip_gradient, out, name`."
    )
    return (
        _named(one, f"{rule}_update", doc),
        _named(one_mixed, f"mp_{rule}_update", f"`{rule}_update` on a float32 copy of the weight."),
        _named(many, f"multi_{rule}_update", f"`{rule}_update` for lists of arrays."),
        _named(many_mixed, f"multi_mp_{rule}_update", f"`mp_{rule}_update` for lists of arrays."),
    )


def _layerwise_updates(rule: str) -> tuple[Callable, ...]:
    """The two forms of a rule that scales each step to its weight: with and without float32 copies."""

    def many(
        weights: Any, grads: Any, mean: Any, var: Any, step_count: Any, lrs: Any, wds: Any,
        out: Any = None, num_tensors: int = 0, **kwargs: Any,
    ) -> Any:  # fmt: skip
        kwargs.update(step_count=step_count, learning_rates=lrs, wds=wds, out=out)
        return _for_many(f"_multi_{rule}_update", [weights, grads, mean, var], "num_tensors", num_tensors, **kwargs)

    def many_mixed(
        weights: Any, grads: Any, mean: Any, var: Any, weights32: Any, step_count: Any, lrs: Any, wds: Any,
        out: Any = None, num_tensors: int = 0, **kwargs: Any,
    ) -> Any:  # fmt: skip
        kwargs.update(step_count=step_count, learning_rates=lrs, wds=wds, out=out)
        lists = [weights, grads, mean, var, weights32]
        return _for_many(f"_multi_mp_{rule}_update", lists, "num_tensors", num_tensors, **kwargs)

    return (
        _named(many, f"multi_{rule}_update", f"A step of {rule.upper()} for lists of arrays."),
        _named(many_mixed, f"multi_mp_{rule}_update", f"`multi_{rule}_update` on float32 copies of the weights."),
    )


adamw_update, mp_adamw_update, multi_adamw_update, multi_mp_adamw_update = _scaled_updates(
    "adamw", "Adam with decoupled weight decay"
)
adabelief_update, mp_adabelief_update, multi_adabelief_update, multi_mp_adabelief_update = _scaled_updates(
    "adabelief", "AdaBelief"
)
multi_lamb_update, multi_mp_lamb_update = _layerwise_updates("lamb")
multi_lans_update, multi_mp_lans_update = _layerwise_updates("lans")
