"""Makes a flow from a graph, and improves it. Freezing, `dnn` and the export all start here.

build.py        a step for each layer, pruned (prune.py), and copied if it runs (copy_layers.py)
fold.py         scales and shifts go into the epilogue before them
fuse.py         residual sums and activations join the step before them; formulas merge
merge_heads.py  narrow convolutions of one input become one
detach.py       what is left gets its own copy of the layers and the weights

The passes match forms, and never name a layer's class.
"""
