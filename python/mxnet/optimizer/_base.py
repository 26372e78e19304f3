"""What all optimizers share: counting updates, and the learning rate and weight decay of each weight."""

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from .. import _core, ndarray
from .._internal import defaults
from .._internal.docstrings import inherit_parameters
from ..context import Context

#: `list | tuple` would be built anew in every update.
LISTS = (list, tuple)


def elements_per_call(weights: Sequence) -> int:
    """The most elements that one call updates together. All its results may exist at once, before any is written back.

    On a GPU, one launch for all the weights is worth that memory.
    """
    return 1 << 28 if weights and weights[0]._device[0] == Context.devstr2type["gpu"] else 1 << 18


def as_lists(index: Any, *others: Any) -> tuple[Sequence[Any], ...]:
    """The arguments of an update, which are those of one weight or are lists, as lists."""
    if not isinstance(index, LISTS):
        return ([index], *([other] for other in others))
    for other in others:
        if len(other) != len(index):
            raise ValueError(f"an update of {len(index)} weights got lists of {list(map(len, others))} items")
    return (index, *others)


def zeros_for(weight: Any, stype: str | None = None) -> Any:
    """A new state for a weight, which by default is stored as the weight is."""
    return _core.Array._zeros(stype or weight.stype, weight._dtype_code, weight.shape, weight.context)


class Optimizer:
    """The base of all optimizers.

    A subclass defines `create_state`, and either `update` for one weight or, as in MXNet 2.0, `step` for lists of them.

    Parameters
    ----------
    rescale_grad
        A factor for every gradient, which is often one over the batch size.
    param_idx2name
        The name of each index. Names that end in neither `_weight` nor `_gamma` get no weight decay.
    wd
        The weight decay.
    clip_gradient
        The largest size of an element of the gradient.
    learning_rate
        The learning rate. It replaces the `base_lr` of `lr_scheduler`. `None` means 0.01 if there is no schedule.
    lr_scheduler
        Gives the learning rate from the number of updates.
    sym
        A symbol whose variables have the attributes `lr_mult` and `wd_mult`.
    begin_num_update
        The number of updates that were made before.
    multi_precision
        Keep a float32 copy of each float16 weight, and work on that.
    param_dict
        The Gluon parameter of each index, for its `lr_mult` and `wd_mult`.
    aggregate_num
        The most weights that one `update` is given. With 0 they come singly, and not in lists.
        Unless it is set, the optimizers of this package take all of a step's weights at once.
    use_fused_step
        Whether `update` calls `fused_step` or `step`. They are the same in the optimizers of this package.
    """

    opt_registry: ClassVar[dict[str, type]] = {}
    aggregate_num = 0
    use_fused_step = True
    #: Whether it was made under MXNet 2.0's defaults, and so steps by that release's rules.
    _mxnet2 = False
    #: What MXNet 2.0 calls some attributes, with the names that they have here.
    _renamed: ClassVar[dict[str, str]] = {}
    #: The endings of the names that weight decay applies to.
    _decaying: ClassVar[tuple[str, ...]] = ("_weight", "_gamma")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        inherit_parameters(cls)

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: dict[Any, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Any = None,
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: dict[Any, Any] | None = None,
        aggregate_num: int | None = None,
        use_fused_step: bool | None = None,
    ) -> None:
        if defaults.is_2():
            self._mxnet2 = True
        self.lr: Any = 0.01 if learning_rate is None and lr_scheduler is None else learning_rate
        if lr_scheduler is not None and learning_rate not in (None, lr_scheduler.base_lr):
            warnings.warn(f"the learning rate {learning_rate} replaces the schedule's base_lr", stacklevel=3)
            lr_scheduler.base_lr = learning_rate
        self.lr_scheduler = lr_scheduler
        self.wd = wd
        self.multi_precision = multi_precision
        self.rescale_grad = rescale_grad
        self.clip_gradient = clip_gradient
        self.num_update = self.begin_num_update = begin_num_update
        self._index_update_count: dict[Any, int] = {}
        self._all_index_update_counts = {0: self._index_update_count}
        self.idx2name = dict(param_idx2name or {})
        self.param_dict = param_dict or {}
        self.sym_info: Any = () if sym is None else (sym.attr_dict(), sym.list_arguments())
        if aggregate_num is not None:
            self.aggregate_num = aggregate_num
        self.allow_np_array = True
        if use_fused_step is not None:
            self.use_fused_step = use_fused_step
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: Any) -> Any:
        """A class decorator that lets `create` find an optimizer by its name, in any case."""
        name = klass.__name__.lower()
        if old := Optimizer.opt_registry.get(name):
            warnings.warn(f"the optimizer '{name}' was {old}, and is now {klass}", stacklevel=2)
        Optimizer.opt_registry[name] = klass
        return klass

    @staticmethod
    def create_optimizer(name: str, **kwargs: Any) -> Any:
        """Makes the registered optimizer of this name."""
        if (klass := Optimizer.opt_registry.get(name.lower())) is None:
            raise ValueError(f"there is no optimizer '{name}'. Use one of {', '.join(sorted(Optimizer.opt_registry))}")
        return klass(**kwargs)

    @property
    def learning_rate(self) -> float:
        """The learning rate at this point of the schedule."""
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        """Sets the learning rate of an optimizer that has no schedule."""
        if self.lr_scheduler is not None:
            raise UserWarning("the learning rate cannot be set, because it comes from the optimizer's lr_scheduler")
        self.lr = lr

    def _from_symbol(self, key: str) -> dict[Any, float]:
        attrs, arguments = self.sym_info or ({}, [])
        return {name: float(attrs[name][key]) for name in arguments if key in attrs.get(name, ())}

    def set_lr_scale(self, args_lrscale: Any) -> None:
        """Raises `DeprecationWarning`, as in MXNet. Call `set_lr_mult`."""
        raise DeprecationWarning("set_lr_scale is now called set_lr_mult")

    def set_lr_mult(self, args_lr_mult: dict[Any, float]) -> None:
        """Sets factors for the learning rate by name or index, over those of the symbol."""
        self.lr_mult = self._from_symbol("__lr_mult__") | args_lr_mult

    def set_wd_mult(self, args_wd_mult: dict[Any, float]) -> None:
        """Sets factors for the weight decay by name or index, over those of the symbol and those that names imply."""
        exempt = {name: 0.0 for name in self.idx2name.values() if not name.endswith(self._decaying)}
        if self._mxnet2:
            exempt = {}
        self.wd_mult = exempt | self._from_symbol("__wd_mult__") | args_wd_mult

    def create_state(self, index: Any, weight: Any) -> Any:
        """What the optimizer remembers of a weight between updates: `None`, an array or a tuple of those."""

    def _wants_copy(self, weight: Any) -> bool:
        return self.multi_precision and weight.dtype == np.float16

    def create_state_multi_precision(self, index: Any, weight: Any) -> Any:
        """`create_state`; or for a weight that gets a float32 copy, that copy and its state."""
        if self._wants_copy(weight):
            copy = weight.astype(np.float32)
            return copy, self.create_state(index, copy)
        if weight.dtype == np.float16:
            warnings.warn("small updates are lost in a float16 weight. multi_precision=True keeps them", stacklevel=2)
        return self.create_state(index, weight)

    def step(self, indices: Sequence, weights: Sequence, grads: Sequence, states: Sequence) -> None:
        """Updates each of some weights, and its state, in place."""
        for index, weight, grad, state in zip(indices, weights, grads, states, strict=True):
            self._update_count(index)
            self._move(index, weight, grad, state, lr=self._get_lr(index), wd=self._get_wd(index), **self._scaling())

    def fused_step(self, indices: Sequence, weights: Sequence, grads: Sequence, states: Sequence) -> None:
        """A quicker `step`, for a subclass that has both."""
        # Through the class, because subclasses from before 2.0 may use `step` for a counter.
        type(self).step(self, indices, weights, grads, states)

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        """Calls the operator that updates one weight. The options are the attributes that all of those have."""
        raise NotImplementedError(f"{type(self).__name__} needs to define update or step")

    def _scaling(self) -> dict[str, Any]:
        limit = {"clip_gradient": self.clip_gradient} if self.clip_gradient else {}
        return {"rescale_grad": self.rescale_grad, **limit}

    def _rule(self) -> dict[str, Any]:
        """The attribute that chooses between the rules of an operator that MXNet 2.0 changed."""
        return {"mxnet2": True} if self._mxnet2 else {}

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Updates a weight and its state in place; or several, if each argument is a list."""
        method = type(self).fused_step if self.use_fused_step else type(self).step
        method(self, *as_lists(index, weight, grad, state))

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """`update`, for states from `create_state_multi_precision`."""
        if not self.multi_precision:
            return self.update(index, weight, grad, state)
        for key, narrow, slope, kept in zip(*as_lists(index, weight, grad, state), strict=True):
            wide = self._wants_copy(narrow)
            call = (key, kept[0], slope.astype(np.float32), kept[1]) if wide else (key, narrow, slope, kept)
            self.update(*(([part] for part in call) if isinstance(index, list | tuple) else call))
            if wide:
                ndarray.cast(kept[0], dtype=narrow.dtype, out=narrow)

    def _set_current_context(self, device_id: int) -> None:
        """Counts the updates that follow as those of one device."""
        self._index_update_count = self._all_index_update_counts.setdefault(device_id, {})

    def _update_count(self, index: Any) -> None:
        """Counts an update of one weight, or of each in a list."""
        counts = self._index_update_count
        for key in index if isinstance(index, LISTS) else (index,):
            count = counts[key] = counts.get(key, self.begin_num_update) + 1
            if count > self.num_update:
                self.num_update = count

    def _each(self, value: float, kind: str, indices: Sequence) -> list[float]:
        params = self.param_dict
        factors = getattr(self, kind)
        names = self.idx2name
        return [
            value * (getattr(params[key], kind) if key in params else factors.get(key, factors.get(names.get(key), 1)))
            for key in indices
        ]

    def _get_lrs(self, indices: Sequence) -> list[float]:
        """The learning rate of each of some weights."""
        return self._each(self.learning_rate, "lr_mult", indices)

    def _get_wds(self, indices: Sequence) -> list[float]:
        """The weight decay of each of some weights."""
        return self._each(self.wd, "wd_mult", indices) if self.wd else [0.0] * len(indices)

    def _get_lr(self, index: Any) -> float:
        return self._get_lrs([index])[0]

    def _get_wd(self, index: Any) -> float:
        return self._get_wds([index])[0]

    def __getstate__(self) -> dict[str, Any]:
        # These two attributes tell a reader which release numbered the weights, and remx numbers them as 1.9 does.
        state = {"aggregate_num": self.aggregate_num, **vars(self), "allow_np_array": True}
        return {name: value for name, value in state.items() if name not in ("param_dict", "use_fused_step")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(param_dict={}, multi_precision=False, sym_info=())
        vars(self).update((self._renamed.get(name, name), value) for name, value in state.items())
        if "use_fused_step" in state and defaults.is_2():
            self._mxnet2 = True
        if state.get("aggregate_num") == type(self).aggregate_num:
            del self.aggregate_num
        if "_all_index_update_counts" not in state:
            self._all_index_update_counts = {0: state.get("_index_update_count", {})}


register = Optimizer.register
create = Optimizer.create_optimizer


@register
class Test(Optimizer):
    """Adds the rescaled gradient to the weight. It is for testing what calls optimizers."""

    def create_state(self, index: Any, weight: Any) -> Any:
        return zeros_for(weight, "default")

    def _move(self, index: Any, weight: Any, grad: Any, state: Any, **options: Any) -> None:
        ndarray.sgd_update(weight, grad, lr=-1, rescale_grad=self.rescale_grad, out=weight)
        weight.copyto(state)
