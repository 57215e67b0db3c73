"""Builds the training net and the test nets that a solver names."""

from __future__ import annotations

from pycaffe_lite.errors import require
from pycaffe_lite.graph.runner import Runner
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.net import Net
from pycaffe_lite.proto.caffe_pb2 import TEST, TRAIN, NetParameter, NetState, SolverParameter
from pycaffe_lite.proto.reading import read_net


def _build(source: str | NetParameter, default: NetState, given: NetState, dtype: DType) -> Net:
    message = read_net(source)
    default.MergeFrom(message.state)
    default.MergeFrom(given)
    message.state.CopyFrom(default)
    net = Net.__new__(Net)
    net._adopt(Runner(message, dtype, source if isinstance(source, str) else ""))
    return net


def _given(param: SolverParameter, *names: str) -> list[str | NetParameter]:
    return [value for field, value in param.ListFields() if field.name in names]


def build_train_net(param: SolverParameter, dtype: DType) -> Net:
    sources = _given(param, "net", "net_param", "train_net", "train_net_param")
    require(len(sources) == 1, "give exactly one of net, net_param, train_net and train_net_param")
    return _build(sources[0], NetState(phase=TRAIN), param.train_state, dtype)


def build_test_nets(param: SolverParameter, dtype: DType) -> list[Net]:
    """There is one for each test_iter. Those without a file of their own come from `net`."""
    sources: list[str | NetParameter] = [*param.test_net_param, *param.test_net]
    count = len(param.test_iter)
    sources += _given(param, "net", "net_param") * (count - len(sources))
    require(
        len(sources) == count, f"{count} test_iter values are given for {len(sources)} test net(s)"
    )
    require(len(param.test_state) in (0, count), "give one test_state for each test net, or none")
    require(min(param.test_iter, default=0) >= 0, "test_iter cannot be negative")
    states = param.test_state or [NetState()] * count
    return [
        _build(source, NetState(phase=TEST), state, dtype)
        for source, state in zip(sources, states, strict=True)
    ]
