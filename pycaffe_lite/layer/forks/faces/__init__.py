"""Metric learning, as for faces."""
