"""Finds out why a solver would learn nothing."""

from __future__ import annotations

from pycaffe_lite.blob import Blob
from pycaffe_lite.graph.node import Node
from pycaffe_lite.graph.parameters import Learnable
from pycaffe_lite.graph.runner import Runner
from pycaffe_lite.proto.caffe_pb2 import SolverParameter


def why_nothing_is_learned(graph: Runner, param: SolverParameter) -> str | None:
    """The cause and its likely mend. Ask once an iteration's gradients are ready."""
    learned = [each for each in graph.learnables if each.spec.lr_mult]
    if not graph.learnables:
        return "the training net has no weights. Check its layers' include and exclude rules"
    if not learned:
        return "every weight has lr_mult 0. Give the layers that should learn a positive lr_mult"
    # A script, or a user's layer under force_backward, can make gradients without a loss.
    if not _loss_reaches(graph, learned) and not any(each.blob.asum_diff() for each in learned):
        return _why_no_gradient(graph)
    if not param.base_lr:
        return "base_lr is 0. Set it in the solver"
    if not param.clip_gradients:
        return "clip_gradients is 0. Raise it, or leave it out"
    return None


def _loss_reaches(graph: Runner, learned: list[Learnable]) -> bool:
    blobs = {each.blob for each in learned}
    shared_names = {each.spec.name for each in learned if each.spec.name}
    reached: set[Blob] = set()
    for node in reversed(graph.nodes):
        if not node.losses and reached.isdisjoint(node.top):
            continue
        borrowed = (node.param_spec(index).name for index in node.borrowed)
        if blobs.intersection(node.layer.blobs) or shared_names.intersection(borrowed):
            return True
        reached.difference_update(node.top)  # a top may be the bottom too
        for index, blob in enumerate(node.bottom):
            if node.propagate_down[index] and node.is_differentiable(index):
                reached.add(blob)
    return False


def _why_no_gradient(graph: Runner) -> str:
    if losses := [node for node in graph.nodes if node.losses]:
        return (
            f"the gradient of {_named(losses)} reaches no weight that learns. Check the loss's "
            "bottoms, and lr_mult and propagate_down in the layers before it"
        )
    read = {blob for node in graph.nodes for blob in node.bottom if blob not in node.top}
    ends = [node for node in graph.nodes if node.bottom and read.isdisjoint(node.top)]
    own = [node for node in ends if not node.is_builtin]
    return (
        f"the training net has no loss. If {_named(own or ends or graph.nodes[-1:])} computes "
        "one, give it `loss_weight: 1`; else add a loss layer to the TRAIN phase"
    )


def _named(nodes: list[Node]) -> str:
    return "layer " + " or ".join(repr(node.name) for node in nodes[-3:])
