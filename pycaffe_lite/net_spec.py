"""Writes nets as Python: ``spec.conv = layers.Convolution(spec.data, kernel_size=3, ...)``."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pycaffe_lite.errors import InvalidTypeError, UnknownNameError, located
from pycaffe_lite.layer.registry import apply_setting, layer_type_list
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.proto.fields import assign as assign_proto

__all__ = ["Function", "NetSpec", "Top", "assign_proto", "layers", "params", "to_proto"]


class Top:
    """Output `n` of the layer `fn`."""

    def __init__(self, fn: Function, n: int) -> None:
        self.fn, self.n = fn, n

    def to_proto(self) -> caffe_pb2.NetParameter:
        """The net of all the layers that this top needs."""
        return to_proto(self)


class Function:
    """A layer: its type, its input tops and its settings."""

    def __init__(self, type_name: str, inputs: tuple[Top, ...], params: dict[str, Any]) -> None:
        for position, given in enumerate(inputs):
            if not isinstance(given, Top):
                raise InvalidTypeError(
                    f"{type_name} input {position} is not a Top (type is {type(given)})"
                )
        self.type_name, self.inputs, self.params = type_name, inputs, params
        self.ntop, self.in_place = params.pop("ntop", 1), params.pop("in_place", False)
        self.tops = tuple(Top(self, n) for n in range(self.ntop))


def _in_order(ends: Iterable[Top | Function]) -> list[Function]:
    """Depth first, each layer after its inputs, and without recursion."""
    done: dict[Function, None] = {}
    for end in ends:
        waiting = [end.fn if isinstance(end, Top) else end]
        while waiting:
            missing = [top.fn for top in waiting[-1].inputs if top.fn not in done]
            if missing:
                waiting += reversed(missing)
            else:
                done.setdefault(waiting.pop())
    return list(done)


def _write(
    ends: Iterable[Top | Function], chosen: Mapping[Top | Function, str]
) -> caffe_pb2.NetParameter:
    net, names, counts = caffe_pb2.NetParameter(), dict(chosen), Counter[str]()
    written: dict[Function, caffe_pb2.LayerParameter] = {}

    def name_of(item: Top | Function, kind: str) -> str:
        if item not in names:
            counts[kind] += 1
            names[item] = f"{kind}{counts[kind]}"
        return names[item]

    for fn in _in_order(ends):
        layer = written[fn] = net.layer.add(type=fn.type_name)
        layer.bottom.extend(written[top.fn].top[top.n] for top in fn.inputs)
        layer.top.extend(
            layer.bottom if fn.in_place else [name_of(top, fn.type_name) for top in fn.tops]
        )
        layer.name = name_of(fn.tops[0] if fn.tops else fn, fn.type_name)
        with located(layer=layer.name):
            for name, value in fn.params.items():
                apply_setting(layer, name, value)
    return net


def to_proto(*tops: Top) -> caffe_pb2.NetParameter:
    """The net that computes these tops, with names made from the layers' types."""
    return _write(tops, {})


class NetSpec:
    """Tops assigned to it, as attributes or items, take those names."""

    tops: OrderedDict[str, Any]

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("tops", ()):
            raise _NoSuchTop(f"the NetSpec has no top {name!r}")
        return self.tops[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self.tops[name] = value

    def __delattr__(self, name: str) -> None:
        del self.tops[name]

    __getitem__, __setitem__, __delitem__ = __getattr__, __setattr__, __delattr__

    def __contains__(self, name: str) -> bool:
        return name in self.tops

    def keys(self) -> list[str]:
        """The names of the tops, in the order of their assignment."""
        return list(self.tops)

    def vals(self) -> list[Any]:
        """The tops, in the order of `keys`."""
        return list(self.tops.values())

    def update(self, name: str, params: Mapping[str, Any]) -> None:
        """Change settings of the layer that makes the top `name`."""
        self[name].fn.params.update(params)

    def to_proto(self) -> caffe_pb2.NetParameter:
        """The NetParameter that computes all the tops. `str` of it is a prototxt."""
        for name, top in self.tops.items():
            if not isinstance(top, (Top, Function)):
                raise InvalidTypeError(f"{name!r} is not a Top (type is {type(top)})")
        return _write(self.tops.values(), {top: name for name, top in self.tops.items()})


class _NoSuchTop(UnknownNameError, AttributeError):
    """pycaffe raised KeyError, and hasattr needs AttributeError."""


class _Layers:
    """Each attribute makes a layer of that type, with `ntop` tops or `in_place`."""

    def __dir__(self) -> list[str]:
        return layer_type_list()

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        if kind.startswith("__"):
            raise AttributeError(kind)

        def make(*inputs: Top, **settings: Any) -> Top | Function | tuple[Top, ...]:
            fn = Function(kind, inputs, settings)
            return fn.tops[0] if fn.ntop == 1 else fn.tops or fn

        return make


class _Params:
    """The enums of each type's settings: ``params.Pooling.MAX``."""

    def __getattr__(self, kind: str) -> Any:
        return getattr(caffe_pb2, f"{kind}Parameter")


layers, params = _Layers(), _Params()
