"""Turns a graph into a plan for inference, in small passes.

Once:                 steps.py, prune.py, fold.py, fuse.py
For each input shape: lower.py (algorithm and layout), arena.py (memory)
frozen.py runs the plans.
"""
