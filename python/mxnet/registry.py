"""Families of classes that can be made by name, such as initializers and metrics."""

import json
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

_REGISTRY: dict[type, dict[str, type]] = defaultdict(dict)


class _UnknownName(ValueError, AssertionError):
    """A name that no class has. MXNet asserted this, and some callers catch that."""


def get_registry(base_class: type) -> dict[str, type]:
    """A copy of the registered subclasses of `base_class`, by name."""
    return dict(_REGISTRY[base_class])


def get_register_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A decorator that registers a subclass of `base_class` under its own name, or another, in lower case."""

    def register(klass: type, name: str | None = None) -> type:
        """A class decorator that lets `create` find a class by its own name or by `name`, in any letter case."""
        if not (isinstance(klass, type) and issubclass(klass, base_class)):
            raise TypeError(f"{klass!r} cannot be registered: it is not a subclass of {base_class.__name__}")
        key = (name or klass.__name__).lower()
        if old := _REGISTRY[base_class].get(key):
            warnings.warn(f"the {nickname} '{key}' was {old}, and is now {klass}", stacklevel=2)
        _REGISTRY[base_class][key] = klass
        return klass

    return register


def get_alias_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A function of some names, which gives a decorator that registers a class under each."""
    register = get_register_func(base_class, nickname)

    def alias(*aliases: str) -> Callable[[type], type]:
        """A class decorator that lets `create` find a class by each of these names."""

        def decorate(klass: type) -> type:
            for name in aliases:
                register(klass, name)
            return klass

        return decorate

    return alias


def get_create_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A function that makes a registered class.

    It takes a name and the arguments; an instance, which it returns; a dict of arguments with the name under
    `nickname`; or the JSON of such a dict or of `[name, arguments]`.
    """

    def create(*args: Any, **kwargs: Any) -> Any:
        """Makes a registered class from its name and arguments, or from their JSON. An instance is returned."""
        spec, *rest = args or [kwargs.pop(nickname)]
        if isinstance(spec, str) and not spec.startswith(("[", "{")):
            known = _REGISTRY[base_class]
            if spec.lower() not in known:
                raise _UnknownName(f"there is no {nickname} '{spec}'. Register it, or use one of {sorted(known)}")
            return known[spec.lower()](*rest, **kwargs)
        if not isinstance(spec, (base_class, str, dict)):
            raise TypeError(f"the {nickname} needs to be a name or an instance of {base_class.__name__}, not {spec!r}")
        if rest or kwargs:
            raise TypeError(f"the {nickname} {spec} is complete, and takes no more arguments")
        if isinstance(spec, base_class):
            return spec
        config: Any = json.loads(spec) if isinstance(spec, str) else spec
        return create(**config) if isinstance(config, dict) else create(config[0], **config[1])

    return create
