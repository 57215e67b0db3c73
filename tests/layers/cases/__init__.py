"""For each layer type that computes: settings, inputs, and its tops from another source."""

from tests.layers.cases import common, faces, flow, regions, sequences, vision

CASES = common.CASES + vision.CASES + regions.CASES + faces.CASES + sequences.CASES + flow.CASES
