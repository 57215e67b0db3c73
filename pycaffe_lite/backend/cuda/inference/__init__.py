"""Runs the segments of frozen nets on the GPU.

prepared.py     a prepared segment, and the workspaces that keep its executables
lowering.py     a segment as operations, for one set of shapes
placement.py    where those operations' arrays lie in an arena
"""
