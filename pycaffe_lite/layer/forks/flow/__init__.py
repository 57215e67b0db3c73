"""Optical flow: FlowNet 2, PWC-Net and LiteFlowNet."""
