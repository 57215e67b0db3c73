"""Makes a flow from a graph, and improves it. Freezing, `dnn` and the export all start here.

build.py    a step for each layer, pruned (prune.py), on copies of the layers (copy_layers.py)
fold.py     scales and shifts go into the weights before them
fuse.py     residual sums and activations join the step before them; formulas merge
siblings.py narrow convolutions of one input become one
share.py    flows of one model hold each of its weights once

The passes match forms, and never name a layer's class.
"""
