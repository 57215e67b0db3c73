"""Says which fork's meaning each layer has, where only the rest of the net or the user can tell.

A sign within one layer is in namesakes.py.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

from pycaffe_lite.errors import InvalidInputError, located, require_known
from pycaffe_lite.layer.forks.choice import FORKS, chosen_fork
from pycaffe_lite.layer.forks.signs import Signs, may_be_of
from pycaffe_lite.proto.caffe_pb2 import LayerParameter

FORKS_WITH_OTHER_PRIORS = "textboxes", "sstd", "faceboxes"


def fork_for(message: LayerParameter, forks_by_type: Mapping[str, str]) -> str:
    fork = forks_by_type.get(message.type, "")
    return fork if fork and may_be_of(message, fork) else ""


def identify(messages: Sequence[LayerParameter], named: str, signs: Signs) -> list[LayerParameter]:
    """Sets the messages' `fork`; `named` is the net's. Returns those for which it was inferred."""
    named = named or chosen_fork()
    for message in messages:
        if named and not message.fork:
            message.fork = named
        if message.fork:
            with located(layer=message.name):
                require_known("fork", message.fork, FORKS)
    forks = signs.forks_by_type()
    inferred = []
    for message in messages:
        if not message.fork and (fork := fork_for(message, forks)):
            message.fork = fork
            if message.type not in signs.saved:
                inferred.append(message)
    for message in messages:
        if not message.fork and message.type in ("DetectionOutput", "MultiBoxLoss"):
            _identify_priors(_Wiring(messages).heads_and_priors(message))
    return inferred


def _identify_priors(pairs: list[tuple[LayerParameter, LayerParameter]]) -> None:
    """By the count of offsets that the heads give for each cell."""
    from pycaffe_lite.layer.forks.detection.prior_box import priors_of_a_cell

    def fits(fork: str) -> bool:
        counts = (len(priors_of_a_cell(prior.prior_box_param, fork)) for _, prior in pairs)
        return [4 * count for count in counts] == [h.convolution_param.num_output for h, _ in pairs]

    with contextlib.suppress(InvalidInputError):  # the layer itself will complain
        fitting = [] if fits("") else list(filter(fits, FORKS_WITH_OTHER_PRIORS))
        for _, prior in pairs if len(fitting) == 1 else ():
            prior.fork = prior.fork or fitting[0]


class _Wiring:
    def __init__(self, messages: Sequence[LayerParameter]) -> None:
        writers: dict[str, LayerParameter] = {}
        self._sources: dict[int, list[LayerParameter]] = {}
        for message in messages:
            self._sources[id(message)] = [writers[n] for n in message.bottom if n in writers]
            writers |= dict.fromkeys(message.top, message)

    def _parts(self, message: LayerParameter) -> list[LayerParameter]:
        """The layers whose tops were joined and rearranged into this one's."""
        sources = self._sources[id(message)] if message.type == "Concat" else [message]
        return list(map(self._before_rearranging, sources))

    def _before_rearranging(self, message: LayerParameter) -> LayerParameter:
        """The nearest convolution, or else the first layer that is no link of a plain chain."""
        while not message.HasField("convolution_param") and len(message.top) == 1:
            sources = self._sources[id(message)]
            if len(sources) != 1:
                break
            (message,) = sources
        return message

    def heads_and_priors(
        self, detector: LayerParameter
    ) -> list[tuple[LayerParameter, LayerParameter]]:
        """Empty unless the net is laid out as SSD's are."""
        sources = self._sources[id(detector)]
        if len(sources) < 3:
            return []
        heads, priors = self._parts(sources[0]), self._parts(sources[2])
        is_usual = len(heads) == len(priors) and {prior.type for prior in priors} == {"PriorBox"}
        return list(zip(heads, priors, strict=True)) if is_usual else []
