"""The signatures that MXNet 2.0 gave some optimizers, which they take under its defaults."""

import functools
from typing import Any, NamedTuple

from .._internal import defaults


class _Signature(NamedTuple):
    #: The arguments, in their order.
    names: str
    #: The defaults that differ from 1.9's.
    values: dict[str, Any]
    #: The settings that, once all are given, make a step differ from 1.9's. With `None`, nothing does.
    differs_with: tuple[str, ...] | None


_CLIPPED_DECAY = ("wd", "clip_gradient")
_ADAM = "learning_rate beta1 beta2 epsilon"

_SIGNATURES = {
    "SGD": _Signature(
        "learning_rate momentum lazy_update multi_precision use_fused_step aggregate_num",
        {"learning_rate": 0.1, "lazy_update": False},
        None,
    ),
    "NAG": _Signature(
        "learning_rate momentum multi_precision use_fused_step", {"learning_rate": 0.1, "momentum": 0.9}, ("wd",)
    ),
    "LARS": _Signature(
        "learning_rate momentum eta epsilon lazy_update use_fused_step aggregate_num",
        {"learning_rate": 0.1, "epsilon": 1e-8, "lazy_update": False, "momentum_correction": False},
        None,
    ),
    "DCASGD": _Signature("learning_rate momentum lamda use_fused_step", {"learning_rate": 0.1}, ("wd",)),
    "SGLD": _Signature("learning_rate use_fused_step", {"learning_rate": 0.1}, None),
    "AdaGrad": _Signature("learning_rate epsilon use_fused_step", {"learning_rate": 0.01, "epsilon": 1e-6}, ()),
    "GroupAdaGrad": _Signature("learning_rate epsilon use_fused_step", {"learning_rate": 0.01, "epsilon": 1e-6}, ()),
    "AdaDelta": _Signature("learning_rate rho epsilon use_fused_step", {"learning_rate": 1.0, "epsilon": 1e-6}, ()),
    "RMSProp": _Signature("learning_rate rho momentum epsilon centered clip_weights use_fused_step", {}, ()),
    "Ftrl": _Signature("learning_rate lamda1 beta use_fused_step", {}, ("lr_scheduler",)),
    "FTML": _Signature(f"{_ADAM} use_fused_step", {"learning_rate": 0.0025}, _CLIPPED_DECAY),
    "Adam": _Signature(f"{_ADAM} lazy_update use_fused_step", {"lazy_update": False}, _CLIPPED_DECAY),
    "Adamax": _Signature(f"{_ADAM} use_fused_step", {"epsilon": 1e-8}, _CLIPPED_DECAY),
    "Nadam": _Signature(f"{_ADAM} schedule_decay use_fused_step", {}, _CLIPPED_DECAY),
}


def _differs(signature: _Signature, has_moved: bool, kwargs: dict[str, Any]) -> bool:
    """Whether these arguments train otherwise in 2.0. Laziness matters only for sparse gradients, which it lacks."""
    takes_default = bool(signature.values.keys() - kwargs.keys() - {"lazy_update"})
    has_other_step = signature.differs_with is not None and all(map(kwargs.get, signature.differs_with))
    return has_moved or takes_default or has_other_step


def adapt(kind: Any) -> None:
    """Has an optimizer's constructor read its arguments as MXNet 2.0 does, whenever those defaults are chosen."""
    if (signature := _SIGNATURES.get(kind.__name__)) is None:
        return
    names = signature.names.split()
    construct = kind.__init__
    starts_alike = construct.__code__.co_varnames[1] == names[0]

    @functools.wraps(construct)
    def adapted(self: Any, *args: Any, **kwargs: Any) -> None:
        if "use_fused_step" in kwargs:
            defaults.only_in_2("use_fused_step")
        differs = _differs(signature, bool(args) and not starts_alike, kwargs)
        if not defaults.is_2(f"the optimizer {kind.__name__}" if differs else None):
            return construct(self, *args, **kwargs)
        if len(args) > len(names):
            raise TypeError(f"{kind.__name__} takes only {', '.join(names)} by position")
        if "eps" in kwargs:
            kwargs.setdefault("epsilon", kwargs.pop("eps"))
        by_position = dict(zip(names, args, strict=False))
        unset = {name: value for name, value in signature.values.items() if name not in by_position | kwargs}
        construct(self, **by_position, **kwargs, **unset)

    kind.__init__ = adapted
