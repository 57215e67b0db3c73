"""Runs the segments of frozen nets: prepare once, reshape for each size, run for each call.

prepared.py    a prepared segment, and the plans that it keeps
nodes.py       prepares each step as a node of the compiled planner, in pyx/inference/
described.py   a step that Python describes for each size
detection.py   SSD's boxes, inside the plan
weights.py     a layer's weights, as stored and as packed
"""
