"""As variants.py, for the layers of detectors."""

from __future__ import annotations

from pycaffe_lite.layer.bases.layer import Layer
from pycaffe_lite.layer.forks.detection.prior_box import PriorBox
from pycaffe_lite.layer.forks.detection.proposal import Proposal


class FractionalPriorBox(PriorBox):
    truncates_sizes = False


class PaddedProposal(Proposal):
    is_as_opencv = True


VARIANTS: dict[object, type[Layer]] = {PriorBox: FractionalPriorBox, Proposal: PaddedProposal}
