"""Runs a flow for inference.

frozen.py       cuts the flow into segments and opaque steps, and runs them in order
executable.py   a segment, lowered by a backend and bound to memory, for one set of shapes
arena.py        where an executable's arrays lie
elastic.py      one executable for a class of sizes
family.py       the frozen nets of one model, for different outputs
feeds.py        the inputs that MemoryData stands for
opaque.py       runs a layer as it is
"""
