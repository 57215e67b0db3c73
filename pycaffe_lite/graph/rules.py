"""Chooses the layers that belong to a phase, a level and a set of stages."""

from __future__ import annotations

from collections.abc import Iterable

from pycaffe_lite.errors import located, require
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, NetParameter, NetState, NetStateRule
from pycaffe_lite.proto.fields import assign


def choose_state(net: NetParameter, phase: int, level: int | None, stages: Iterable[str]) -> None:
    assign(net.state, "phase", int(phase))
    if level is not None:
        assign(net.state, "level", level)
    assign(net.state, "stage", [stages] if isinstance(stages, str) else list(stages))


def _meets(state: NetState, rule: NetStateRule) -> bool:
    stages = set(state.stage)
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or state.level >= rule.min_level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and stages.issuperset(rule.stage)
        and stages.isdisjoint(rule.not_stage)
    )


def is_included(layer: LayerParameter, state: NetState) -> bool:
    if layer.include:
        with located(layer=layer.name):
            require(not layer.exclude, "give include rules or exclude rules, not both")
        return any(_meets(state, rule) for rule in layer.include)
    return not (layer.exclude and any(_meets(state, rule) for rule in layer.exclude))


def included_layers(net: NetParameter) -> list[LayerParameter]:
    return [layer for layer in net.layer if is_included(layer, net.state)]
