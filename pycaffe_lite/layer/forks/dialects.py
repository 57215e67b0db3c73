"""Says which fork's meaning each layer has, where only the rest of the net or the user can tell.

A sign within one layer is with that layer's class: see `namesake_of`.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Sequence

from pycaffe_lite.errors import InvalidInputError, located, require_known
from pycaffe_lite.layer.forks.detection.prior_box import priors_of_a_cell
from pycaffe_lite.layer.forks.segmentation.alignment import align_crops
from pycaffe_lite.proto.caffe_pb2 import LayerParameter

FORKS = """faceboxes happynear hed liteflownet nvidia nvidia-0.15 r-fcn rcf segnet sstd textboxes
    textboxes++ c3d tsn none""".split()
FORKS_WITH_OTHER_PRIORS = "textboxes", "sstd", "faceboxes"
BETWEEN_HEAD_AND_DETECTOR = "Permute", "Flatten", "Reshape", "BatchNorm", "Scale", "BN", "Bias"

logger = logging.getLogger(__name__)
_chosen = ""


def set_fork(name: str | None) -> None:
    """Give nets built from now on that fork's layers, where a type has several meanings.

    A `fork` field in a net or a layer goes before this. None goes back to the usual meanings.
    """
    global _chosen
    if name:
        require_known("fork", name, FORKS)
    _chosen = name or ""


def identify(messages: Sequence[LayerParameter], named: str) -> None:
    """Sets the messages' `fork`. `named` is the net's."""
    for message in messages:
        if not message.fork and (named or _chosen):
            message.fork = named or _chosen
        if message.fork:
            with located(layer=message.name):
                require_known("fork", message.fork, FORKS)
    wiring = _Wiring(messages)
    has_masks = any(message.type == "MaskPooling" for message in messages)
    is_text = any(message.prior_box_param.HasField("denser_prior_boxes") for message in messages)
    for message in (message for message in messages if not message.fork):
        if message.type == "Warp" and id(message) in wiring.fed_by_grid:
            message.fork = "liteflownet"
        elif message.detection_output_param.HasField("use_polygon") or (
            is_text and message.type == "DetectionOutput"
        ):
            message.fork = "textboxes++"
        elif message.type in ("DetectionOutput", "MultiBoxLoss"):
            _identify_priors(wiring.heads_and_priors(message), has_masks)
        elif message.type == "ImageLabelmapData":
            logger.warning('HED changes Crop and SigmoidCrossEntropyLoss: for those, fork: "hed"')
    align_crops(messages)


def _identify_priors(pairs: list[tuple[LayerParameter, LayerParameter]], has_masks: bool) -> None:
    """By the count of offsets that the heads give for each cell."""

    def fits(fork: str) -> bool:
        counts = (len(priors_of_a_cell(prior.prior_box_param, fork)) for _, prior in pairs)
        return [4 * count for count in counts] == [h.convolution_param.num_output for h, _ in pairs]

    with contextlib.suppress(InvalidInputError):  # the layer itself will complain
        fitting = list(filter(fits, FORKS_WITH_OTHER_PRIORS))
        if has_masks and "sstd" in fitting:
            fitting = ["sstd"]
        elif fits(""):
            return
        for _, prior in pairs if len(fitting) == 1 else ():
            prior.fork = prior.fork or fitting[0]


class _Wiring:
    def __init__(self, messages: Sequence[LayerParameter]) -> None:
        writers: dict[str, LayerParameter] = {}
        from_grid: set[str] = set()
        self._sources: dict[int, list[LayerParameter]] = {}
        self.fed_by_grid: set[int] = set()
        """The layers whose second bottom holds a Grid's positions."""
        for message in messages:
            self._sources[id(message)] = [writers[n] for n in message.bottom if n in writers]
            if from_grid.intersection(message.bottom[1:]):
                self.fed_by_grid.add(id(message))
            if message.type == "Grid" or from_grid.intersection(message.bottom):
                from_grid.update(message.top)
            writers |= dict.fromkeys(message.top, message)

    def _parts(self, message: LayerParameter) -> list[LayerParameter]:
        """The layers whose tops were joined and rearranged into this one's."""
        sources = self._sources[id(message)] if message.type == "Concat" else [message]
        return list(map(self._before_rearranging, sources))

    def _before_rearranging(self, message: LayerParameter) -> LayerParameter:
        while message.type in BETWEEN_HEAD_AND_DETECTOR and self._sources[id(message)]:
            message = self._sources[id(message)][0]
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
